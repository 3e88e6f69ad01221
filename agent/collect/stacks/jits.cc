#include "agent/collect/stacks/jits.h"

#include "agent/base/clock.h"
#include "agent/collect/stacks/thread_memory.h"
#include "agent/target/process/mapped_files.h"

namespace pmuagent {
namespace {

// What BPF found at that stack pointer as it took the sample, or else a frame with no name.
uint64_t FramePastMiss(const pa_sample& sample, uint64_t kind, uint64_t stack_pointer) {
  const std::span words(sample.frames + sample.stack.frame_count, sample.words_past_miss);
  for (size_t index = 0; index + 1 < words.size(); index += 2) {
    if (words[index] == stack_pointer && pa_frame_kind_of(words[index + 1]) == kind)
      return words[index + 1];
  }
  return pa_frame(kind, 0);
}

}  // namespace

absl::StatusOr<pa_runtime_layout> Jits::ReadLayout(Process& process) {
  const MappedFile* binary = FindRuntimeBinary(tracker_, loader_, process, IsJit);
  if (binary == nullptr) return pa_runtime_layout{};
  absl::StatusOr<pa_runtime_layout> layout = ReadJitLayoutOfProcess(
      reader_, proc_, process.pid, *loader_.LayoutOf(binary->file_id), binary->range);
  if (!layout.ok() && !absl::IsUnavailable(layout.status()))
    loader_.WarnOfRuntime(layout.status().message());
  return layout;
}

const pa_runtime_layout* Jits::LayoutOf(Process& process, const pa_sample& sample) {
  constexpr uint64_t kLongestStartNs = 30 * kNsPerSecond;
  const uint64_t image = sample.task.image;
  if (process.superseded) return nullptr;
  if (!known_.contains(image)) {
    if (oldest_first_.size() == PA_MAX_JIT_PROCESSES) {
      if (tables_ != nullptr) tables_->PublishJit(oldest_first_.front(), nullptr);
      known_.erase(oldest_first_.front());
      oldest_first_.pop_front();
    }
    oldest_first_.push_back(image);
  }
  Known& known = known_.try_emplace(image, Known{process.pid}).first->second;
  if (!known.layout) {
    // A JIT that was still starting at the last attempt had no frames before that.
    if (sample.time_ns < known.last_attempt_ns) return nullptr;
    known.last_attempt_ns = MonotonicNs();
    if (known.first_attempt_ns == 0) known.first_attempt_ns = known.last_attempt_ns;
    const absl::StatusOr<pa_runtime_layout> layout = ReadLayout(process);
    if (absl::IsUnavailable(layout.status()) &&
        known.last_attempt_ns - known.first_attempt_ns < kLongestStartNs)
      return nullptr;
    known.layout = layout.value_or(pa_runtime_layout{});
    if (tables_ != nullptr) tables_->PublishJit(image, &*known.layout);
  }
  return known.layout->kind != 0 ? &*known.layout : nullptr;
}

void Jits::Preload(Process& process) {
  const absl::StatusOr<pa_runtime_layout> layout = ReadLayout(process);
  if (tables_ != nullptr && layout.ok() && layout->kind != 0) {
    tables_->PublishJit(pa_preloaded_process(process.pid, proc_.InitialStackPointer(process.pid)),
                        &*layout);
  }
}

void Jits::ForgetChanged() {
  const std::set<uint32_t> pids = tracker_.TakeRuntimeLoaders();
  if (pids.empty()) return;
  for (auto& [image, known] : known_) {
    if (!pids.contains(known.pid) || !known.layout || known.layout->kind != 0) continue;
    known = {known.pid};
    if (tables_ != nullptr) tables_->PublishJit(image, nullptr);
  }
}

std::vector<pa_jit_range> Jits::RangesOf(const Process& process) const {
  std::vector<pa_jit_range> ranges;
  for (const MappedFile* mapped : process.space.All()) {
    const MappedRange& range = mapped->range;
    const pa_runtime_layout* layout = loader_.LayoutOf(mapped->file_id);
    if (layout != nullptr && layout->code_bytes != 0) {
      ranges.push_back({range.start, range.end, range.offset, true});
    } else if (IsAnonymous(range.path)) {
      ranges.push_back({range.start, range.end});
    }
  }
  ranges.emplace_back();
  return ranges;
}

std::optional<JitWalk> Jits::Walk(Process& process, const pa_sample& sample, const StackCopy& copy,
                                  uint64_t frame, const pa_registers& registers,
                                  uint32_t frame_count) {
  const pa_runtime_layout* jit = LayoutOf(process, sample);
  if (jit == nullptr || (pa_frame_kind_of(frame) == PA_KIND_FILE &&
                         (frame & PA_FRAME_OFFSET_MASK) - jit->code_offset >= jit->code_bytes))
    return std::nullopt;
  const auto walked = std::make_shared<pa_sample>();
  walked->task = sample.task;
  walked->thread_pointer = sample.thread_pointer;
  walked->registers = registers;
  walked->user_frame_count = frame_count;
  const auto stack_pointers = std::make_shared<std::array<__u64, PA_MAX_USER_FRAMES>>();
  const std::optional<bool> goes_on =
      ReadThread(proc_, reader_, sample, &copy, *runtimes_.Of(jit->kind),
                 [walked, stack_pointers, layout = *jit, ranges = RangesOf(process)](auto* access) {
                   return pa_walk_generated_code(access, &layout, ranges.data(), walked.get(),
                                                 stack_pointers->data());
                 });
  if (!goes_on || walked->stack.frame_count == 0) return std::nullopt;
  for (uint32_t index = 0; index < walked->stack.frame_count; ++index) {
    __u64& found = walked->frames[index];
    found = sample.has_looked_past_miss != 0
                ? FramePastMiss(sample, jit->kind, (*stack_pointers)[index])
                : runtimes_.Of(jit->kind)->LateFrame(found, sample.time_ns);
  }
  return JitWalk{{walked->frames, walked->frames + walked->stack.frame_count},
                 walked->registers,
                 !*goes_on,
                 static_cast<pa_cut_reason>(walked->stack.cut)};
}

uint64_t Jits::PreciseFrame(Process& process, const pa_sample& sample, const StackCopy& copy) {
  const pa_runtime_layout* jit = LayoutOf(process, sample);
  if (jit == nullptr) return 0;
  const auto head = std::make_shared<pa_sample>();
  head->task = sample.task;
  head->registers = sample.registers;
  const std::optional<uint64_t> frame =
      ReadThread(proc_, reader_, sample, &copy, *runtimes_.Of(jit->kind),
                 [head, layout = *jit, address = sample.precise_address](auto* access) {
                   return pa_frame_in_generated_code(access, &layout, head.get(), address);
                 });
  return runtimes_.Of(jit->kind)->LateFrame(frame.value_or(0), sample.time_ns);
}

}  // namespace pmuagent
