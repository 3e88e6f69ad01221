#include "agent/collect/symbolize/file_namer.h"

#include "agent/base/clock.h"
#include "agent/target/elf/debuginfod.h"
#include "agent/target/symbols/binary_names.h"
#include "agent/target/unwind/cfi_table.h"

namespace pmuagent {
namespace {

constexpr size_t kSymbolTableBudgetBytes = 4 << 20;
constexpr size_t kDwarfNameBudgetBytes = 16 << 20;

struct NameQuery {
  std::vector<uint64_t> offsets;
  NamingOptions options;

  auto Members() { return std::tie(offsets, options); }
};

struct SymbolNames {
  std::vector<NamedOffset> named;
  bool has_dwarf = false;

  auto Members() { return std::tie(named, has_dwarf); }
};

// What the parser keeps of a file between windows.
class SymbolTables {
 public:
  SymbolTables(const Binary& binary, const NamingOptions& options)
      : elf_(*binary.elf()), namer_(binary, options) {}

  SymbolNames Name(const std::vector<uint64_t>& offsets) {
    SymbolNames names{.has_dwarf = namer_.has_dwarf()};
    for (CodeName& name : namer_.NameBySymbols(offsets)) {
      const uint64_t offset_in_function =
          name.empty() ? OffsetInFunction(offsets[names.named.size()]) : 0;
      names.named.push_back({std::move(name), offset_in_function});
    }
    return names;
  }

  size_t memory_bytes() const { return namer_.memory_bytes() + (cfi_ ? cfi_->memory_bytes() : 0); }

 private:
  // CFI tells where a function begins even if nothing names it.
  uint64_t OffsetInFunction(uint64_t offset) {
    if (!std::exchange(has_read_cfi_, true) && elf_.is_64_bit()) cfi_ = CfiTable::OfEhFrame(elf_);
    const uint64_t address = elf_.AddressOfOffset(offset).value_or(0);
    const std::optional<AddressRange> function = cfi_ ? cfi_->RangeAt(address) : std::nullopt;
    return function ? address - function->start : 0;
  }

  const ElfFile& elf_;
  BinaryNamer namer_;
  bool has_read_cfi_ = false;
  std::optional<CfiTable> cfi_;
};

// These three run in the sandbox.
SymbolNames ReadSymbols(ParserContext& context, const FileJob<NameQuery>& job) {
  SymbolTables* tables =
      context.Kept<ReaderCache<SymbolTables, kSymbolTableBudgetBytes, true>>().Get(
          context, job, NamingOptions{.debuginfod = job.arguments.options.debuginfod});
  return tables != nullptr ? tables->Name(job.arguments.offsets) : SymbolNames{};
}

std::vector<CodeName> ReadDwarf(ParserContext& context, const FileJob<NameQuery>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {};
  return BinaryNamer(binary, job.arguments.options).NameByDwarf(job.arguments.offsets);
}

std::vector<std::string> ReadVariables(ParserContext& context, const FileJob<NameQuery>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {};
  return BinaryNamer(binary, {.debuginfod = job.arguments.options.debuginfod})
      .NameVariables(job.arguments.offsets);
}

}  // namespace

std::vector<std::string> FileNamer::NameVariables(const TargetFile& file,
                                                  const std::vector<uint64_t>& addresses) {
  std::vector<std::string> names;
  if (file.file)
    names = ParseFile(symbols_, file, ReadVariables, NameQuery{addresses, options_},
                      options_.debuginfod)
                .value_or(names);
  names.resize(addresses.size());
  return names;
}

absl::StatusOr<std::vector<NamedOffset>> FileNamer::Name(const TargetFile& file,
                                                         const std::vector<uint64_t>& offsets) {
  if (!file.file) return std::vector<NamedOffset>(offsets.size());
  absl::StatusOr<SymbolNames> names =
      ParseFile(symbols_, file, ReadSymbols, NameQuery{offsets, options_}, options_.debuginfod);
  if (absl::IsUnavailable(names.status())) return names.status();
  if (!names.ok()) return std::vector<NamedOffset>(offsets.size());
  names->named.resize(offsets.size());
  if (options_.source_lines && names->has_dwarf) AddDwarfNames(file, offsets, names->named);
  return std::move(names->named);
}

void FileNamer::AddDwarfNames(const TargetFile& file, const std::vector<uint64_t>& offsets,
                              std::vector<NamedOffset>& named) {
  const auto add = [&](size_t index, CodeName lines) {
    named[index].name = CombineNames(std::move(named[index].name), std::move(lines));
    if (!named[index].name.empty()) named[index].offset_in_function = 0;
  };
  NameQuery query{.options = options_};
  std::vector<size_t> asked;
  for (size_t index = 0; index < offsets.size(); ++index) {
    const std::pair key(file.id, offsets[index]);
    if (const auto recent = recent_.find(key); recent != recent_.end()) {
      add(index, recent->second);
    } else if (auto older = older_.extract(key)) {
      Remember(file.id, offsets[index], older.mapped());
      add(index, std::move(older.mapped()));
    } else {
      query.offsets.push_back(offsets[index]);
      asked.push_back(index);
    }
  }
  if (asked.empty()) return;
  dwarf_lookups_ += asked.size();
  auto read = ParseFile(dwarf_, file, ReadDwarf, std::move(query), options_.debuginfod);
  dwarf_.EndParser();
  if (absl::IsUnavailable(read.status())) return;
  // DWARF that is damaged, or too much for the limits, gives empty names until the next fresh
  // start.
  std::vector<CodeName> lines = std::move(read).value_or(std::vector<CodeName>{});
  lines.resize(asked.size());
  for (size_t rank = 0; rank < asked.size(); ++rank) {
    Remember(file.id, offsets[asked[rank]], lines[rank]);
    add(asked[rank], std::move(lines[rank]));
  }
}

void FileNamer::Remember(uint32_t file_id, uint64_t offset, const CodeName& name) {
  if (!keeps_names_) return;
  if (recent_bytes_ > kDwarfNameBudgetBytes / 2) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_[{file_id, offset}] = name;
  recent_bytes_ += 2 * sizeof(DwarfNames::value_type);
  for (const NamedCall& call : name)
    recent_bytes_ += sizeof(call) + call.function.size() + call.file.size();
}

void FileNamer::EndWindow() {
  constexpr uint64_t kFreshNs = 600 * kNsPerSecond;
  const uint64_t now = MonotonicNs();
  if (fresh_since_ns_ == 0) fresh_since_ns_ = now;
  const uint64_t fetched = DebugFilesFetched();
  if (std::exchange(debug_files_fetched_, fetched) == fetched && keeps_names_ &&
      now - fresh_since_ns_ < kFreshNs)
    return symbols_.TrimParser();
  symbols_.EndParser();
  recent_ = older_ = {};
  recent_bytes_ = 0;
  fresh_since_ns_ = now;
}

}  // namespace pmuagent
