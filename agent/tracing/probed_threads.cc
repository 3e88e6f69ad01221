#include "agent/tracing/probed_threads.h"

#include <bpf/bpf.h>

namespace pmuagent {

int ThreadToProbe(const ProcFs& proc, uint32_t pid) {
  const std::optional<std::string> folder = proc.LiveFolder(pid);
  return folder ? std::stoi(folder->substr(folder->rfind('/') + 1)) : static_cast<int>(pid);
}

absl::Status WatchProbedThread(const BpfObject& bpf, int thread) {
  const uint32_t is_outlived = 0;
  const int error =
      bpf_map_update_elem(bpf.MapFd("probed_threads"), &thread, &is_outlived, BPF_NOEXIST);
  if (error == 0 || error == -EEXIST) return absl::OkStatus();
  return BpfFailure("watch a probed thread", -error);
}

bool TakeWhetherOutlived(const BpfObject& bpf, int thread) {
  const int map = bpf.MapFd("probed_threads");
  uint32_t is_outlived = 0;
  bpf_map_lookup_elem(map, &thread, &is_outlived);
  return is_outlived != 0 && bpf_map_delete_elem(map, &thread) == 0;
}

}  // namespace pmuagent
