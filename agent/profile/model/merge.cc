#include "agent/profile/model/merge.h"

#include <algorithm>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/plan/metrics/formula.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/sampling_ways.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxWarnings = 50;
constexpr size_t kMaxDescriptionBytes = 400;

// Gives an index into one part's table the index of the same thing in the result, on first use.
class Renumbering {
 public:
  explicit Renumbering(size_t size) : indexes_(size) {}

  template <typename Intern>
  uint32_t Get(uint32_t index, const Intern& intern) {
    if (!indexes_[index]) indexes_[index] = intern();
    return *indexes_[index];
  }

 private:
  std::vector<std::optional<uint32_t>> indexes_;
};

void AddCounts(const Event& part, Event& sum) {
  if (!part.Counted()) return;
  if (!sum.Counted()) {
    sum.status = part.status;
    sum.reason.clear();
    sum.description = part.description;
    sum.excludes_guests = part.excludes_guests;
    sum.has_exact = part.has_exact;
    sum.total_is_targets = part.total_is_targets;
    sum.coverage = part.coverage;
  } else if (sum.coverage != part.coverage) {
    const auto weight = [](const Event& event) {
      return static_cast<double>(event.duration_ns) + 1;
    };
    sum.coverage =
        (sum.coverage * weight(sum) + part.coverage * weight(part)) / (weight(sum) + weight(part));
  }
  // The same name can be a different cache on another CPU.
  if (!absl::StrContains(sum.description, part.description) &&
      sum.description.size() < kMaxDescriptionBytes) {
    absl::StrAppend(&sum.description, sum.description.empty() ? "" : "; but on some hosts ",
                    part.description);
  }
  sum.excludes_guests &= part.excludes_guests;
  sum.has_stacks |= part.has_stacks;
  sum.has_books &= part.has_books;
  sum.has_exact &= part.has_exact;
  sum.total_is_targets &= part.total_is_targets;
  sum.read_by_leader |= part.read_by_leader;
  sum.duration_ns += part.duration_ns;
  sum.samples += part.samples;
  sum.throttles += part.throttles;
  sum.stopped_ns += part.stopped_ns;
  sum.in_doubt += part.in_doubt;
  sum.lost_samples += part.lost_samples;
  sum.for_metrics &= part.for_metrics;
  sum.books += part.books;
  sum.scaled_total += part.scaled_total;
  sum.scaled_lost += part.scaled_lost;
}

// It has none if its target was idle, or if a filter has left nothing of it.
bool HasCountsOfTarget(const Profile& part) {
  return !part.samples.empty() || std::ranges::any_of(part.events, [](const Event& event) {
    return event.Counted() && (!event.has_stacks || event.scaled_lost != 0);
  });
}

}  // namespace

absl::Status Merger::Add(const Profile& part) {
  for (const Event& event : part.events) {
    const auto known = events_.find(event.Identity());
    if (known != events_.end() &&
        event.scaled_total > INT64_MAX - known->second.event.scaled_total) {
      return UsageError("the total of ", event.name, " would pass 2^63; merge fewer profiles");
    }
  }
  AddDescription(part);
  const Ids ids = AddEvents(part);
  AddSamples(part, ids);
  AddMetrics(part, ids);
  if (!part.exact) return absl::OkStatus();
  exact_parts_ += part.parts;
  for (const ExactCount& count : *part.exact)
    exact_[{count.process, ids.at(count.evsel)}] += count.value;
  return absl::OkStatus();
}

void Merger::AddDescription(const Profile& part) {
  if (merged_.parts == 0) {
    merged_.target = part.target;
    merged_.sampling = part.sampling;
    merged_.preferred_event = part.preferred_event;
    merged_.step_ns = part.step_ns;
  } else if (part.step_ns != merged_.step_ns || part.start_ns == 0 || merged_.start_ns == 0) {
    merged_.step_ns = 0;
  }
  if (part.target != merged_.target) {
    const bool are_runs =
        part.target.kind == Subject::kRuns && merged_.target.kind == Subject::kRuns;
    merged_.target = are_runs ? Subject{Subject::kRuns} : Subject{.description = "several targets"};
  }
  if (part.sampling != merged_.sampling) merged_.sampling = kSampledInSeveralWays;
  merged_.parts += part.parts;
  merged_.command_status = std::max(merged_.command_status, part.command_status);
  merged_.duration_ns += part.duration_ns;
  if (part.start_ns != 0) {
    merged_.start_ns =
        merged_.start_ns == 0 ? part.start_ns : std::min(merged_.start_ns, part.start_ns);
    merged_.end_ns = std::max(merged_.end_ns, part.end_ns);
  }
  for (const auto& [name, count] : kAgentCounts) merged_.agent.*count += part.agent.*count;
  for (const Host& host : part.hosts) {
    std::string key = absl::StrJoin({host.name, host.kernel, host.cpu_model, host.cpus}, "\n");
    for (const HostPmu& pmu : host.pmus)
      absl::StrAppend(&key, "\n", pmu.capabilities.Describe(pmu.name));
    if (hosts_.insert(std::move(key)).second) merged_.hosts.push_back(host);
  }
  for (const std::string& warning : part.warnings) {
    // Those that differ only in a count must not crowd out the others.
    std::string kind = warning;
    std::erase_if(kind, absl::ascii_isdigit);
    if (warnings_.size() > kMaxWarnings || !warnings_.insert(kind).second) continue;
    merged_.warnings.push_back(warnings_.size() <= kMaxWarnings
                                   ? warning
                                   : "there are more warnings; report fewer profiles to see them");
  }
}

Merger::Ids Merger::AddEvents(const Profile& part) {
  Ids ids;
  std::map<uint32_t, uint32_t> origins;
  std::map<uint32_t, EvselId> first_of_group;
  absl::flat_hash_map<EvselId, uint32_t> counted_in;
  absl::flat_hash_map<EvselId, uint32_t> groups;  // Of the events that have stacks in this part.
  for (const Event& event : part.events) {
    const auto [entry, added] = events_.try_emplace(event.Identity(), MergedEvent{event});
    Event& sum = entry->second.event;
    if (added) {
      if (used_ids_.contains(sum.id)) sum.id = *used_ids_.rbegin() + 1;
      used_ids_.insert(sum.id);
      sum.origin = origins.try_emplace(event.origin, sum.id).first->second;
    } else {
      origins.try_emplace(event.origin, sum.origin);
      AddCounts(event, sum);
    }
    ids[event.id] = sum.id;
    const EvselId first = first_of_group.try_emplace(event.group, sum.id).first->second;
    entry->second.first_groups.insert(first);
    if (event.IsColumn()) groups[sum.id] = event.group;
    if (event.Counted() || event.HasNoCpus()) counted_in[sum.id] = event.counted_in;
  }
  // An event's history numbers the sequence of groups that it has been in, over the parts so far.
  // History 0 is that of events which have had no stacks yet.
  Interner<std::pair<uint32_t, int64_t>> group_histories;
  group_histories.Intern({0, -1});
  Interner<std::pair<uint32_t, int64_t>> counting_histories;
  counting_histories.Intern({0, -1});
  const bool has_counts = HasCountsOfTarget(part);
  for (auto& [identity, merged] : events_) {
    const auto group = groups.find(merged.event.id);
    merged.group_history = group_histories.Intern(
        {merged.group_history, group == groups.end() ? -1 : int64_t{group->second}});
    if (!has_counts) continue;
    const auto counted = counted_in.find(merged.event.id);
    merged.counting_history = counting_histories.Intern(
        {merged.counting_history, counted == counted_in.end() ? -1 : int64_t{counted->second}});
  }
  return ids;
}

void Merger::AddSamples(const Profile& part, const Ids& ids) {
  Renumbering modules(part.modules.size());
  Renumbering locations(part.locations.size());
  Renumbering stacks(part.stacks.size());
  Renumbering contexts(part.contexts.size());
  Renumbering tasks(part.tasks.size());
  Location location;  // Most are known already, and copying into the same one seldom allocates.
  const auto intern_location = [&](uint32_t index) {
    return locations.Get(index, [&] {
      location = part.locations[index];
      location.module = modules.Get(location.module,
                                    [&] { return modules_.Intern(part.modules[location.module]); });
      return locations_.Intern(location);
    });
  };
  std::vector<uint32_t> renumbered;
  const auto intern_stack = [&](uint32_t stack) {
    return stacks.Get(stack, [&] {
      renumbered.clear();
      for (const uint32_t index : part.stacks[stack].locations)
        renumbered.push_back(intern_location(index));
      return stacks_.Intern({renumbered, part.stacks[stack].cut});
    });
  };
  const auto intern_context = [&](uint32_t index) {
    return contexts.Get(index, [&] {
      SampleContext context = part.contexts[index];
      if (context.waker) context.waker->stack = intern_stack(context.waker->stack);
      return contexts_.Intern(std::move(context));
    });
  };
  for (const Sample& sample : part.samples) {
    const uint32_t stack = intern_stack(sample.stack);
    const uint32_t task =
        tasks.Get(sample.task, [&] { return tasks_.Intern(part.tasks[sample.task]); });
    const uint32_t context =
        sample.context == kNoContext ? kNoContext : intern_context(sample.context);
    samples_.Add({task, stack, sample.cpu, ids.at(sample.evsel), sample.weight, context});
  }
}

void Merger::AddMetrics(const Profile& part, const Ids& ids) {
  for (Metric metric : part.metrics) {
    metric.expression = metric.expression.Renumbered([&](EvselId id) { return ids.at(id); });
    const auto known = std::ranges::find(merged_.metrics, metric.name, &Metric::name);
    if (known == merged_.metrics.end()) {
      if (merged_.metrics.size() < kMaxMetrics) merged_.metrics.push_back(std::move(metric));
    } else if (StoredFormula(known->expression) != StoredFormula(metric.expression)) {
      known->reason =
          "its formula is not the same in every profile; report those of one kind of CPU";
    }
  }
}

// Ratios are taken within a group. If one host counted {cycles,instructions} and another only
// cycles, the sums' quotient would be no IPC, so the two no longer share a group.
void Merger::NumberGroups() {
  std::vector<MergedEvent*> by_id;
  by_id.reserve(events_.size());
  for (auto& [identity, merged] : events_) by_id.push_back(&merged);
  std::sort(by_id.begin(), by_id.end(),
            [](const MergedEvent* a, const MergedEvent* b) { return a->event.id < b->event.id; });
  std::map<uint32_t, uint32_t> group_of_history;
  std::map<EvselId, const Event*> numbered;
  std::set<uint32_t> taken;
  std::vector<std::string> parted;
  for (MergedEvent* merged : by_id) {
    Event& event = merged->event;
    if (!event.IsColumn()) continue;
    const uint32_t free = taken.contains(event.group) ? *taken.rbegin() + 1 : event.group;
    event.group = group_of_history.try_emplace(merged->group_history, free).first->second;
    taken.insert(event.group);
    numbered[event.id] = &event;
    if (std::any_of(merged->first_groups.begin(), merged->first_groups.end(), [&](EvselId first) {
          return numbered.contains(first) && numbered[first]->group != event.group;
        })) {
      parted.push_back(event.name);
    }
  }
  if (!parted.empty()) {
    merged_.warnings.push_back(
        absl::StrCat(absl::StrJoin(parted, ", "),
                     ": not in the same group as its leader in every profile, so no ratio to it is "
                     "shown; for those, report only profiles with the same groups"));
  }
  std::set<std::string> names;
  Interner<uint32_t> countings;
  for (MergedEvent* merged : by_id) {
    Event& event = merged_.events.emplace_back(std::move(merged->event));
    event.counted_in = event.Counted() ? countings.Intern(merged->counting_history) : 0;
    const std::string name = event.name;
    for (int copy = 2; !names.insert(event.name).second; ++copy)
      event.name = absl::StrCat(name, "#", copy);
  }
}

Profile Merger::Finish() && {
  NumberGroups();
  merged_.modules = std::move(modules_).TakeAll();
  merged_.locations = std::move(locations_).TakeAll();
  TellNamesakesApart(merged_.locations, false);
  merged_.stacks = std::move(stacks_).TakeAll();
  merged_.tasks = std::move(tasks_).TakeAll();
  merged_.contexts = std::move(contexts_).TakeAll();
  merged_.samples = std::move(samples_).TakeAll();
  if (exact_parts_ == merged_.parts) {
    merged_.exact.emplace();
    for (const auto& [key, value] : exact_)
      merged_.exact->push_back({key.first, key.second, value});
  } else if (exact_parts_ != 0) {
    merged_.warnings.emplace_back("only some of the profiles have exact totals, so none are shown");
  }
  return std::move(merged_);
}

}  // namespace pmuagent
