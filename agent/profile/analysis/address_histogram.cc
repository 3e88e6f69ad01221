#include "agent/profile/analysis/address_histogram.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

using Function = std::pair<uint32_t, std::string>;  // A module and a name.

std::set<Function> FindFunctions(const Profile& profile, StringView name) {
  std::set<Function> named;
  std::set<Function> inlined_into;
  for (const Location& location : profile.locations) {
    Function function{location.module, FunctionName(profile, location)};
    if (function.second == name || SymbolName(profile, location) == name) {
      named.insert(std::move(function));
    } else if (std::any_of(location.calls.begin(), location.calls.end(),
                           [&](const Call& call) { return NameOf(call) == name; })) {
      inlined_into.insert(std::move(function));
    }
  }
  return named.empty() ? inlined_into : named;
}

}  // namespace

absl::StatusOr<std::vector<AddressHistogram>> HistogramsOfFunction(const Profile& profile,
                                                                   StringView name) {
  name = absl::StripSuffix(absl::StripAsciiWhitespace(name), kKernelSuffix);
  std::vector<AddressHistogram> histograms;
  std::map<Function, size_t> indexes;
  for (const Function& function : FindFunctions(profile, name)) {
    indexes[function] = histograms.size();
    histograms.push_back({function.second, function.first});
  }

  std::vector<AddressHistogram*> of_location(profile.locations.size());
  for (uint32_t index = 0; index < of_location.size(); ++index) {
    const Location& location = profile.locations[index];
    const auto found = indexes.find({location.module, FunctionName(profile, location)});
    if (found == indexes.end()) continue;
    of_location[index] = &histograms[found->second];
    of_location[index]->locations.push_back(index);
  }
  for (const Sample& sample : profile.samples) {
    // In recursion only the innermost call counts, so that no weight counts twice.
    const std::vector<uint32_t> locations = profile.stacks[sample.stack].locations.Unpack();
    std::set<const AddressHistogram*> counted;
    for (auto location = locations.rbegin(); location != locations.rend(); ++location) {
      AddressHistogram* histogram = of_location[*location];
      if (histogram == nullptr || !counted.insert(histogram).second) continue;
      auto& weights = location == locations.rbegin() ? histogram->self : histogram->in_callees;
      weights[{profile.locations[*location].address, sample.evsel}] += sample.weight;
    }
  }
  // A function may be only in the stack of a waker.
  std::erase_if(histograms, [](const AddressHistogram& one) {
    return one.self.empty() && one.in_callees.empty();
  });
  if (histograms.empty()) return NoSuchFunction(profile, name);
  return histograms;
}

}  // namespace pmuagent
