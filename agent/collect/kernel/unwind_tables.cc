#include "agent/collect/kernel/unwind_tables.h"

#include <bpf/bpf.h>

#include "pmuagent/code_notices.h"

namespace pmuagent {
namespace {

void UpdateOrDelete(int map, uint64_t key, const void* value) {
  if (value != nullptr) {
    bpf_map_update_elem(map, &key, value, BPF_ANY);
  } else {
    bpf_map_delete_elem(map, &key);
  }
}

}  // namespace

std::optional<UnwindTables::Identity> UnwindTables::Identify(const Fd& file) const {
  // Private, as code is mapped: overlayfs and FUSE treat shared mappings differently.
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
  if (page == MAP_FAILED) return std::nullopt;
  // The program gives up while another of our threads changes our mappings.
  int error = bpf_.Run("identify_file", reinterpret_cast<uint64_t>(page));
  for (int attempt = 0; attempt < 100 && error == -EBUSY; ++attempt) {
    usleep(100);
    error = bpf_.Run("identify_file", reinterpret_cast<uint64_t>(page));
  }
  munmap(page, 1);
  if (error != 0) return std::nullopt;
  return Identity{bpf_.state().identified_file, bpf_.state().identified_changed_ns};
}

void UnwindTables::PublishFile(const pa_file_key& key, const pa_file& file) const {
  bpf_map_update_elem(bpf_.MapFd("files"), &key, &file, BPF_ANY);
}

void UnwindTables::WithdrawFile(const pa_file_key& key) const {
  bpf_map_delete_elem(bpf_.MapFd("files"), &key);
  ++bpf_.state().files_withdrawn;
}

void UnwindTables::PublishLayout(uint32_t index, const pa_runtime_layout& layout) const {
  bpf_map_update_elem(bpf_.MapFd("runtime_layouts"), &index, &layout, BPF_ANY);
}

void UnwindTables::PublishInterpreter(const pa_task& task, uint64_t address) const {
  const uint32_t slot = pa_interpreter_slot(task.image);
  const uint64_t value = pa_slot_for_interpreter(address, task.image);
  bpf_map_update_elem(bpf_.MapFd("interpreters"), &slot, &value, BPF_ANY);
}

void UnwindTables::PublishJit(uint64_t image, const pa_runtime_layout* layout) const {
  UpdateOrDelete(bpf_.MapFd("jits"), image, layout);
}

void UnwindTables::PublishChunk(uint64_t key, const pa_chunk* chunk) const {
  UpdateOrDelete(bpf_.MapFd("chunks"), key, chunk);
}

void UnwindTables::ForgetAnnouncements() const {
  for (uint64_t& slot : bpf_.Array<uint64_t>("announcements")) slot = 0;
}

void UnwindTables::ForgetAnnouncement(uint64_t id) const {
  bpf_.Array<uint64_t>("announcements")[pa_announcement_slot(id)] = 0;
}

}  // namespace pmuagent
