#include "agent/render/text/call_report.h"

#include <absl/strings/str_format.h>

#include "agent/profile/model/names.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

constexpr size_t kBarWidth = 32;
using Events = std::vector<const Event*>;

// `members` get a column each, with their mean in the bucket's calls.
std::string Bars(const Distribution& distribution, const Event& quantity, const Events& members) {
  if (distribution.count() == 0) return "";
  std::string text =
      absl::StrCat("\n", quantity.name, ": mean ", Amount(distribution.Mean(), quantity));
  for (const auto& [name, share] : kPercentiles)
    absl::StrAppend(&text, ", ", name, " ", Amount(distribution.Percentile(share), quantity));
  Table table;
  for (const char* heading : {"from", "below", "calls", "share"})
    table.AddColumn(heading, Table::kRight);
  table.AddColumn("", Table::kLeft);
  for (const Event* member : members) table.AddColumn("mean " + member->name, Table::kRight);
  const std::vector<Distribution::Bucket> buckets = distribution.ByDoubling();
  uint64_t most = 0;
  for (const Distribution::Bucket& bucket : buckets) most = std::max(most, bucket.count);
  uint64_t expected = buckets.front().low;
  for (const Distribution::Bucket& bucket : buckets) {
    if (std::exchange(expected, bucket.high) != bucket.low) table.AddRow({"..."});
    std::vector<std::string> cells = {
        Amount(bucket.low, quantity), Amount(bucket.high, quantity), absl::StrCat(bucket.count),
        Percent(Share(bucket.count, distribution.count())),
        std::string((bucket.count * kBarWidth + most - 1) / most, '#')};
    for (const Event* member : members) {
      const std::optional<double> mean = bucket.MeanOf(member->id);
      cells.push_back(mean ? Amount(*mean, *member) : "-");
    }
    table.AddRow(std::move(cells));
  }
  return absl::StrCat(text, "\n", table.Render());
}

}  // namespace

std::string FormatCallsText(const std::vector<TracedFunction>& functions, const Profile& profile) {
  std::string text =
      absl::StrFormat("%.2f s of %s. Each call's figures include a part of its two probes.\n",
                      static_cast<double>(profile.duration_ns) / 1e9, NameOf(profile.target));
  for (const TracedFunction& function : functions) {
    absl::StrAppend(&text, "\n", function.binary, ":", function.name, ": ",
                    function.latency.count(), " calls");
    for (const auto& [count, fate] : {std::pair{function.unfinished, "were not seen to return"},
                                      {function.too_deep, "were nested too deeply to be measured"},
                                      {function.without_room, "found no room"}}) {
      if (count != 0) absl::StrAppend(&text, "; ", count, " more ", fate);
    }
    text += "\n";
    if (function.latency.count() == 0) continue;
    const Events events = function.EventsIn(profile);
    if (function.without_counts != 0 && !events.empty()) {
      absl::StrAppend(&text, "The counts of ", function.without_counts,
                      " of them are not known, because the kernel did not report a context "
                      "switch. Only their latency is shown.\n");
    }
    text += Bars(function.latency, {.name = "latency", .unit = "ns"}, events);
    for (const Event* event : events) text += Bars(function.events.at(event->id), *event, {});
  }
  return text;
}

}  // namespace pmuagent
