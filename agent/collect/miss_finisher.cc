#include "agent/collect/miss_finisher.h"

#include <bit>

#include <absl/strings/match.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/unwind/python_layouts.h"

namespace pmuagent {
namespace {

constexpr size_t kPreloadedChunks = 32;  // Of each file: 2 MiB of code.
constexpr int kMaxAncestors = 8;

}  // namespace

MissFinisher::MissFinisher(const ProcFs& proc, ProcessTable& processes, SideBand& side_band,
                           Sampler& sampler)
    : proc_(proc),
      processes_(processes),
      side_band_(side_band),
      sampler_(sampler),
      rules_(sampler.rule_arena(),
             [&sampler](uint64_t key, const pa_chunk* chunk) { sampler.PublishChunk(key, chunk); }),
      binaries_(proc, processes, [this](const Binary& binary) { Announce(binary); }) {}

void MissFinisher::Publish(const pa_file_key& key, const KnownFile& file) {
  retirement_.Revive(file.published.id);
  by_key_[std::bit_cast<FileKey>(key)] = file;
  sampler_.PublishFile(key, file.published);
}

void MissFinisher::Retire(const std::set<uint32_t>& used) {
  Retirement::Verdict verdict = retirement_.Judge(binaries_.Ids(), used, MonotonicNs());
  const std::set<uint32_t> withdrawn(verdict.withdrawn.begin(), verdict.withdrawn.end());
  for (auto& [key, file] : by_key_) file.is_withdrawn |= withdrawn.contains(file.published.id);
  std::erase_if(by_key_, [&](const auto& entry) {
    const pa_file& file = entry.second.published;
    const bool is_dropped =
        file.id == 0 || std::binary_search(verdict.dropped.begin(), verdict.dropped.end(), file.id);
    if (is_dropped || withdrawn.contains(file.id))
      sampler_.WithdrawFile(std::bit_cast<pa_file_key>(entry.first));
    if (is_dropped) python_layouts_.erase(file.python_layout);
    return is_dropped;
  });
  for (const uint32_t id : verdict.dropped) rules_.Forget(id);
  binaries_.Drop(verdict.dropped);
}

void MissFinisher::Announce(const Binary& binary) {
  const std::optional<pa_file_key> key = sampler_.KeyOf(binary.elf()->fd());
  if (!key) return;
  // Each overlay mount shows one file as another, and the first of them serves for all.
  const auto known = by_key_.find(std::bit_cast<FileKey>(*key));
  if (known != by_key_.end() && known->second.published.has_rules != 0) return;
  Publish(*key,
          {&binary, {.id = binary.id(), .has_rules = 1, .python_layout = AnnouncePython(binary)}});
}

uint16_t MissFinisher::AnnouncePython(const Binary& binary) {
  const auto layout = FindPythonLayout(binary);
  if (!layout) return 0;
  uint16_t index = 1;
  while (python_layouts_.contains(index)) ++index;
  if (index == PA_MAX_PYTHON_BINARIES) return 0;
  if (!layout->ok()) {
    if (warnings_.empty()) warnings_.push_back(Printable(layout->status().message()));
    return 0;
  }
  python_layouts_.insert(index);
  sampler_.PublishPythonLayout(index, **layout);
  return index;
}

void MissFinisher::PreloadCommonLibraries() {
  rules_.Preload(*binaries_.Find(PA_FILE_VDSO), kPreloadedChunks);
  for (const MappedRange& range : ParseExecutableRanges(ReadFile("/proc/self/maps").value_or(""))) {
    const StringView name = BaseName(range.path);
    if (absl::StartsWith(name, "libc.so") || absl::StartsWith(name, "ld-")) Preload(range.path);
  }
}

void MissFinisher::Preload(const std::string& path) {
  if (const Binary* binary = binaries_.OpenOwn(path)) rules_.Preload(*binary, kPreloadedChunks);
}

// A child of fork that has gone had the older mappings of its parent.
void MissFinisher::ReadOlderMappings(Process& process) {
  process.has_older_mappings = false;
  const Process* source = &process;
  for (int generation = 0; generation < kMaxAncestors; ++generation) {
    const std::vector<MappedRange> ranges = processes_.ReadMappings(*source);
    side_band_.CatchUp();
    if (!ranges.empty() && !source->superseded) return process.space.FillGaps(ranges);
    if (!source->began_with_fork) return;
    source = &processes_.Find(source->parent, source->began_ns);
  }
}

MappedFile* MissFinisher::FindMapping(Process& process, uint64_t address, uint64_t time_ns) {
  if (process.has_older_mappings) ReadOlderMappings(process);
  return process.space.Find(address, time_ns);
}

FrameRule MissFinisher::RuleIn(const Binary* binary, uint64_t offset, uint64_t address) {
  if (binary == nullptr) return {PA_FRAME_ANONYMOUS | address};
  return {pa_file_frame(binary->id(), offset),
          binary->elf() != nullptr ? rules_.RuleAt(*binary, offset) : pa_rule{}};
}

std::optional<FrameRule> MissFinisher::FindRule(Process& process, uint64_t address,
                                                uint64_t time_ns) {
  MappedFile* mapped = FindMapping(process, address, time_ns);
  if (mapped == nullptr) return std::nullopt;
  return RuleIn(binaries_.Resolve(process, *mapped), mapped->OffsetOf(address), address);
}

std::optional<FrameRule> MissFinisher::FindRuleByKey(const pa_sample& sample, uint64_t address) {
  const auto known = by_key_.find(std::bit_cast<FileKey>(sample.missed_file));
  if (known == by_key_.end()) return std::nullopt;
  const KnownFile& file = known->second;
  if (file.is_withdrawn) Publish(sample.missed_file, {file.binary, file.published});
  return RuleIn(file.binary, sample.missed_offset, address);
}

// For this one frame the kernel has said which file it is, and that outranks our records.
std::optional<FrameRule> MissFinisher::FindMissedRule(Process& process, const pa_sample& sample,
                                                      uint64_t address) {
  if (sample.missed_file.inode == 0) return FindRule(process, address, sample.time_ns);
  if (auto found = FindRuleByKey(sample, address)) return found;

  // Opening the file announces it. If that gives another key, then our records are stale (mremap
  // leaves none) or the file has changed, and /proc gets a try.
  MappedFile* mapped = FindMapping(process, address, sample.time_ns);
  if (mapped != nullptr) binaries_.Resolve(process, *mapped);
  if (auto found = FindRuleByKey(sample, address)) return found;
  for (const MappedRange& range : processes_.ReadMappings(process)) {
    MappedFile current{range};
    if (address < range.start || address >= range.end ||
        current.OffsetOf(address) != sample.missed_offset ||
        static_cast<uint32_t>(range.inode) != static_cast<uint32_t>(sample.missed_file.inode)) {
      continue;
    }
    const Binary* binary = binaries_.Resolve(process, current);
    if (binary != nullptr && binary->elf() != nullptr) Announce(*binary);
    if (auto found = FindRuleByKey(sample, address)) return found;
    if (binary != nullptr && binary->elf() != nullptr) return std::nullopt;
    // It is there and cannot be read, or is a JIT's memory. BPF need not ask again.
    if (proc_.LiveFolder(process.pid)) {
      Publish(sample.missed_file, {binary, {.id = binary != nullptr ? binary->id() : 0}});
    }
    return RuleIn(binary, sample.missed_offset, address);
  }
  // The process has gone, and so has the file if we could not open it. Its path is still known.
  if (mapped == nullptr || mapped->binary != 0 ||
      mapped->OffsetOf(address) != sample.missed_offset) {
    return std::nullopt;
  }
  return FindRule(process, address, sample.time_ns);
}

FinishedStack MissFinisher::Finish(const pa_sample& sample, const StackCopy& copy) {
  side_band_.CatchUp();
  Process& process = processes_.Find(sample.task.pid, sample.time_ns);
  FinishedStack stack{{sample.frames, sample.frames + sample.stack.frame_count}};
  if (sample.registers.pc == 0) return {std::move(stack.frames), sample.kernel_stack_cut == 0};
  bool first = true;
  const RuleFinder find_rule = [&](uint64_t address) {
    return std::exchange(first, false) ? FindMissedRule(process, sample, address)
                                       : FindRule(process, address, sample.time_ns);
  };
  uint64_t precise_frame = sample.precise_frame;
  if (const uint64_t address = sample.precise_address; address != 0)
    precise_frame = find_rule(address).value_or(FrameRule{PA_FRAME_ANONYMOUS | address}).frame;
  stack.complete = UnwindCopy(sample, copy, find_rule, stack.frames);
  if (precise_frame != 0)
    stack.frames.insert(stack.frames.end(), {PA_FRAME_PRECISE_FOLLOWS, precise_frame});
  return stack;
}

}  // namespace pmuagent
