// What BPF unwinds with: the files that it knows, their rules, and the layouts of runtimes. The
// unwinder's thread fills these in whenever BPF has missed one.
#pragma once

#include <optional>

#include "agent/collect/kernel/bpf_object.h"

namespace pmuagent {

class UnwindTables {
 public:
  explicit UnwindTables(const BpfObject& bpf) : bpf_(bpf) {}

  // How BPF sees the file in a process's mappings.
  struct Identity {
    pa_file_key key;
    uint64_t changed_ns;
  };
  std::optional<Identity> Identify(const Fd& file) const;

  // If a table is full, BPF goes on missing and the agent finishes those samples.
  void PublishFile(const pa_file_key& key, const pa_file& file) const;
  void WithdrawFile(const pa_file_key& key) const;
  void PublishLayout(uint32_t index, const pa_runtime_layout& layout) const;
  // `address` is that of any code in the process's interpreter.
  void PublishInterpreter(const pa_task& task, uint64_t address) const;
  // In these two, null withdraws it.
  void PublishJit(uint64_t image, const pa_runtime_layout* layout) const;
  void PublishChunk(uint64_t key, const pa_chunk* chunk) const;
  std::span<uint64_t> rule_arena() const { return bpf_.Array<uint64_t>("rule_arena"); }

  // The runtimes' BPF halves will send again what they have sent before.
  void ForgetAnnouncements() const;
  void ForgetAnnouncement(uint64_t id) const;

 private:
  const BpfObject& bpf_;
};

}  // namespace pmuagent
