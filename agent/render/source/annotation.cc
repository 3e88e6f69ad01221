#include "agent/render/source/annotation.h"

#include <map>
#include <set>

#include <absl/strings/str_format.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/collect/symbolize/local_build.h"
#include "agent/collect/symbolize/printable_calls.h"
#include "agent/profile/analysis/address_histogram.h"
#include "agent/profile/analysis/derived_columns.h"
#include "agent/render/source/disassembler.h"
#include "agent/render/source/source_files.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/short_names.h"
#include "agent/render/text/table.h"
#include "agent/target/symbols/binary_names.h"
#include "agent/target/unwind/cfi_table.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMaxFunctionBytes = 1 << 20;

using Extent = std::pair<uint64_t, uint64_t>;

struct Counts {
  Columns self;
  Columns in_callees;
};

struct Row {
  uint64_t address = 0;  // As objdump shows it, or the profile's if the code is not here.
  uint64_t size = 1;
  std::string text;
  std::vector<Call> calls;
  Counts counts;
};

using Listing = std::map<uint64_t, Row>;  // By the profile's address.

// For stripped code.
std::optional<Extent> ExtentFromCfi(const ElfFile& elf, uint64_t address) {
  const std::optional<CfiTable> cfi = CfiTable::OfEhFrame(elf);
  const std::optional<AddressRange> range = cfi ? cfi->RangeAt(address) : std::nullopt;
  if (!range) return std::nullopt;
  return Extent(range->start, std::min(range->end, address + 2 * kMaxFunctionBytes));
}

// Static functions may share a name, so each sampled address is asked for the function around it.
std::vector<Instruction> InstructionsAround(const Binary& binary, const std::set<uint64_t>& offsets,
                                            const NamingOptions& naming) {
  constexpr int kMaxFunctions = 16;
  const ElfFile& elf = *binary.elf();
  std::vector<Instruction> all;
  uint64_t covered = 0;
  int functions = 0;
  for (const uint64_t offset : offsets) {
    const std::optional<uint64_t> address = elf.AddressOfOffset(offset);
    if (!address || *address < covered || ++functions > kMaxFunctions) continue;
    std::optional<Extent> extent = BinaryNamer(binary, naming).FunctionAround(*address);
    if (!extent) extent = ExtentFromCfi(elf, *address);
    if (!extent) continue;
    covered = std::min(extent->second, extent->first + kMaxFunctionBytes);
    for (Instruction& instruction : Disassemble(elf, extent->first, covered))
      all.push_back(std::move(instruction));
  }
  return all;
}

Listing ListCode(const Binary& binary, const std::set<uint64_t>& sampled, NamingOptions naming) {
  const std::vector<Instruction> instructions = InstructionsAround(binary, sampled, naming);
  std::vector<uint64_t> offsets;  // Of each instruction, and then of what it calls.
  for (const Instruction& instruction : instructions) {
    for (const uint64_t address : {instruction.address, instruction.call_target})
      offsets.push_back(binary.elf()->OffsetOfAddress(address).value_or(0));
  }
  naming.source_lines = true;
  const std::vector<CodeName> names = NameOffsets(binary, offsets, naming);
  Listing listing;
  for (size_t index = 0; index < instructions.size(); ++index) {
    const Instruction& instruction = instructions[index];
    const std::string callee =
        instruction.call_target == 0 ? "" : PrintableCalls(names[2 * index + 1]).front().function;
    listing[offsets[2 * index]] = {instruction.address, instruction.size,
                                   instruction.text + (callee.empty() ? "" : " <" + callee + ">"),
                                   PrintableCalls(names[2 * index])};
  }
  return listing;
}

class Annotator {
 public:
  Annotator(const Profile& profile, const View& view, const AnnotationOptions& options,
            const AddressHistogram& histogram)
      : profile_(profile),
        options_(options),
        histogram_(histogram),
        columns_(ShownEventColumns(profile, view)),
        value_(view.value),
        width_(view.width),
        metrics_(ShownMetricColumns(profile, view)),
        module_(profile.modules[histogram.module]),
        binary_(FindBinary()),
        sources_(binary_ ? std::optional(StatusOf(binary_->elf()->fd())) : std::nullopt,
                 options.source_folder) {}

  std::string Render() {
    std::set<uint64_t> sampled;
    for (const uint32_t index : histogram_.locations)
      sampled.insert(profile_.locations[index].address);
    if (binary_) listing_ = ListCode(*binary_, sampled, options_.naming);
    const bool has_code = !listing_.empty();
    for (const uint32_t index : histogram_.locations) {
      const Location& location = profile_.locations[index];
      if (RowAt(location.address) == nullptr)
        listing_[location.address] = {.address = location.address, .calls = location.calls};
    }
    sources_.PlaceFolderBy(RowAt(*sampled.begin())->calls.front().file);
    AddWeights(histogram_.self, &Counts::self);
    AddWeights(histogram_.in_callees, &Counts::in_callees);

    std::string text =
        absl::StrCat(histogram_.function, " in ", module_.path, "\n", WrapLines(Totals(), width_),
                     BySourceLine(), "\n", ByInstruction(has_code));
    if (!has_code && module_.path.starts_with('/')) {
      absl::StrAppend(&text, "No disassembly: ",
                      module_.build_id.empty() ? "the profile has no build id for "
                                               : "this machine does not have the build of ",
                      module_.path, "; name a copy with --binary\n");
    }
    if (!options_.binary.empty() && (!binary_ || binary_->path() != options_.binary)) {
      absl::StrAppend(&text, "--binary is not used: its build id is not ", module_.build_id, "\n");
    }
    for (const std::string& note : sources_.notes()) absl::StrAppend(&text, note, "\n");
    return text;
  }

 private:
  // With no build id to check, only the user can vouch for a file.
  std::optional<Binary> FindBinary() const {
    if (options_.binary.empty()) return OpenLocalBuild(module_.path, module_.build_id);
    std::optional<Binary> named = OpenLocalBuild(options_.binary, module_.build_id,
                                                 StatusOf(OpenRegularFile(options_.binary)).st_ino);
    return named ? std::move(named) : OpenLocalBuild(module_.path, module_.build_id);
  }

  Row* RowAt(uint64_t address) {
    auto row = listing_.upper_bound(address);
    if (row == listing_.begin()) return nullptr;
    --row;
    return address - row->first < row->second.size ? &row->second : nullptr;
  }

  void AddWeights(const AddressHistogram::Weights& weights, Columns Counts::*part) {
    for (const auto& [key, weight] : weights) {
      (RowAt(key.first)->counts.*part).Add(key.second, weight);
      (total_.*part).Add(key.second, weight);
    }
  }

  std::string Totals() const {
    Columns all;
    for (const Sample& sample : profile_.samples) all.Add(sample.evsel, sample.weight);
    std::string text;
    for (const Event* event : columns_) {
      const Weight own = total_.self[event->id];
      absl::StrAppendFormat(&text,
                            "%s: %s in itself (%s of the profile, %d samples), %s in its callees\n",
                            event->name, Amount(own.value, *event),
                            Percent(Share(own.value, all[event->id].value + event->scaled_lost)),
                            own.samples, Amount(total_.in_callees[event->id].value, *event));
    }
    for (const MetricColumn& column : metrics_) {
      const MetricValue own = column.In(total_.self);
      absl::StrAppend(&text, column.metric().name, ": ",
                      own.value ? MetricCell(column.metric(), own) + " in itself" : own.reason,
                      "\n");
    }
    return text;
  }

  Table NewTable(const char* place, const char* content) const {
    Table table;
    std::vector<Table::Span> spans;
    for (const Event* event : columns_) {
      const size_t first = table.column_count();
      const bool has_counts =
          total_.self[event->id].value + total_.in_callees[event->id].value != 0;
      const int importance =
          std::ranges::count(value_.ids, event->id) != 0 ? Table::kEssential : int{has_counts};
      table.AddColumn("self", Table::kRight, importance);
      if (!histogram_.in_callees.empty()) table.AddColumn("callees", Table::kRight, importance);
      if (const auto ratio = DerivedColumnFor(*event, profile_.events))
        table.AddColumn(ratio->name, Table::kRight, importance);
      spans.push_back({event->name, first, table.column_count() - first});
    }
    for (const MetricColumn& column : metrics_)
      table.AddColumn(column.metric().name, Table::kRight,
                      column.metric().name == value_.metric ? Table::kEssential : 2);
    table.AddColumn(place, Table::kLeft);
    table.AddColumn(content, Table::kLeft);
    table.EndWithCode();
    table.AddSpans(std::move(spans));
    return table;
  }

  // Shares are of the function with its callees, so that an event's columns add up to 100%.
  std::vector<std::string> Cells(const Counts& counts, std::string place,
                                 std::string content) const {
    std::vector<std::string> cells;
    for (const Event* event : columns_) {
      const auto add_share = [&](const Columns& part) {
        const uint64_t whole = total_.self[event->id].value + total_.in_callees[event->id].value;
        cells.push_back(part[event->id].value == 0 ? ""
                                                   : Percent(Share(part[event->id].value, whole)));
      };
      add_share(counts.self);
      if (!histogram_.in_callees.empty()) add_share(counts.in_callees);
      if (const auto ratio = DerivedColumnFor(*event, profile_.events)) {
        const std::optional<double> value = ratio->In(counts.self);
        cells.push_back(!value || *value == 0
                            ? ""
                            : (ratio->IsUncertainIn(counts.self) ? "~" : "") + ThreeDigits(*value));
      }
    }
    for (const MetricColumn& column : metrics_)
      cells.push_back(counts.self.empty() ? ""
                                          : MetricCell(column.metric(), column.In(counts.self)));
    cells.push_back(std::move(place));
    cells.push_back(std::move(content));
    return cells;
  }

  static std::string Place(const std::string& file, uint32_t line) {
    return absl::StrCat(BaseName(file), ":", line);
  }

  // Inlined code counts on the line that calls it.
  std::string BySourceLine() {
    std::map<std::pair<std::string, uint32_t>, Counts> lines;
    for (const auto& [address, row] : listing_) {
      const Call& own = row.calls.front();
      if (own.line == 0) continue;
      Counts& counts = lines[{own.file, own.line}];
      counts.self.Add(row.counts.self);
      counts.in_callees.Add(row.counts.in_callees);
    }
    if (lines.empty()) return "";
    Table table = NewTable("line", "source");
    for (const auto& [line, counts] : lines)
      table.AddRow(
          Cells(counts, Place(line.first, line.second), sources_.Line(line.first, line.second)));
    return "\n" + table.Render(width_);
  }

  std::string ByInstruction(bool has_code) {
    Table table = NewTable("address", has_code ? "instruction" : "");
    const Call* previous = nullptr;
    for (const auto& [address, row] : listing_) {
      const Call& call = row.calls.back();
      if (call.line != 0 && (previous == nullptr || !(*previous == call))) {
        const std::string inlined = row.calls.size() > 1 ? " in " + call.function : "";
        table.AddRow(Cells({}, "",
                           absl::StrCat("// ", Place(call.file, call.line), inlined, ": ",
                                        sources_.Line(call.file, call.line))));
      }
      previous = &call;
      table.AddRow(Cells(row.counts, absl::StrFormat("%x", row.address), row.text));
    }
    return table.Render(width_);
  }

  const Profile& profile_;
  const AnnotationOptions& options_;
  const AddressHistogram& histogram_;
  const std::vector<const Event*> columns_;
  const ValueChoice& value_;
  const size_t width_;
  const std::vector<MetricColumn> metrics_;
  const Module& module_;
  const std::optional<Binary> binary_;
  SourceFiles sources_;
  Listing listing_;
  Counts total_;
};

}  // namespace

absl::StatusOr<std::string> Annotate(const Profile& profile, const View& view,
                                     const AnnotationOptions& options) {
  if (!options.binary.empty() && !ElfFile::Open(OpenRegularFile(options.binary))) {
    return UsageError("--binary ", options.binary,
                      " is not a readable ELF file; name the program or library that ran");
  }
  ASSIGN_OR_RETURN(const std::vector<AddressHistogram> histograms,
                   HistogramsOfFunction(profile, options.function));
  std::multimap<uint64_t, const AddressHistogram*, std::greater<>> heaviest_first;
  for (const AddressHistogram& histogram : histograms) {
    Columns own;
    for (const auto& [key, weight] : histogram.self) own.Add(key.second, weight);
    heaviest_first.emplace(own.ValueOf(view.value.ids), &histogram);
  }
  std::string text;
  for (const auto& [weight, histogram] : heaviest_first)
    absl::StrAppend(&text, text.empty() ? "" : "\n",
                    Annotator(profile, view, options, *histogram).Render());
  return text;
}

}  // namespace pmuagent
