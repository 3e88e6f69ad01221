#include "agent/record/jits.h"

#include "agent/record/thread_memory.h"

namespace pmuagent {
namespace {

struct LayoutJob {
  pa_runtime_layout of_binary;
  uint64_t base;
};

struct LayoutReply {
  pa_runtime_layout layout{};
  bool may_come_later = false;
  std::string warning;

  auto Members() { return std::tie(layout, may_come_later, warning); }
};

LayoutReply ReadLayoutInSandbox(ParserContext& context, const LayoutJob& job) {
  ProcessMemory memory(context.TakeFile());
  const absl::StatusOr<pa_runtime_layout> layout = ReadJitLayout(job.of_binary, job.base, memory);
  return {layout.value_or(pa_runtime_layout{}), absl::IsUnavailable(layout.status()),
          std::string(layout.status().message())};
}

}  // namespace

absl::StatusOr<pa_runtime_layout> Jits::ReadLayout(Process& process) {
  const MappedFile* binary = FindRuntimeBinary(tracker_, loader_, process, IsJit);
  if (binary == nullptr) return pa_runtime_layout{};
  const LayoutJob job{*loader_.LayoutOf(binary->file_id),
                      binary->range.start - binary->range.offset};
  ASSIGN_OR_RETURN(LayoutReply reply,
                   ParseMemory(reader_, proc_, process.pid, ReadLayoutInSandbox, job));
  if (reply.may_come_later) return absl::UnavailableError(reply.warning);
  if (!reply.warning.empty()) loader_.WarnOfRuntime(reply.warning);
  reply.layout.kind = reply.warning.empty() ? job.of_binary.kind : 0;
  return reply.layout;
}

const pa_runtime_layout* Jits::LayoutOf(Process& process, uint64_t image) {
  // A JIT runs some generated code while it starts, so a few attempts fail.
  constexpr int kMostAttempts = 256;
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
    const absl::StatusOr<pa_runtime_layout> layout = ReadLayout(process);
    if (absl::IsUnavailable(layout.status()) && ++known.attempts < kMostAttempts) return nullptr;
    known.layout = layout.value_or(pa_runtime_layout{});
    if (tables_ != nullptr) tables_->PublishJit(image, &*known.layout);
  }
  return known.layout->kind != 0 ? &*known.layout : nullptr;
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

std::optional<JitWalk> Jits::Walk(Process& process, const pa_sample& sample, const StackCopy& copy,
                                  const pa_registers& registers, uint32_t frame_count) {
  const pa_runtime_layout* jit = LayoutOf(process, sample.task.image);
  if (jit == nullptr) return std::nullopt;
  const auto walked = std::make_shared<pa_sample>();
  walked->task = sample.task;
  walked->thread_pointer = sample.thread_pointer;
  walked->registers = registers;
  walked->user_frame_count = frame_count;
  const std::optional<bool> goes_on =
      ReadThread(proc_, reader_, sample, &copy, *runtimes_.Of(jit->kind),
                 [walked, layout = *jit](const pa_thread_access* access) {
                   return pa_walk_generated_code(access, &layout, walked.get());
                 });
  if (!goes_on || walked->stack.frame_count == 0) return std::nullopt;
  return JitWalk{{walked->frames, walked->frames + walked->stack.frame_count},
                 walked->registers,
                 !*goes_on,
                 static_cast<pa_cut_reason>(walked->stack.cut)};
}

uint64_t Jits::PreciseFrame(Process& process, const pa_sample& sample, const StackCopy& copy) {
  const pa_runtime_layout* jit = LayoutOf(process, sample.task.image);
  if (jit == nullptr) return 0;
  const auto head = std::make_shared<pa_sample>();
  head->task = sample.task;
  head->registers = sample.registers;
  return ReadThread(proc_, reader_, sample, &copy, *runtimes_.Of(jit->kind),
                    [head, layout = *jit, address = sample.precise_address](auto* access) {
                      return pa_frame_in_generated_code(access, &layout, head.get(), address);
                    })
      .value_or(0);
}

}  // namespace pmuagent
