#include "agent/collect/open_waits.h"

#include <fcntl.h>

#include <memory>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

// A page that cannot be read is a hole, as in a copy that BPF makes.
std::string CopyStack(const Fd& memory, pa_sample& sample) {
  std::string bytes;
  sample.readable_pages = 0;
  for (uint32_t page = 0; page < PA_COPY_PAGES; ++page) {
    const uint64_t address = sample.copy_address + page * PA_COPY_PAGE_BYTES;
    if (address >= sample.copy_end) break;
    bytes += ReadAt(memory, address, PA_COPY_PAGE_BYTES);
    if (bytes.size() == (page + 1) * PA_COPY_PAGE_BYTES) sample.readable_pages |= 1U << page;
    bytes.resize((page + 1) * PA_COPY_PAGE_BYTES);
  }
  return bytes;
}

}  // namespace

absl::Status VisitOpenWaits(Sampler& sampler, const ProcFs& proc,
                            const std::function<void(const pa_sample&, const StackCopy&)>& visit) {
  ASSIGN_OR_RETURN(const Fd threads, sampler.IterateWaitingThreads());
  const auto sample = std::make_unique<pa_sample>();
  uint32_t open_pid = 0;
  Fd memory;
  for (;;) {
    // Asked for one record, the kernel makes one, so it never has to make one twice.
    const ssize_t size = read(threads.get(), sample.get(), PA_OPEN_WAIT_BYTES);
    if (size < 0 && errno == EAGAIN) continue;
    if (size < 0) return SystemFailure("look for waiting threads", errno);
    if (size != PA_OPEN_WAIT_BYTES) return absl::OkStatus();
    if (std::exchange(open_pid, sample->task.pid) != sample->task.pid) {
      memory = Fd(open((proc.LiveFolder(open_pid).value_or("/nonexistent") + "/mem").c_str(),
                       O_RDONLY | O_CLOEXEC));
    }
    const std::string bytes = sample->registers.pc != 0 ? CopyStack(memory, *sample) : "";
    if (!sampler.StillWaits(*sample)) sample->leaf_only = 1;
    sample->cpu = kUnknownCpu;
    visit(*sample, {sample->copy_address, bytes, sample->readable_pages});
  }
}

}  // namespace pmuagent
