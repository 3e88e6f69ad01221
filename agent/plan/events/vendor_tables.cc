#include "agent/plan/events/vendor_tables.h"

#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/charconv.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

using TableEntry = nlohmann::json;

constexpr size_t kMaxTableBytes = 64 << 20;

// The folder with the architecture's mapfile.csv, in a copy of `pmu-events` or of a part of it.
std::optional<std::string> FolderOfMap(const std::string& folder, StringView architecture) {
  for (const std::string& place : {absl::StrCat(folder, "/", architecture),
                                   absl::StrCat(folder, "/arch/", architecture), folder}) {
    if (OpenRegularFile(place + "/mapfile.csv").valid()) return place;
  }
  return std::nullopt;
}

std::string FieldOf(const TableEntry& entry, const char* key) {
  const auto field = entry.find(key);
  if (field == entry.end()) return "";
  return std::string(absl::StripAsciiWhitespace(field->is_string()   ? field->get<std::string>()
                                                : field->is_number() ? field->dump()
                                                                     : ""));
}

// A list gives alternatives, such as the two registers of an offcore event, and the first serves.
uint64_t NumberOf(const TableEntry& entry, const char* key) {
  const std::string text = FieldOf(entry, key);
  return std::strtoull(text.c_str(), nullptr, absl::StartsWithIgnoreCase(text, "0x") ? 16 : 10);
}

absl::StatusOr<std::vector<TableEntry>> ReadEntries(const std::string& folder) {
  std::vector<TableEntry> entries;
  for (const std::string& name : ListDirectory(folder)) {
    if (!absl::EndsWith(absl::StripSuffix(name, ".gz"), ".json")) continue;
    const std::string path = absl::StrCat(folder, "/", name);
    absl::StatusOr<std::string> text = ReadUpTo(OpenRegularFile(path), kMaxTableBytes).value_or("");
    if (IsGzipped(*text)) text = Gunzip(*text, kMaxTableBytes);
    TableEntry list = TableEntry::parse(text.value_or(""), nullptr, false);
    if (list.is_discarded())
      return UsageError("the event table ", path,
                        " is not JSON of at most 64 MiB; mend it, or remove it");
    if (!list.is_array()) continue;  // The descriptions of the groups of metrics.
    for (TableEntry& entry : list) {
      if (entry.is_object()) entries.push_back(std::move(entry));
    }
  }
  return entries;
}

// Arm's tables name the events and metrics that the architecture defines, and may change a field.
absl::Status FillInFromArchitecture(const std::string& folder, std::vector<TableEntry>& entries) {
  ASSIGN_OR_RETURN(const std::vector<TableEntry> defined, ReadEntries(folder));
  std::map<std::string, const TableEntry*> by_name;
  for (const TableEntry& entry : defined)
    by_name[absl::AsciiStrToLower(FieldOf(entry, "EventName") + FieldOf(entry, "MetricName"))] =
        &entry;
  for (TableEntry& entry : entries) {
    const std::string name = absl::AsciiStrToLower(FieldOf(entry, "ArchStdEvent"));
    if (name.empty() || !by_name.contains(name)) continue;
    for (const auto& field : by_name[name]->items()) entry.emplace(field.key(), field.value());
  }
  return absl::OkStatus();
}

std::string PmuOfUnit(const std::string& unit) {
  static const std::map<std::string, std::string> kPmus = {{"", ""},
                                                           {"core", ""},
                                                           {"cpu", ""},
                                                           {"cpu_core", "cpu_core"},
                                                           {"cpu_atom", "cpu_atom"},
                                                           {"l3pmc", "amd_l3"},
                                                           {"dfpmc", "amd_df"},
                                                           {"umcpmc", "amd_umc"},
                                                           {"cbo", "uncore_cbox"},
                                                           {"sbo", "uncore_sbox"},
                                                           {"qpi ll", "uncore_qpi"},
                                                           {"upi ll", "uncore_upi"},
                                                           {"imph-u", "uncore_arb"}};
  const std::string lower = absl::AsciiStrToLower(unit);
  return kPmus.contains(lower) ? kPmus.at(lower) : "uncore_" + Printable(lower);
}

// Intel's tables give its fixed counters by their number. The driver knows the first two by the
// codes of the events that they equal.
std::pair<uint64_t, uint64_t> EventAndMaskOf(const TableEntry& entry, const std::string& name) {
  if (name == "inst_retired.any") return {0xc0, 0};
  if (name == "cpu_clk_unhalted.thread" || name == "cpu_clk_unhalted.core" ||
      name == "cpu_clk_unhalted.thread_any")
    return {0x3c, 0};
  if (name == "cpu_clk_unhalted.ref") return {0, 3};
  return {NumberOf(entry, "EventCode") | NumberOf(entry, "ExtSel") << 8, NumberOf(entry, "UMask")};
}

std::string TermsOf(const TableEntry& entry, const std::string& name) {
  const auto [event, mask] = EventAndMaskOf(entry, name);
  std::string terms = entry.contains("ConfigCode")
                          ? absl::StrCat("config=0x", absl::Hex(NumberOf(entry, "ConfigCode")))
                          : absl::StrCat("event=0x", absl::Hex(event));
  const auto add = [&](const char* term, uint64_t value) {
    if (value != 0) absl::StrAppend(&terms, ",", term, "=0x", absl::Hex(value));
  };
  add("umask", mask);
  for (const auto& [key, term] : {std::pair{"CounterMask", "cmask"},
                                  {"EdgeDetect", "edge"},
                                  {"Invert", "inv"},
                                  {"AnyThread", "any"},
                                  {"Equal", "eq"},
                                  {"PortMask", "ch_mask"},
                                  {"FCMask", "fc_mask"},
                                  {"RdWrMask", "rdwrmask"},
                                  {"EnAllCores", "enallcores"},
                                  {"EnAllSlices", "enallslices"},
                                  {"SliceId", "sliceid"},
                                  {"ThreadMask", "threadmask"}})
    add(term, NumberOf(entry, key));
  if (const uint64_t msr = NumberOf(entry, "MSRIndex"); msr != 0)
    add(msr == 0x3f6   ? "ldlat"
        : msr == 0x3f7 ? "frontend"
                       : "offcore_rsp",
        NumberOf(entry, "MSRValue"));
  if (const std::string filter = FieldOf(entry, "Filter"); absl::StrContains(filter, '='))
    absl::StrAppend(&terms, ",", Printable(filter));
  return terms;
}

// `6.1e-5MiB`
std::pair<double, std::string> ScaleAndUnitOf(const TableEntry& entry) {
  const std::string text = FieldOf(entry, "ScaleUnit");
  double scale = 1;
  const char* unit = absl::from_chars(text.data(), text.data() + text.size(), scale).ptr;
  return {scale, Printable(absl::StripAsciiWhitespace(unit))};
}

void AddEntry(const TableEntry& entry, VendorTable& table) {
  const std::string pmu = PmuOfUnit(FieldOf(entry, "Unit"));
  const std::string description = Printable(FieldOf(
      entry, entry.contains("BriefDescription") ? "BriefDescription" : "PublicDescription"));
  const auto [scale, unit] = ScaleAndUnitOf(entry);
  if (const std::string name = absl::AsciiStrToLower(Printable(FieldOf(entry, "EventName")));
      !name.empty())
    table.events.emplace(name, VendorEvent{{name, TermsOf(entry, name), unit, scale},
                                           pmu,
                                           description,
                                           NumberOf(entry, "Data_LA") != 0});
  if (const std::string name = Printable(FieldOf(entry, "MetricName")); !name.empty()) {
    table.metrics.push_back(
        {name, pmu.starts_with("cpu_") ? pmu : "", FieldOf(entry, "MetricExpr"), description,
         absl::StrSplit(Printable(FieldOf(entry, "MetricGroup")), ';', absl::SkipEmpty()), scale,
         unit});
  }
}

}  // namespace

absl::StatusOr<VendorTable> VendorTable::Read(const std::string& folder, const CpuId& id) {
  VendorTable table;
  const std::optional<std::string> place =
      FolderOfMap(folder, id.vendor == Vendor::kArm ? "arm64" : "x86");
  if (folder.empty() || !place) return table;
  const std::string map =
      ReadUpTo(OpenRegularFile(*place + "/mapfile.csv"), kMaxTableBytes).value_or("");
  for (const StringView line :
       absl::StrSplit(absl::StripPrefix(map, "\ufeff"), absl::ByAnyChar("\r\n"))) {
    std::vector<std::string> columns = absl::StrSplit(line, ',');
    for (std::string& column : columns) absl::StripAsciiWhitespace(&column);
    if (columns.size() < 3 || !id.Matches(columns[0])) continue;
    ASSIGN_OR_RETURN(std::vector<TableEntry> entries,
                     ReadEntries(absl::StrCat(*place, "/", columns[2])));
    if (entries.empty())
      return UsageError(
          *place, "/mapfile.csv names ", Printable(columns[2]),
          ", which is not a folder with JSON tables; use the layout of perf's pmu-events");
    RETURN_IF_ERROR(FillInFromArchitecture(*place, entries));
    for (const TableEntry& entry : entries) AddEntry(entry, table);
    break;
  }
  return table;
}

const VendorEvent* VendorTable::Find(const Pmu& pmu, StringView name) const {
  for (auto [event, end] = events.equal_range(absl::AsciiStrToLower(name)); event != end; ++event) {
    if (IsPmuOfTable(event->second.pmu, pmu)) return &event->second;
  }
  return nullptr;
}

bool IsPmuOfTable(const std::string& in_table, const Pmu& pmu) {
  if (pmu.kind != PmuKind::kCore) return PmuNameMatches(in_table, pmu.name);
  // With its small cores switched off, a hybrid CPU has one PMU of the usual name.
  return in_table.empty() || in_table == pmu.name || (in_table == "cpu_core" && pmu.name == "cpu");
}

std::string BuiltInTablesFolder() {
  const std::filesystem::path folder =
      std::filesystem::path(ReadLink("/proc/self/exe").value_or("/")).parent_path();
  for (const char* place : {"event-tables", "../share/pmuagent/event-tables"}) {
    if (CheckTablesFolder(folder / place).ok()) return folder / place;
  }
  return "";
}

absl::Status CheckTablesFolder(const std::string& folder) {
  if (FolderOfMap(folder, "x86") || FolderOfMap(folder, "arm64")) return absl::OkStatus();
  return UsageError("there is no mapfile.csv in ", folder,
                    " or its x86 or arm64; give --event-tables the folder tools/perf/pmu-events of "
                    "a kernel's source");
}

}  // namespace pmuagent
