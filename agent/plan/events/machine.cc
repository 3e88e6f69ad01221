#include "agent/plan/events/machine.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "agent/base/files.h"
#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/plan/events/typical_pmus.h"

namespace pmuagent {
namespace {

// Without AT_EACCESS the check would leave out the capabilities of a user other than root.
bool Exists(const std::string& path) {
  return faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) == 0;
}

PmuKind KindOf(const std::string& name, const std::string& folder) {
  // Sysfs does not show which drivers use the software context.
  constexpr std::array kSoftwareContext = {"software", "tracepoint", "breakpoint",
                                           "kprobe",   "uprobe",     "msr",
                                           "intel_pt", "intel_bts",  "arm_spe"};
  if (name == "cpu" || Exists(folder + "/cpus")) return PmuKind::kCore;
  for (const char* family : kSoftwareContext) {
    if (PmuNameMatches(family, name) && !absl::StartsWith(name, "uncore_")) {
      return PmuKind::kSoftware;
    }
  }
  return Exists(folder + "/cpumask") ? PmuKind::kUncore : PmuKind::kOther;
}

std::vector<Alias> ReadAliases(const std::string& folder) {
  std::vector<Alias> aliases;
  const std::vector<std::string> files = ListDirectory(folder);
  for (const std::string& name : files) {
    constexpr std::array kDetails = {".scale", ".unit", ".snapshot", ".per-pkg"};
    if (std::any_of(kDetails.begin(), kDetails.end(),
                    [&](const char* ending) { return absl::EndsWith(name, ending); })) {
      continue;
    }
    const auto read = [&](const char* ending) -> std::string {
      if (!std::binary_search(files.begin(), files.end(), name + ending)) return "";
      return ReadValue(absl::StrCat(folder, "/", name, ending)).value_or("");
    };
    Alias alias{.name = name, .terms = read(""), .unit = read(".unit")};
    if (!absl::SimpleAtod(read(".scale"), &alias.scale)) alias.scale = 1;
    alias.snapshot = read(".snapshot") == "1";
    aliases.push_back(std::move(alias));
  }
  return aliases;
}

}  // namespace

absl::StatusOr<Machine> Machine::Read(const std::string& sysfs, const std::string& tracefs) {
  Machine machine;
  machine.sysfs_ = sysfs;
  ASSIGN_OR_RETURN(machine.online_, machine.ReadOnlineCpus());
  for (const std::string& name : ListDirectory(machine.PmuFolder(""))) machine.ReadPmu(name);

  // The ABI fixes these types, so they need no description.
  for (const auto& [name, type] : {std::pair{"software", PERF_TYPE_SOFTWARE},
                                   {"tracepoint", PERF_TYPE_TRACEPOINT},
                                   {"breakpoint", PERF_TYPE_BREAKPOINT}}) {
    if (machine.FindPmu(name) != nullptr) continue;
    machine.pmus_.push_back(
        {.name = name, .type = type, .kind = PmuKind::kSoftware, .cpus = machine.online_});
  }
  std::sort(machine.pmus_.begin(), machine.pmus_.end(),
            [](const Pmu& a, const Pmu& b) { return PmuNameLess(a.name, b.name); });
  machine.absent_core_.push_back(
      {.name = "cpu", .type = PERF_TYPE_RAW, .kind = PmuKind::kCore, .cpus = machine.online_});

  // With the formats of this CPU, a vendor's names still resolve, and are then found unsupported.
  if (const auto id =
          machine.has_core_pmu() || !machine.is_host() ? std::nullopt : CpuId::OfHost(sysfs, 0))
    machine.absent_core_.front().formats = TypicalCorePmus(*id, machine.online_).front().formats;
  machine.tables_folder_ = BuiltInTablesFolder();
  for (const std::string& root :
       {sysfs + "/kernel/tracing", sysfs + "/kernel/debug/tracing", tracefs}) {
    if (!root.empty() && Exists(root + "/events")) {
      machine.tracepoints_ = root + "/events";
      break;
    }
  }
  return machine;
}

std::string Machine::PmuFolder(const std::string& name) const {
  return absl::StrCat(sysfs_, "/bus/event_source/devices/", name);
}

void Machine::ReadPmu(const std::string& name) {
  const std::string folder = PmuFolder(name);
  Pmu pmu{.name = name, .kind = KindOf(name, folder), .cpus = ReadPmuCpus(name, online_)};
  if (!absl::SimpleAtoi(ReadValue(folder + "/type").value_or(""), &pmu.type)) return;
  for (const std::string& term : ListDirectory(folder + "/format")) {
    const std::string text = ReadValue(absl::StrCat(folder, "/format/", term)).value_or("");
    if (const auto format = TermFormat::Parse(text)) pmu.formats[term] = *format;
  }
  for (const std::string& capability : ListDirectory(folder + "/caps")) {
    if (const auto value = ReadValue(absl::StrCat(folder, "/caps/", capability))) {
      pmu.capabilities.Add(capability, *value);
    }
  }
  pmu.aliases = ReadAliases(folder + "/events");
  pmus_.push_back(std::move(pmu));
}

absl::StatusOr<CpuMap> Machine::ReadOnlineCpus() const {
  const std::string path = sysfs_ + "/devices/system/cpu/online";
  const std::optional<std::string> text = ReadValue(path);
  if (!text) {
    if (errno == EMFILE) return SystemFailure("read " + path, errno);
    return UsageError("cannot read ", path, "; mount sysfs, or give --sysfs a copy of /sys");
  }
  return ParseCpuMap(*text);
}

CpuMap Machine::ReadPmuCpus(const std::string& pmu_name, const CpuMap& online) const {
  for (const char* file : {"/cpus", "/cpumask"}) {
    if (const auto text = ReadValue(PmuFolder(pmu_name) + file)) {
      return Intersect(ParseCpuMap(*text).value_or(CpuMap{}), online);
    }
  }
  return online;
}

const Pmu* Machine::FindPmu(StringView name) const {
  for (const Pmu& pmu : pmus_) {
    if (pmu.name == name) return &pmu;
  }
  return nullptr;
}

std::vector<const Pmu*> Machine::MatchPmus(const std::string& pattern) const {
  std::vector<const Pmu*> matches;
  for (const Pmu& pmu : pmus_) {
    if (PmuNameMatches(pattern, pmu.name)) matches.push_back(&pmu);
  }
  return matches;
}

std::vector<const Pmu*> Machine::CorePmus() const {
  std::vector<const Pmu*> cores;
  for (const Pmu& pmu : pmus_) {
    if (pmu.kind == PmuKind::kCore && !pmu.cpus.empty()) cores.push_back(&pmu);
  }
  if (cores.empty()) return {&absent_core_.front()};
  std::stable_sort(cores.begin(), cores.end(),
                   [](const Pmu* a, const Pmu* b) { return a->cpus < b->cpus; });
  return cores;
}

bool Machine::is_hybrid() const {
  return std::ranges::count(pmus_, PmuKind::kCore, &Pmu::kind) > 1;
}

bool Machine::has_core_pmu() const { return CorePmus().front() != &absent_core_.front(); }

absl::Status Machine::Override(const std::string& cpu_id, const std::string& tables_folder) {
  if (!tables_folder.empty()) {
    RETURN_IF_ERROR(CheckTablesFolder(tables_folder));
    tables_folder_ = tables_folder;
  }
  if (!cpu_id.empty()) {
    ASSIGN_OR_RETURN(const CpuId given, CpuId::Parse(cpu_id));
    const std::optional<CpuId> own = CpuIdOf(*CorePmus().front());
    has_other_cpu_ = !own || own->ToString() != given.ToString();
    given_cpu_id_ = given;
    // A copy of /sys is believed, since the user has chosen the two together.
    if (!has_core_pmu() || (is_host() && has_other_cpu_)) {
      std::erase_if(pmus_, [](const Pmu& pmu) { return pmu.kind == PmuKind::kCore; });
      for (Pmu& pmu : TypicalCorePmus(given, online_)) pmus_.push_back(std::move(pmu));
    }
  }
  if (tables_folder.empty()) return absl::OkStatus();
  // A fault in the user's tables is reported now, and not as an unknown event.
  const absl::StatusOr<VendorTable>& table = TableOf(*CorePmus().front());
  const std::optional<CpuId> id = CpuIdOf(*CorePmus().front());
  if (table.ok() && table->events.empty() && table->metrics.empty())
    LogWarning(absl::StrCat("the mapfile.csv of ", Printable(tables_folder), " has no line for ",
                            id ? id->ToString() : "this CPU", "; add one, or give --cpu-id"));
  return table.status();
}

std::optional<CpuId> Machine::CpuIdOf(const Pmu& core) const {
  if (given_cpu_id_) return given_cpu_id_;
  const auto [entry, added] = cpu_ids_.try_emplace(core.name);
  if (added) {
    entry->second = is_host() ? CpuId::OfHost(sysfs_, core.cpus.empty() ? 0 : *core.cpus.begin())
                              : CpuId::OfDescribed(sysfs_, core);
  }
  return entry->second;
}

Core Machine::CoreOf(const Pmu& core) const {
  const std::optional<CpuId> id = CpuIdOf(core);
  return id ? id->CoreOn(core.name) : Core::kOther;
}

const absl::StatusOr<VendorTable>& Machine::TableOf(const Pmu& pmu) const {
  const std::optional<CpuId> id = CpuIdOf(pmu.kind == PmuKind::kCore ? pmu : *CorePmus().front());
  const auto [entry, added] = tables_.try_emplace(id ? id->ToString() : "", VendorTable{});
  if (added && id) entry->second = VendorTable::Read(tables_folder_, *id);
  return entry->second;
}

std::string Machine::HintAtMissingTable() const {
  const absl::StatusOr<VendorTable>& table = TableOf(*CorePmus().front());
  if (table.ok() && !table->events.empty()) return "";
  if (!tables_folder_.empty() && !CpuIdOf(*CorePmus().front())) return "";
  return absl::StrCat(tables_folder_.empty() ? "; the vendors' tables of names are not installed"
                                             : "; the vendors' tables have no names for this CPU",
                      ": give --event-tables the folder tools/perf/pmu-events of a recent kernel");
}

std::optional<std::string> Machine::ReadCpuFile(StringView name) const {
  return ReadValue(absl::StrCat(sysfs_, "/devices/system/cpu/", name));
}

double Machine::FastestHzOf(const Pmu& pmu) const {
  const std::string file =
      absl::StrCat("cpu", pmu.cpus.empty() ? 0 : *pmu.cpus.begin(), "/cpufreq/cpuinfo_max_freq");
  double kilohertz = 0;
  return absl::SimpleAtod(ReadCpuFile(file).value_or(""), &kilohertz) ? 1000 * kilohertz : 0;
}

std::vector<Tracepoint> Machine::MatchTracepoints(const std::string& system_glob,
                                                  const std::string& event_glob) const {
  std::vector<Tracepoint> matches;
  if (!has_tracepoints()) return matches;
  for (const std::string& system : ListDirectory(tracepoints_)) {
    if (!MatchesGlob(system_glob, system)) continue;
    const std::string folder = absl::StrCat(tracepoints_, "/", system);
    for (const std::string& event : ListDirectory(folder)) {
      uint64_t id = 0;
      if (MatchesGlob(event_glob, event) &&
          absl::SimpleAtoi(ReadValue(absl::StrCat(folder, "/", event, "/id")).value_or(""), &id)) {
        matches.push_back({absl::StrCat(system, ":", event), id});
      }
    }
  }
  return matches;
}

}  // namespace pmuagent
