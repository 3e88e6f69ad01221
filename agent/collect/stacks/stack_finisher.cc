#include "agent/collect/stacks/stack_finisher.h"

#include "agent/target/process/copied_code.h"
#include "agent/target/process/process_memory.h"

namespace pmuagent {

FrameRule StackFinisher::RuleIn(const FileTable::Found& found, uint64_t offset, uint64_t address) {
  FrameRule rule = loader_.RuleIn(found.file, offset, address);
  rule.is_stalled |= found.is_stalled;
  return rule;
}

MappedFile* StackFinisher::FindMapping(Process& process, uint64_t address, uint64_t time_ns) {
  MappedFile* mapped = tracker_.FindMapping(process, address, time_ns);
  if (mapped != nullptr) RecognizeCopiedCode(proc_, reader_, loader_.files(), process, *mapped);
  return mapped;
}

FrameRule StackFinisher::FindRule(Process& process, uint64_t address, uint64_t time_ns) {
  MappedFile* mapped = FindMapping(process, address, time_ns);
  if (mapped == nullptr) return {};
  return RuleIn(loader_.files().Resolve(process, *mapped), mapped->OffsetOf(address), address);
}

// mremap leaves no record, so the records may still show the file where its copy now is.
FrameRule StackFinisher::FindRuleInCopiedCode(Process& process, const pa_sample& sample,
                                              uint64_t address) {
  MappedFile* mapped = FindMapping(process, address, sample.time_ns);
  const FileTable::Found found =
      mapped != nullptr ? loader_.files().Resolve(process, *mapped) : FileTable::Found{};
  const uint64_t offset = mapped != nullptr ? mapped->OffsetOf(address) : 0;
  if (!found.is_stalled)
    loader_.PublishCopiedCode(sample.missed_file, found.file, offset - address);
  return RuleIn(found, offset, address);
}

// For this one frame the kernel has said which file it is, and that outranks our records.
FrameRule StackFinisher::FindMissedRule(Process& process, const pa_sample& sample,
                                        uint64_t address) {
  if (sample.missed_file.device == PA_DEVICE_OF_COPIED_CODE)
    return FindRuleInCopiedCode(process, sample, address);
  if (sample.missed_file.inode == 0) return FindRule(process, address, sample.time_ns);
  const uint64_t offset = sample.missed_offset;
  const auto by_key = [&] { return loader_.RuleByKey(sample, address); };
  if (const auto rule = by_key()) return *rule;

  // Opening the file tells BPF its key. If that is another key, then our records are stale (mremap
  // leaves none) or the file has changed, and /proc gets a try.
  MappedFile* mapped = tracker_.FindMapping(process, address, sample.time_ns);
  const bool is_as_recorded = mapped != nullptr && mapped->OffsetOf(address) == offset;
  if (mapped != nullptr) {
    const FileTable::Found found = loader_.files().Resolve(process, *mapped);
    const bool found_no_room = found.file != nullptr && found.file->found_no_room;
    if (found_no_room && is_as_recorded)
      loader_.PublishWithoutRules(sample.missed_file, found.file);
    if ((found.is_stalled || found_no_room) && is_as_recorded)
      return RuleIn(found, offset, address);
  }
  if (const auto rule = by_key()) return *rule;
  for (const MappedRange& range : tracker_.CurrentMappings(process)) {
    MappedFile current{range};
    if (!range.is_code || address < range.start || address >= range.end ||
        current.OffsetOf(address) != offset ||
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

// The frames of one stack mostly share a page of code, so the memory is kept between them.
CodeReader StackFinisher::CodeReaderOf(const Process& process) {
  if (process.superseded) return nullptr;
  const auto memory = std::make_shared<std::optional<ProcessMemory>>();
  return [this, memory, pid = process.pid](uint64_t address) {
    const auto read = [proc = proc_, memory, pid, address] {
      if (!*memory) memory->emplace(proc, pid);
      return (*memory)->At(address);
    };
    return reader_.Open({Blocker::kProcess, pid}, read).value_or(0);
  };
}

RawSums::RawStack StackFinisher::Finish(const pa_sample& sample, const StackCopy& copy) {
  tracker_.CatchUp();
  Process& process = tracker_.processes().Find(sample.task.pid, sample.time_ns);
  std::vector<uint64_t> frames(sample.frames, sample.frames + sample.stack.frame_count);
  const auto known_cut = static_cast<pa_cut_reason>(sample.stack.cut);
  bool is_first = true;
  const RuleFinder find_rule = [&](uint64_t address) {
    FrameRule found = std::exchange(is_first, false) ? FindMissedRule(process, sample, address)
                                                     : FindRule(process, address, sample.time_ns);
    if (pa_frame_kind_of(found.frame) == PA_KIND_ANONYMOUS) {
      const MappedFile* mapped = tracker_.FindMapping(process, address, sample.time_ns);
      found.is_in_shared_memory = mapped != nullptr && mapped->range.inode != 0;
    }
    return found;
  };
  uint64_t precise_frame = sample.precise_frame;
  if (sample.precise_address != 0) {
    precise_frame = find_rule(sample.precise_address).frame;
    if (precise_frame == 0) precise_frame = pa_frame(PA_KIND_ANONYMOUS, sample.precise_address);
    if (pa_frame_kind_of(precise_frame) == PA_KIND_ANONYMOUS) {
      if (const uint64_t in_jit = jits_.PreciseFrame(process, sample, copy)) precise_frame = in_jit;
    }
  }
  const JitWalker walk_jit = [&](uint64_t frame, const pa_registers& registers,
                                 uint32_t frame_count) {
    return jits_.Walk(process, sample, copy, frame, registers, frame_count);
  };
  const pa_cut_reason cut =
      sample.registers.pc == 0
          ? PA_WHOLE
          : UnwindCopy(sample, copy, find_rule, frames,
                       sample.interpreted.run_count != 0 ? CodeReaderOf(process) : nullptr,
                       sample.leaf_only == 0 ? walk_jit : nullptr);
  if (precise_frame != 0) frames.insert(frames.end(), {PA_FRAME_PRECISE_FOLLOWS, precise_frame});
  return {std::move(frames), known_cut != PA_WHOLE ? known_cut : cut};
}

}  // namespace pmuagent
