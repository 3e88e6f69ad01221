#include "agent/collect/stacks/runtime_binaries.h"

#include "agent/base/text.h"
#include "agent/target/runtimes/runtime_set.h"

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

// Opening every file of every process would cost too much. So it opens the first, which is usually
// the executable, and those that are named like a runtime.
const MappedFile* FindRuntimeBinary(ProcessTracker& tracker, RuleLoader& loader, Process& process,
                                    bool (*is_wanted)(uint64_t kind)) {
  tracker.LearnOlderMappings(process);
  const std::vector<MappedFile*> mappings = process.space.All();
  const MappedFile* found = nullptr;
  const auto size = [](const MappedFile* mapped) {
    return mapped->range.end - mapped->range.start;
  };
  for (MappedFile* mapped : mappings) {
    if (mapped == mappings.front() || IsNamedLikeARuntime(BaseName(mapped->range.path)))
      loader.files().Resolve(process, *mapped);
    const pa_runtime_layout* layout = loader.LayoutOf(mapped->file_id);
    if (layout != nullptr && is_wanted(layout->kind) &&
        (found == nullptr || size(mapped) > size(found)))
      found = mapped;
  }
  return found;
}

absl::StatusOr<pa_runtime_layout> ReadJitLayoutOfProcess(TargetReader& reader, const ProcFs& proc,
                                                         uint32_t pid,
                                                         const pa_runtime_layout& of_binary,
                                                         const MappedRange& binary) {
  const LayoutJob job{of_binary, binary.start - binary.offset};
  ASSIGN_OR_RETURN(LayoutReply reply, ParseMemory(reader, OpenMemory(reader, proc, pid), pid,
                                                  ReadLayoutInSandbox, job));
  if (reply.may_come_later) return absl::UnavailableError(reply.warning);
  if (!reply.warning.empty()) return Failure(reply.warning);
  reply.layout.kind = of_binary.kind;
  return reply.layout;
}

}  // namespace pmuagent
