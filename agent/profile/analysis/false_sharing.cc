#include "agent/profile/analysis/false_sharing.h"

#include <algorithm>
#include <bit>

namespace pmuagent {
namespace {

// A thread that has only set up a structure is not fighting over it.
constexpr uint64_t kSamplesOfAWriter = 3;

bool HasWritersApart(const SharedLine& shared) {
  // With no two such threads, the sets of offsets form a chain in which each holds the one before.
  std::vector<uint64_t> sets;
  sets.reserve(shared.offsets_by_thread.size());
  for (const auto& [tid, offsets] : shared.offsets_by_thread) sets.push_back(offsets);
  std::ranges::sort(sets, {}, [](uint64_t offsets) { return std::popcount(offsets); });
  return std::ranges::adjacent_find(sets, [](uint64_t smaller, uint64_t larger) {
           return (smaller & ~larger) != 0;
         }) != sets.end();
}

}  // namespace

std::vector<SharedLine> FindFalseSharing(const Profile& profile,
                                         const std::vector<EvselId>& order_by) {
  struct Line {
    SharedLine shared;
    std::map<uint32_t, uint64_t> samples_by_thread;
  };
  std::map<std::pair<uint32_t, uint64_t>, Line> lines;
  for (const Sample& sample : profile.samples) {
    const std::optional<DataAccess>& access = profile.ContextOf(sample).data;
    if (!access || access->line == 0 || !access->may_write) continue;
    const Task& task = profile.tasks[sample.task];
    auto& [shared, samples_by_thread] = lines[{task.pid, access->line}];
    shared.names.insert(access->name);
    if (sample.cpu != kUnknownCpu) shared.cpus.insert(sample.cpu);
    shared.offsets_by_thread[task.tid] |= access->offsets;
    shared.counts.Add(sample.evsel, sample.weight);
    samples_by_thread[task.tid] += sample.weight.samples;
  }
  std::vector<SharedLine> found;
  for (auto& [key, line] : lines) {
    std::tie(line.shared.pid, line.shared.line) = key;
    for (const auto& [tid, samples] : line.samples_by_thread) {
      if (samples < kSamplesOfAWriter) line.shared.offsets_by_thread.erase(tid);
    }
    if (line.shared.cpus.size() > 1 && HasWritersApart(line.shared))
      found.push_back(std::move(line.shared));
  }
  std::ranges::stable_sort(found, std::greater(), [&](const SharedLine& shared) {
    return shared.counts.ValueOf(order_by);
  });
  return found;
}

std::vector<int> OffsetsIn(uint64_t offsets) {
  std::vector<int> numbers;
  for (; offsets != 0; offsets &= offsets - 1) numbers.push_back(std::countr_zero(offsets));
  return numbers;
}

}  // namespace pmuagent
