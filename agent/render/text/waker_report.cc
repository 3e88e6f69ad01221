#include "agent/render/text/waker_report.h"

#include "agent/profile/model/stack_summary.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/short_names.h"

namespace pmuagent {

std::string FormatWakers(const Profile& profile, const View& view) {
  constexpr size_t kUsualPairs = 8;
  constexpr double kLeastShare = 0.01;
  const auto event = std::ranges::find(profile.events, Meaning::kWait, &Event::meaning);
  if (event == profile.events.end() || profile.contexts.empty()) return "";
  std::map<std::pair<std::string, std::string>, uint64_t> pairs;
  uint64_t total = 0;
  for (const Sample& sample : profile.samples) {
    if (sample.evsel != event->id) continue;
    total += sample.weight.value;
    if (const std::optional<Waker>& waker = profile.ContextOf(sample).waker) {
      pairs[{SummaryOf(profile, profile.tasks[sample.task].comm, sample.stack, view.inlined_calls),
             SummaryOf(profile, waker->comm, waker->stack)}] += sample.weight.value;
    }
  }
  if (pairs.empty()) return "";
  std::multimap<uint64_t, std::pair<std::string, std::string>, std::greater<>> longest;
  for (const auto& [pair, value] : pairs) longest.emplace(value, pair);
  std::string text = "\nWho ended the waits; a < b means that a ran within b:\n";
  size_t room = view.rows == 0 ? SIZE_MAX : kUsualPairs;
  for (auto entry = longest.begin(); entry != longest.end() && room-- > 0; ++entry) {
    const auto& [value, pair] = *entry;
    if (view.rows != 0 && Share(value, total) < kLeastShare && entry != longest.begin()) break;
    absl::StrAppend(&text, Percent(Share(value, total)), " of ", event->name, ", ",
                    Amount(static_cast<double>(value), *event), "\n  waited: ", pair.first,
                    "\n  woken by ", pair.second, "\n");
  }
  return WrapLines(text, view.width);
}

}  // namespace pmuagent
