#include "agent/record/runtime_binaries.h"

#include "agent/base/text.h"
#include "agent/runtimes/runtime_set.h"

namespace pmuagent {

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

}  // namespace pmuagent
