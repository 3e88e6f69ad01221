#include "agent/collect/tracing/open_waits.h"

#include <memory>

#include <bpf/bpf.h>

#include "agent/profile/model/profile.h"
#include "agent/target/process/process_memory.h"

namespace pmuagent {
namespace {

struct CopiedStack {
  std::string bytes;
  uint32_t readable_pages = 0;
};

// A page that cannot be read is a hole, as in a copy that BPF makes.
CopiedStack CopyStack(const ProcFs& proc, uint32_t pid, uint64_t start, uint64_t end) {
  ProcessMemory memory(proc, pid);
  CopiedStack copy;
  for (uint32_t page = 0; page < PA_COPY_PAGES; ++page) {
    const uint64_t address = start + page * PA_COPY_PAGE_BYTES;
    if (address >= end) break;
    copy.bytes += memory.Read(address, PA_COPY_PAGE_BYTES);
    if (copy.bytes.size() == (page + 1) * PA_COPY_PAGE_BYTES) copy.readable_pages |= 1U << page;
    copy.bytes.resize((page + 1) * PA_COPY_PAGE_BYTES);
  }
  return copy;
}

// The iterator starts each wait anew as it reports it.
absl::Status ForEachOpenWait(const BpfObject& bpf, const std::function<void(pa_sample&)>& visit) {
  if (bpf.settings().follows_waits == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Fd threads, bpf.IterateOverTasks("visit_waiting_thread"));
  const auto sample = std::make_unique<pa_sample>();
  for (;;) {
    // Read one record at a time. If a record overflowed the iterator's buffer, the kernel would run
    // the program again for that thread, whose wait has already been restarted.
    const ssize_t size = read(threads.get(), sample.get(), PA_OPEN_WAIT_BYTES);
    if (size < 0 && errno == EAGAIN) continue;
    if (size < 0) return SystemFailure("look for waiting threads", errno);
    if (size != PA_OPEN_WAIT_BYTES) return absl::OkStatus();
    visit(*sample);
  }
}

bool StillWaits(const BpfObject& bpf, const pa_sample& open_wait) {
  pa_wait wait{};
  bpf_map_lookup_elem(bpf.MapFd("waits"), &open_wait.wait_key, &wait);
  return wait.since_ns == open_wait.time_ns;
}

}  // namespace

absl::Status BeginOpenWaits(const BpfObject& bpf) {
  return ForEachOpenWait(bpf, [](pa_sample&) {});
}

absl::Status VisitOpenWaits(const BpfObject& bpf, const ProcFs& proc, TargetReader& reader,
                            const std::function<void(pa_sample&)>& add_interpreted_frames,
                            const std::function<void(const pa_sample&, const StackCopy&)>& visit) {
  return ForEachOpenWait(bpf, [&](pa_sample& sample) {
    CopiedStack copy;
    if (sample.registers.pc != 0) {
      const auto copy_stack = [proc, pid = sample.task.pid, start = sample.copy_address,
                               end = sample.copy_end] { return CopyStack(proc, pid, start, end); };
      copy = reader.Open({Blocker::kProcess, sample.task.pid}, copy_stack).value_or(CopiedStack{});
      add_interpreted_frames(sample);
    }
    if (!StillWaits(bpf, sample)) {
      sample.interpreted = {};
      sample.leaf_only = 1;
      sample.why_no_copy = PA_CUT_THREAD_WOKE;
    }
    sample.cpu = kUnknownCpu;
    visit(sample, {sample.copy_address, copy.bytes, copy.readable_pages});
  });
}

}  // namespace pmuagent
