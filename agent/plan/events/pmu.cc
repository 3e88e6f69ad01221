#include "agent/plan/events/pmu.h"

#include <algorithm>
#include <tuple>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

// Short runs of hex letters are words (`amd_df`, `cpum_cf`), not addresses.
bool IsUnitNumber(StringView suffix) {
  const auto all = [&](auto is) { return std::all_of(suffix.begin(), suffix.end(), is); };
  return !suffix.empty() &&
         (all(absl::ascii_isdigit) || (suffix.size() > 2 && all(absl::ascii_isxdigit)));
}

struct UnitName {
  StringView family;
  StringView number;
};

UnitName SplitUnit(StringView name) {
  const size_t cut = name.rfind('_');
  if (cut == StringView::npos || !IsUnitNumber(name.substr(cut + 1))) return {name, ""};
  return {name.substr(0, cut), name.substr(cut + 1)};
}

// `imc_0`, or `i2c0`, as some drivers number their units. A pattern that ends in a digit takes no
// further digits: unit 1 is not unit 10.
bool IsUnitOf(StringView pattern, StringView name) {
  if (SplitUnit(name).family == pattern) return true;
  return !absl::ascii_isdigit(pattern.back()) && absl::ConsumePrefix(&name, pattern) &&
         std::all_of(name.begin(), name.end(), absl::ascii_isdigit);
}

}  // namespace

std::optional<std::string> Capabilities::Find(const std::string& name) const {
  const auto entry = values_.find(name);
  return entry == values_.end() ? std::nullopt : std::optional(entry->second);
}

std::string Capabilities::Describe(StringView pmu_name) const {
  return absl::StrCat(
      pmu_name, " pmu capabilities: ",
      values_.empty() ? "not available" : absl::StrJoin(values_, ", ", absl::PairFormatter("=")));
}

std::optional<TermFormat> TermFormat::Parse(StringView text) {
  const std::pair<StringView, StringView> parts = absl::StrSplit(text, ':');
  StringView word = parts.first;
  TermFormat format;
  if (!absl::ConsumePrefix(&word, "config")) return std::nullopt;
  if (!word.empty() && !absl::SimpleAtoi(word, &format.word)) return std::nullopt;
  const absl::StatusOr<CpuMap> bits = ParseCpuMap(parts.second);  // The same list syntax.
  if (format.word < 0 || format.word > 3 || !bits.ok() || bits->empty() || *bits->rbegin() > 63) {
    return std::nullopt;
  }
  for (const int bit : *bits) format.bits |= uint64_t{1} << bit;
  return format;
}

const Alias* Pmu::FindAlias(StringView alias_name) const {
  for (const Alias& alias : aliases) {
    if (absl::EqualsIgnoreCase(alias.name, alias_name)) return &alias;
  }
  return nullptr;
}

bool Pmu::CanSample() const {
  if (kind == PmuKind::kSoftware) return name == "software" || name == "breakpoint";
  return kind != PmuKind::kUncore;
}

bool PmuNameMatches(const std::string& pattern, const std::string& pmu_name) {
  if (pattern.empty()) return false;
  const auto matches = [&](const std::string& name) {
    if (!IsGlob(pattern)) return name == pattern || IsUnitOf(pattern, name);
    return MatchesGlob(pattern, name) || MatchesGlob(pattern, std::string(SplitUnit(name).family));
  };
  return matches(pmu_name) || matches(std::string(absl::StripPrefix(pmu_name, "uncore_")));
}

bool PmuNameLess(const std::string& a, const std::string& b) {
  const UnitName first = SplitUnit(a);
  const UnitName second = SplitUnit(b);
  if (first.family != second.family) {
    return NaturalLess(std::string(first.family), std::string(second.family));
  }
  return std::tuple(first.number.size(), first.number) <
         std::tuple(second.number.size(), second.number);
}

}  // namespace pmuagent
