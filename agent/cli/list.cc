#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/collect/session/described_host.h"
#include "agent/formats/codecs/json.h"
#include "agent/plan/events/generic_descriptions.h"
#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/events/vendor_events.h"
#include "agent/plan/metrics/catalog.h"
#include "agent/render/text/table.h"

namespace pmuagent {
namespace {

struct ListedEvent {
  std::string name;
  std::string kind;
  std::string details;
  std::vector<std::string> groups;  // Of a metric,
  std::string unsupported;          // and why it cannot be computed here.
};

std::string DetailsOfHardwareEvent(const Machine& machine, const GenericEvent& event) {
  if (!machine.has_core_pmu()) return "not supported: no hardware PMU";
  std::set<std::string> descriptions;  // The cores of a hybrid CPU mostly agree.
  for (const Pmu* pmu : machine.CorePmus())
    descriptions.insert(DescribeGenericEvent(*pmu, event.type, event.config));
  descriptions.erase("");
  return absl::StrJoin(descriptions, ", or ");
}

class Listing {
 public:
  Listing(const Machine& machine, const std::string& pattern) : pattern_(pattern) {
    for (const GenericEvent& event : ListGenericEvents()) {
      const bool software = event.type == PERF_TYPE_SOFTWARE;
      Offer({event.name,
             software                           ? "software"
             : event.type == PERF_TYPE_HARDWARE ? "hardware"
                                                : "cache",
             software ? "" : DetailsOfHardwareEvent(machine, event)});
    }
    for (const Pmu& pmu : machine.pmus()) AddPmu(pmu);
    AddMetrics(machine);
    // There are thousands of these, so they are only listed when asked for.
    if (pattern.empty()) return;
    for (const auto& [name, event] : ListVendorEvents(machine)) {
      Offer({name, "vendor",
             absl::StrCat(event.description, event.has_data_address ? " (has a data address)" : "",
                          machine.has_core_pmu() ? "" : " (not supported: no hardware PMU)")});
    }
    for (const Tracepoint& tracepoint : machine.MatchTracepoints("*", "*"))
      Offer({tracepoint.name, "tracepoint", ""});
  }

  bool empty() const { return pmus_.empty() && events_.empty(); }

  std::string AsText() const {
    std::string text;
    for (const Pmu* pmu : pmus_) {
      absl::StrAppend(&text, pmu->name, ": type ", pmu->type, ", cpus ", FormatCpuMap(pmu->cpus),
                      pmu->CanSample() ? "" : ", counts only", "\n  ",
                      pmu->capabilities.Describe(pmu->name), "\n");
    }
    Table table;
    for (const char* heading : {"event", "kind", "details"}) table.AddColumn(heading, Table::kLeft);
    for (const ListedEvent& event : events_) {
      table.AddRow(
          {event.name, event.kind,
           !event.unsupported.empty()
               ? "not supported: " + event.unsupported
               : absl::StrCat(
                     event.details,
                     event.groups.empty() ? "" : " [" + absl::StrJoin(event.groups, ", ") + "]")});
    }
    if (!events_.empty()) absl::StrAppend(&text, text.empty() ? "" : "\n", table.Render());
    if (pattern_.empty())
      text +=
          "\nA pattern also finds tracepoints, and the vendor's events and metrics: pmuagent list "
          "'sched:*'\n";
    return text;
  }

  std::string AsJson() const {
    Json json = {{"pmus", Json::array()}, {"events", Json::array()}};
    for (const Pmu* pmu : pmus_) {
      json["pmus"].push_back({{"name", pmu->name},
                              {"type", pmu->type},
                              {"cpus", FormatCpuMap(pmu->cpus)},
                              {"can_sample", pmu->CanSample()},
                              {"capabilities", pmu->capabilities.all()}});
    }
    for (const ListedEvent& event : events_) {
      json["events"].push_back(
          {{"name", event.name}, {"kind", event.kind}, {"details", event.details}});
      if (event.kind != "metric") continue;
      json["events"].back().update(
          {{"groups", event.groups}, {"supported", event.unsupported.empty()}});
      if (!event.unsupported.empty()) json["events"].back()["reason"] = event.unsupported;
    }
    return Dump(json, 2) + "\n";
  }

 private:
  bool Matches(StringView name) const {
    const std::string pattern = absl::AsciiStrToLower(absl::StripAsciiWhitespace(pattern_));
    const std::string lower = absl::AsciiStrToLower(name);
    if (IsGlob(pattern)) return MatchesGlob(pattern, lower);
    const std::vector<StringView> words = absl::StrSplit(pattern, ' ');
    return std::ranges::all_of(words,
                               [&](StringView word) { return absl::StrContains(lower, word); });
  }

  void Offer(ListedEvent event) {
    const std::string kind = absl::AsciiStrToLower(absl::StripAsciiWhitespace(pattern_));
    const bool is_described = (event.kind == "vendor" || event.kind == "metric") &&
                              !IsGlob(pattern_) && kind != "metrics" && kind != "metric" &&
                              Matches(event.details);
    const bool is_in_group = std::ranges::any_of(event.groups, [&](const std::string& group) {
      return absl::EqualsIgnoreCase(group, kind);
    });
    if (Matches(event.name) || is_described || is_in_group ||
        event.kind == absl::StripSuffix(kind, "s"))
      events_.push_back(std::move(event));
  }

  void AddMetrics(const Machine& machine) {
    for (const MetricCatalog::Entry& entry :
         MetricCatalog(&machine, MetricUse::kSampling).All(!pattern_.empty())) {
      const Metric& metric = entry.wanted.metric;
      std::string reason = metric.reason;
      for (const std::string& spec :
           machine.has_core_pmu() ? std::vector<std::string>{} : entry.wanted.events) {
        if (std::ranges::any_of(ResolveSpec(machine, spec).value_or(std::vector<Evsel>{}),
                                &Evsel::IsHardware))
          reason = "no hardware PMU";
      }
      Offer({metric.name, "metric", metric.description, entry.groups, reason});
    }
  }

  void AddPmu(const Pmu& pmu) {
    const bool whole = Matches(pmu.name) || PmuNameMatches(pattern_, pmu.name);
    const size_t before = events_.size();
    for (const Alias& alias : pmu.aliases) {
      if (!whole && !Matches(alias.name)) continue;
      events_.push_back({absl::StrCat(pmu.name, "/", alias.name, "/"), "pmu",
                         absl::StrCat(alias.terms, alias.unit.empty() ? "" : " in " + alias.unit)});
    }
    if (whole || events_.size() > before) pmus_.push_back(&pmu);
  }

  const std::string& pattern_;
  std::vector<const Pmu*> pmus_;
  std::vector<ListedEvent> events_;
};

}  // namespace

absl::StatusOr<int> RunList(const ListArguments& arguments) {
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.machine));
  const Listing listing(host.machine, arguments.pattern);
  if (listing.empty())
    return Failure("no PMU, event or metric matches '", arguments.pattern,
                   "'; try a shorter pattern", host.machine.HintAtMissingTable());
  RETURN_IF_ERROR(WriteStdout(arguments.json ? listing.AsJson() : listing.AsText()));
  return 0;
}

}  // namespace pmuagent
