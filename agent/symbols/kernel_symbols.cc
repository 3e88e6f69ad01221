#include "agent/symbols/kernel_symbols.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"
#include "agent/symbols/demangle.h"

namespace pmuagent {
namespace {

constexpr char kKernel[] = "[kernel]";
constexpr size_t kMostTransient = 1024;

std::vector<TransientKernelCode> ParseModules(StringView text) {
  std::vector<TransientKernelCode> modules;
  for (const StringView line : absl::StrSplit(text, '\n')) {
    const std::vector<StringView> fields = absl::StrSplit(line, ' ');
    TransientKernelCode module;
    if (fields.size() >= 6 && absl::SimpleAtoi(fields[1], &module.size) &&
        absl::SimpleHexAtoi(fields[5], &module.start)) {
      module.name = absl::StrCat("[", fields[0], "]");
      modules.push_back(std::move(module));
    }
  }
  return modules;
}

}  // namespace

KernelSymbols::KernelSymbols(std::istream& kallsyms, StringView modules, uint64_t lowest_wanted,
                             uint64_t highest_wanted)
    : modules_(ParseModules(modules)) {
  uint64_t text_start = UINT64_MAX;
  for (std::string line; !only_within_ && std::getline(kallsyms, line);) {
    uint64_t start = 0;
    const size_t digits =
        std::from_chars(line.data(), line.data() + line.size(), start, 16).ptr - line.data();
    if (start == 0 || line.size() <= digits + 3) continue;
    const StringView text = StringView(line).substr(digits + 3);
    // These only mark the padding before a function.
    if (absl::StartsWith(text, "__pfx_") || absl::StartsWith(text, "__cfi_")) continue;
    if (text == "_stext") text_start = start;
    if (text == "_etext" && lowest_wanted >= text_start && highest_wanted < start)
      only_within_ = {text_start, start};
    const bool is_code = absl::StrContains("tw", absl::ascii_tolower(line[digits + 1])) &&
                         text != "_etext" && text != "_einittext";
    // Data matters only as the end of the code before it.
    if (!is_code && !symbols_.empty() && symbols_.back().text == kNotCode &&
        !absl::StrContains(text, '\t'))
      continue;
    symbols_.push_back({start, is_code ? static_cast<uint32_t>(texts_.size()) : kNotCode});
    if (is_code) absl::StrAppend(&texts_, text, "\n");
  }
  const auto by_start = [](const Symbol& a, const Symbol& b) { return a.start < b.start; };
  if (!std::is_sorted(symbols_.begin(), symbols_.end(), by_start))
    std::stable_sort(symbols_.begin(), symbols_.end(), by_start);
}

void KernelSymbols::Add(const std::vector<TransientKernelCode>& code) {
  transient_.insert(transient_.end(), code.begin(), code.end());
}

bool KernelSymbols::Serves(uint64_t lowest, uint64_t highest, StringView modules) const {
  if (only_within_) return lowest >= only_within_->first && highest < only_within_->second;
  return ParseModules(modules) == modules_;
}

// kallsyms gives no sizes, so the symbol before an address may belong to something else.
bool KernelSymbols::OwnerHolds(StringView module, uint64_t start, uint64_t address) const {
  constexpr uint64_t kLargestFunction = 1 << 20;
  for (const TransientKernelCode& loaded : modules_) {
    if (loaded.name == module) return address - loaded.start < loaded.size;
  }
  return address - start < kLargestFunction;
}

KernelName KernelSymbols::Find(uint64_t address) const {
  std::set<StringView> programs;
  for (const TransientKernelCode& code : transient_) {
    if (address - code.start < code.size) programs.insert(code.name);
  }
  // If several programs had the address in turn, we cannot tell which one ran.
  if (!programs.empty())
    return {programs.size() == 1 ? std::string(*programs.begin()) : "", "[bpf]"};

  const auto after =
      std::upper_bound(symbols_.begin(), symbols_.end(), address,
                       [](uint64_t wanted, const Symbol& symbol) { return wanted < symbol.start; });
  if (after == symbols_.begin()) return {"", kKernel};
  // The kernel lists the best name of an address first.
  auto symbol = after - 1;
  while (symbol != symbols_.begin() && symbol[-1].start == symbol->start) --symbol;
  if (symbol->text == kNotCode) return {"", kKernel};
  const StringView text = StringView(texts_).substr(symbol->text);
  const std::pair<StringView, StringView> parts =
      absl::StrSplit(text.substr(0, text.find('\n')), '\t');
  const StringView module = parts.second.empty() ? kKernel : parts.second;
  if (!OwnerHolds(module, symbol->start, address)) return {"", kKernel};
  return {Demangle(std::string(parts.first)), std::string(module)};
}

void KernelSymbolCache::Add(const std::vector<TransientKernelCode>& code) {
  if (symbols_) symbols_->Add(code);
  if (symbols_ && symbols_->transient_count() > kMostTransient) symbols_.reset();
  recent_ = code;
}

const KernelSymbols& KernelSymbolCache::For(uint64_t lowest, uint64_t highest) {
  const std::string modules = ReadFile(proc_ + "/modules").value_or("");
  if (symbols_ && symbols_->Serves(lowest, highest, modules)) return *symbols_;
  std::ifstream kallsyms(proc_ + "/kallsyms");
  symbols_.emplace(kallsyms, modules, lowest, highest).Add(recent_);
  return *symbols_;
}

}  // namespace pmuagent
