#include "agent/record/stack_finisher.h"

namespace pmuagent {

FrameRule StackFinisher::RuleIn(const FileTable::Found& found, uint64_t offset, uint64_t address) {
  FrameRule rule = loader_.RuleIn(found.file, offset, address);
  rule.is_stalled |= found.is_stalled;
  return rule;
}

FrameRule StackFinisher::FindRule(Process& process, uint64_t address, uint64_t time_ns) {
  MappedFile* mapped = tracker_.FindMapping(process, address, time_ns);
  if (mapped == nullptr) return {};
  return RuleIn(loader_.files().Resolve(process, *mapped), mapped->OffsetOf(address), address);
}

// For this one frame the kernel has said which file it is, and that outranks our records.
FrameRule StackFinisher::FindMissedRule(Process& process, const pa_sample& sample,
                                        uint64_t address) {
  if (sample.missed_file.inode == 0) return FindRule(process, address, sample.time_ns);
  const uint64_t offset = sample.missed_offset;
  const auto by_key = [&] { return loader_.RuleByKey(sample.missed_file, offset, address); };
  if (const auto rule = by_key()) return *rule;

  // Opening the file tells BPF its key. If that is another key, then our records are stale (mremap
  // leaves none) or the file has changed, and /proc gets a try.
  MappedFile* mapped = tracker_.FindMapping(process, address, sample.time_ns);
  const bool is_as_recorded = mapped != nullptr && mapped->OffsetOf(address) == offset;
  if (mapped != nullptr) {
    const FileTable::Found found = loader_.files().Resolve(process, *mapped);
    if (found.is_stalled && is_as_recorded) return RuleIn(found, offset, address);
  }
  if (const auto rule = by_key()) return *rule;
  for (const MappedRange& range : tracker_.CurrentMappings(process)) {
    MappedFile current{range};
    if (address < range.start || address >= range.end || current.OffsetOf(address) != offset ||
        static_cast<uint32_t>(range.inode) != static_cast<uint32_t>(sample.missed_file.inode))
      continue;
    const FileTable::Found found = loader_.files().Resolve(process, current);
    if (found.file != nullptr && found.file->file) {
      loader_.PublishAgain(*found.file);
      return by_key().value_or(FrameRule{});
    }
    // It is there and cannot be read, or is a JIT's memory. BPF need not ask again.
    if (!found.is_stalled && proc_.LiveFolder(process.pid))
      loader_.PublishWithoutRules(sample.missed_file, found.file);
    return RuleIn(found, offset, address);
  }
  // The process has gone, and so has the file if we could not open it. Its path is still known.
  if (!is_as_recorded || mapped->file_id != 0) return {};
  return FindRule(process, address, sample.time_ns);
}

RawSums::RawStack StackFinisher::Finish(const pa_sample& sample, const StackCopy& copy) {
  tracker_.CatchUp();
  Process& process = tracker_.processes().Find(sample.task.pid, sample.time_ns);
  std::vector<uint64_t> frames(sample.frames, sample.frames + sample.stack.frame_count);
  const auto known_cut = static_cast<pa_cut_reason>(sample.stack.cut);
  if (sample.registers.pc == 0) return {std::move(frames), known_cut};
  bool is_first = true;
  const RuleFinder find_rule = [&](uint64_t address) {
    return std::exchange(is_first, false) ? FindMissedRule(process, sample, address)
                                          : FindRule(process, address, sample.time_ns);
  };
  uint64_t precise_frame = sample.precise_frame;
  if (sample.precise_address != 0) {
    precise_frame = find_rule(sample.precise_address).frame;
    if (precise_frame == 0) precise_frame = pa_frame(PA_KIND_ANONYMOUS, sample.precise_address);
  }
  const pa_cut_reason cut = UnwindCopy(sample, copy, find_rule, frames);
  if (precise_frame != 0) frames.insert(frames.end(), {PA_FRAME_PRECISE_FOLLOWS, precise_frame});
  return {std::move(frames), known_cut != PA_WHOLE ? known_cut : cut};
}

}  // namespace pmuagent
