#include "agent/profile/analysis/call_paths.h"

#include <algorithm>
#include <numeric>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

using Path = std::vector<uint32_t>;
using WeightsMember = Columns CallPaths::Weights::*;

class Finder {
 public:
  Finder(const std::vector<SortKey>& keys, bool with_inlined_calls, const Steps* steps)
      : keys_(keys), with_inlined_calls_(with_inlined_calls), steps_(steps) {}

  void Add(const Profile& profile, WeightsMember side) {
    const FrameNames frames(profile, with_inlined_calls_, FunctionName);
    std::vector<Path> of_location(profile.locations.size());
    for (uint32_t index = 0; index < of_location.size(); ++index) {
      for (const std::string& name : frames.At(index))
        of_location[index].push_back(names_.Intern(name));
      if (profile.locations[index].in_kernel) in_kernel_.insert(of_location[index].front());
    }
    for (const Sample& sample : profile.samples) {
      const Stack& stack = profile.stacks[sample.stack];
      Path path = Labels(profile, sample);
      const auto labels = static_cast<uint32_t>(path.size());
      if (const uint32_t tid = profile.tasks[sample.task].tid;
          tid != 0 && side == &CallPaths::Weights::now)
        threads_[path].insert(tid);
      if (!stack.complete()) path.push_back(names_.Intern(kTruncated));
      for (const uint32_t location : stack.locations)
        path.insert(path.end(), of_location[location].begin(), of_location[location].end());
      CallPaths::Weights& weights = paths_[path];
      weights.labels = labels;
      (weights.*side).Add(sample.evsel, sample.weight);
      if (steps_ != nullptr) weights.by_step[steps_->Of(sample)].Add(sample.evsel, sample.weight);
    }
    for (const Event& event : profile.events) {
      if (event.scaled_lost != 0)
        (paths_[{names_.Intern(kLost)}].*side).Add(event.id, {event.scaled_lost, 0});
    }
  }

  CallPaths Finish() && {
    Path order(names_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](uint32_t a, uint32_t b) { return names_[a] < names_[b]; });
    CallPaths result;
    Path ranks(order.size());
    for (const uint32_t name : order) {
      ranks[name] = result.names.size();
      result.names.push_back(names_[name]);
      result.in_kernel.push_back(in_kernel_.contains(name));
    }
    const auto ranked = [&](Path path) {
      for (uint32_t& name : path) name = ranks[name];
      return path;
    };
    for (auto& [path, weights] : paths_) result.paths.emplace(ranked(path), std::move(weights));
    for (const auto& [labels, tids] : threads_) result.thread_counts[ranked(labels)] = tids.size();
    return result;
  }

 private:
  Path Labels(const Profile& profile, const Sample& sample) {
    Path labels;
    for (const SortKey& key : keys_) {
      const std::string label = SampleLabel(key, profile, sample);
      if (label.empty() || label == "-") continue;
      const bool needs_key =
          key != SortKey::kComm && key != SortKey::kCgroup && key != SortKey::kData;
      labels.push_back(
          names_.Intern(needs_key ? absl::StrCat(SortKeyName(key), " ", label) : label));
    }
    return labels;
  }

  const std::vector<SortKey>& keys_;
  const bool with_inlined_calls_;
  const Steps* steps_;
  Interner<std::string> names_;
  absl::flat_hash_set<uint32_t> in_kernel_;
  absl::flat_hash_map<Path, CallPaths::Weights> paths_;
  absl::flat_hash_map<Path, absl::flat_hash_set<uint32_t>> threads_;
};

}  // namespace

CallPaths FindCallPaths(const Profile& now, const Profile* base, const std::vector<SortKey>& keys,
                        bool with_inlined_calls, const Steps* steps) {
  Finder finder(keys, with_inlined_calls, steps);
  finder.Add(now, &CallPaths::Weights::now);
  if (base != nullptr) finder.Add(*base, &CallPaths::Weights::base);
  return std::move(finder).Finish();
}

}  // namespace pmuagent
