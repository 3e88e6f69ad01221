#include "agent/collect/window/raw_sums.h"

namespace pmuagent {
namespace {

constexpr size_t kBytesPerFrameOrTask = 128;
constexpr size_t kBytesPerStackOrSum = 56;

}  // namespace

RawSums::Place RawSums::PlaceOf(const pa_task& task, const RawStack& stack) {
  const bool has_room = bytes < most_bytes;
  const auto number = [&](auto& interner, auto value, size_t its_bytes) {
    const uint32_t count = interner.size();
    const uint32_t index = has_room ? interner.Intern(std::move(value)) : interner.Find(value);
    bytes += (interner.size() - count) * its_bytes;
    return index;
  };
  const std::vector<uint64_t>& words = stack.frames;
  const bool has_precise_leaf = words.size() >= 2 && words.end()[-2] == PA_FRAME_PRECISE_FOLLOWS;
  std::vector<uint32_t> indexes;
  indexes.reserve(words.size());
  for (size_t depth = words.size(); depth-- > 0;) {
    // A kernel caller's address is that of the return, which may already be the next function's.
    const bool is_return = depth > 0 && (words[depth] & PA_FRAME_KERNEL) != 0 &&
                           !(has_precise_leaf && depth + 1 == words.size());
    indexes.push_back(number(frames, words[depth] - (is_return ? 1 : 0), kBytesPerFrameOrTask));
  }
  const std::string comm(task.comm, strnlen(task.comm, sizeof(task.comm)));
  return {number(tasks, RawTask{task.pid, task.tid, comm, task.cgroup_id}, kBytesPerFrameOrTask),
          number(stacks, Stack{indexes, stack.cut}, kBytesPerStackOrSum + 2 * indexes.size())};
}

void RawSums::Add(Sample sum, const Context& context) {
  const bool has_room = bytes < most_bytes;
  const size_t count = sums.all().size() + contexts.size();
  if (has_timeline || context != Context{})
    sum.context = has_room ? contexts.Intern(context) : contexts.Find(context);
  if (!has_room && !sums.Has(sum)) {
    without_room[{sum.cpu, sum.evsel}] += sum.weight;
    return;
  }
  sums.Add(sum);
  bytes += (sums.all().size() + contexts.size() - count) * kBytesPerStackOrSum;
}

std::set<uint32_t> RawSums::Files() const {
  std::set<uint32_t> ids;
  for (const uint64_t frame : frames.all()) {
    if (pa_frame_kind_of(frame) == PA_KIND_FILE) ids.insert(pa_frame_file(frame));
  }
  for (uint32_t access = 0; access < accesses.size(); ++access) ids.insert(accesses[access].file);
  ids.erase(0);
  return ids;
}

void RawSums::Name(uint64_t name, const Place& place) {
  if (bytes < most_bytes && named.try_emplace(name, place).second) bytes += kBytesPerStackOrSum;
}

}  // namespace pmuagent
