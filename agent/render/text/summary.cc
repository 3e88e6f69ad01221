#include "agent/render/text/summary.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/profile/analysis/metric_columns.h"
#include "agent/profile/analysis/run_totals.h"
#include "agent/profile/model/cuts.h"
#include "agent/profile/model/names.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"

namespace pmuagent {
namespace {

std::string BooksLine(Event event) {
  // The books are raw counts, which stay true.
  const bool is_skewed = event.IsSkewed();
  event.in_doubt = 0;
  if (!event.Counted()) {
    return absl::StrCat(
        event.name, event.status == EventStatus::kUnsupported ? ": not supported" : ": not counted",
        event.reason.empty() ? "" : " (" + event.reason + ")", "\n");
  }
  if (!event.has_stacks) return "";
  const Books& books = event.books;
  std::string text = event.name;
  if (!event.has_books) {
    absl::StrAppend(&text, ": total ", Amount(books.total, event));
    if (books.filtered != 0)
      absl::StrAppend(&text, ", of which the filters leave out ", Amount(books.filtered, event));
    if (event.samples != 0) absl::StrAppend(&text, "; ", event.samples, " samples");
    if (event.lost_samples != 0)
      absl::StrAppend(&text, ", and ", event.lost_samples, " more were lost");
    return text + "\n";
  }
  if (event.status == EventStatus::kSubstituted)
    absl::StrAppend(&text, " (in place of ", event.requested, ")");
  absl::StrAppendFormat(
      &text,
      ": total %s = attributed %s + idle %s + filtered %s + lost %s + unsampled %s%s; %d samples",
      Amount(books.total, event), Amount(books.attributed, event), Amount(books.idle, event),
      Amount(books.filtered, event), Amount(books.lost, event), Amount(books.unsampled, event),
      books.dropped != 0
          ? absl::StrCat(" (", Amount(books.dropped, event), " at dropped overflows)")
          : "",
      event.samples);
  if (event.read_by_leader) text += ", read at the leader's";
  if (event.stopped_ns != 0)
    absl::StrAppend(&text, "; stopped by the kernel for ",
                    Amount(event.stopped_ns, {.unit = "ns"}));
  if (event.coverage < 1)
    absl::StrAppend(&text, "; coverage ", Percent(event.coverage),
                    is_skewed ? ", and what it missed is not known" : ", scaled up below");
  return text + "\n";
}

std::string CutsLine(const Event& event, const std::map<pa_cut_reason, Columns>& cuts) {
  double all = 0;
  std::multimap<double, pa_cut_reason, std::greater<>> largest_first;
  for (const auto& [reason, columns] : cuts) {
    const auto value = static_cast<double>(columns[event.id].value);
    all += value;
    if (reason != PA_WHOLE && value != 0) largest_first.emplace(value, reason);
  }
  std::vector<std::string> parts;
  for (const auto& [value, reason] : largest_first)
    parts.push_back(absl::StrCat(Percent(value / all), " ", CutName(reason), " (",
                                 CutExplanation(reason), ")"));
  if (parts.empty()) return "";
  return absl::StrCat("  in stacks that are cut short: ", absl::StrJoin(parts, ", "), "\n");
}

std::string RunsLine(const Profile& profile, const View& view) {
  const std::vector<RunTotals> runs = TotalsOfRuns(profile);
  if (runs.size() < 2) return "";
  std::vector<std::string> figures;
  for (const Event* event : ShownEventColumns(profile, view)) {
    const Spread spread = SpreadOfRuns(runs, *event);
    if (spread.mean == 0 || event->IsSkewed()) continue;
    figures.push_back(absl::StrCat(Amount(spread.mean, *event), " ±",
                                   Percent(spread.deviation / spread.mean),
                                   event->unit.empty() ? " " : " of ", event->name));
  }
  return absl::StrCat("Each of ", runs.size(), " runs: ", absl::StrJoin(figures, ", "), "\n");
}

}  // namespace

std::string Headline(const Profile& profile) {
  std::string text = NameOf(profile.target);
  if (profile.duration_ns != 0)
    text = absl::StrFormat("%.2f s of %s", static_cast<double>(profile.duration_ns) / 1e9, text);
  if (!profile.sampling.empty()) absl::StrAppend(&text, ", ", profile.sampling);
  if (profile.parts == 1) return text;
  absl::StrAppend(&text, "; ", profile.parts, " profiles");
  if (profile.hosts.size() > 1) absl::StrAppend(&text, " of ", profile.hosts.size(), " hosts");
  if (profile.start_ns != 0)
    absl::StrAppend(&text, " from ", FormatTimeNs(profile.start_ns), " to ",
                    FormatTimeNs(profile.end_ns));
  return text;
}

std::string CapabilitiesInUse(const Profile& profile) {
  std::string text;
  std::set<std::string> lines;
  for (const Event& event : profile.events) {
    for (const Host& host : profile.hosts) {
      for (const HostPmu& pmu : host.pmus) {
        if (!event.Counted() || pmu.name != event.pmu) continue;
        const std::string line = pmu.capabilities.Describe(pmu.name) + "\n";
        if (lines.insert(line).second) text += line;
      }
    }
  }
  return text;
}

std::string WhatEventsCount(const Profile& profile) {
  std::string text;
  for (const Event& event : profile.events) {
    if (event.Counted() && !event.description.empty())
      absl::StrAppend(&text, event.name, " counts ", event.description, "\n");
  }
  return text;
}

std::string BooksLines(const Profile& profile, const View* view) {
  std::string text;
  const std::map<pa_cut_reason, Columns> cuts = AddUpCuts(profile);
  const std::vector<const Event*> shown =
      view != nullptr ? ShownEventColumns(profile, *view) : ColumnsOf(profile);
  size_t hidden = 0;
  for (const Event& event : profile.events) {
    if (event.IsColumn() && std::ranges::count(shown, &event) == 0) {
      ++hidden;
    } else {
      text += BooksLine(event) + CutsLine(event, cuts);
    }
  }
  if (hidden != 0)
    absl::StrAppend(&text, hidden,
                    " more events serve the metrics; `pmuagent report --header` lists them\n");
  return text;
}

std::string AccountingThatMatters(const Profile& profile) {
  constexpr double kLeastShare = 0.01;
  std::string text;
  const std::map<pa_cut_reason, Columns> cuts = AddUpCuts(profile);
  for (const Event& event : profile.events) {
    if (!event.Counted()) text += BooksLine(event);
    if (!event.IsColumn()) continue;
    const Books& books = event.books;
    const uint64_t missing = books.lost + std::max<int64_t>(books.unsampled, 0);
    if (const double share = Share(missing, missing + books.attributed); share >= kLeastShare) {
      absl::StrAppend(&text, "Up to ", Percent(share), " of ", event.name,
                      " could not be given to a stack.\n");
    }
    if (event.IsSkewed()) {
      absl::StrAppend(&text, event.name, " has no counts, shares or ratios, because ", kWhySkewed,
                      ".\n");
    } else if (event.has_books && event.coverage < 1 - kLeastShare / 100) {
      absl::StrAppend(&text, event.name, " counted for ", Percent(event.coverage),
                      " of the time, and is scaled up.\n");
    }
    uint64_t all = 0;
    for (const auto& [reason, columns] : cuts) all += columns[event.id].value;
    const uint64_t whole = cuts.contains(PA_WHOLE) ? cuts.at(PA_WHOLE)[event.id].value : 0;
    if (Share(all - whole, all) >= kLeastShare)
      absl::StrAppend(&text, event.name, CutsLine(event, cuts).substr(1));
  }
  return text + "`pmuagent report --header` says where every count went.\n";
}

std::string TargetLine(const Profile& profile, const View& view) {
  const Columns sampled = TargetCounts(profile);
  Columns exact;
  for (const ExactCount& count : profile.exact.value_or(std::vector<ExactCount>{}))
    exact.Add(count.evsel, {count.value});
  std::vector<std::string> figures;
  for (const Event* event : ShownEventColumns(profile, view)) {
    if (event->IsSkewed()) {
      figures.push_back(absl::StrCat("no figure for ", event->name, " (", kWhySkewed, ")"));
      continue;
    }
    const bool is_exact = event->has_exact && profile.exact;
    figures.push_back(absl::StrCat(Amount((is_exact ? exact : sampled)[event->id].value, *event),
                                   event->unit.empty() ? " " : " of ", event->name,
                                   is_exact ? " (exact)" : "",
                                   event->pmu == kAllocatorPmu ? " (malloc's heap only)" : ""));
  }
  return figures.empty() ? ""
                         : absl::StrCat("The target: ", absl::StrJoin(figures, ", "), "\n",
                                        RunsLine(profile, view));
}

std::string FormatHeader(const Profile& profile) {
  std::string text = Headline(profile) + "\n";
  if (profile.start_ns != 0)
    absl::StrAppend(&text, "from ", FormatTimeNs(profile.start_ns), " to ",
                    FormatTimeNs(profile.end_ns), "\n");
  if (profile.hosts.empty()) text += "\nhost: not recorded\n";
  for (const Host& host : profile.hosts) {
    if (host.name.empty() && host.kernel.empty()) {  // A server knows only the CPU.
      absl::StrAppend(&text, "\ncpu model: ", host.cpu_model, "\n");
      continue;
    }
    absl::StrAppendFormat(&text,
                          "\nhost: %s\nkernel: Linux %s on %s\ncpu model: %s\nonline cpus: %s\n",
                          host.name, host.kernel, host.architecture, host.cpu_model, host.cpus);
    for (const HostPmu& pmu : host.pmus)
      absl::StrAppend(&text, pmu.name, " pmu cpus: ", pmu.cpus, "\n",
                      pmu.capabilities.Describe(pmu.name), "\n");
  }
  text += "\n";
  std::map<uint32_t, std::vector<std::string>> groups;
  for (const Event& event : profile.events) {
    if (event.Counted() && !event.pmu.empty()) groups[event.group].push_back(event.name);
  }
  for (const auto& [group, names] : groups)
    absl::StrAppend(&text, "group ", group, ": {", absl::StrJoin(names, ","), "}\n");
  for (const Metric& metric : profile.metrics)
    absl::StrAppend(
        &text, "metric ",
        DescribeFormula(metric, [&](EvselId id) { return profile.FindEvent(id)->name; }), "\n");
  return text + WhatEventsCount(profile) + BooksLines(profile);
}

}  // namespace pmuagent
