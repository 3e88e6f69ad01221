#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/cli/described_host.h"
#include "agent/codecs/json.h"
#include "agent/events/generic_descriptions.h"
#include "agent/events/generic_events.h"
#include "agent/events/vendor_events.h"
#include "agent/render/table.h"

namespace pmuagent {
namespace {

struct ListedEvent {
  std::string name;
  std::string kind;
  std::string details;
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
    // There are thousands of these, so they are only listed when asked for.
    if (pattern.empty()) return;
    if (machine.has_core_pmu()) {
      for (const std::string& name : ListVendorEvents(machine)) Offer({name, "vendor", ""});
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
    for (const ListedEvent& event : events_) table.AddRow({event.name, event.kind, event.details});
    if (!events_.empty()) absl::StrAppend(&text, text.empty() ? "" : "\n", table.Render());
    if (pattern_.empty())
      text += "\nA pattern also finds vendor events and tracepoints: pmuagent list 'sched:*'\n";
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
    }
    return Dump(json, 2) + "\n";
  }

 private:
  bool Matches(StringView name) const {
    const std::string pattern = absl::AsciiStrToLower(absl::StripAsciiWhitespace(pattern_));
    const std::string lower = absl::AsciiStrToLower(name);
    return IsGlob(pattern) ? MatchesGlob(pattern, lower) : absl::StrContains(lower, pattern);
  }

  void Offer(ListedEvent event) {
    if (Matches(event.name) || event.kind == pattern_) events_.push_back(std::move(event));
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
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read(arguments.sysfs));
  const Listing listing(host.machine, arguments.pattern);
  if (listing.empty())
    return Failure("no PMU or event matches '", arguments.pattern, "'; try a shorter pattern");
  RETURN_IF_ERROR(WriteStdout(arguments.json ? listing.AsJson() : listing.AsText()));
  return 0;
}

}  // namespace pmuagent
