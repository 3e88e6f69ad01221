// What BPF unwinds with: the files that it knows, their rules, and the layouts of runtimes. The
// unwinder's thread fills these in whenever BPF has missed one.
#pragma once

#include <optional>

#include "agent/kernel/bpf_object.h"

namespace pmuagent {

class UnwindTables {
 public:
  explicit UnwindTables(const BpfObject& bpf) : bpf_(bpf) {}

  // The key under which BPF finds the file in a process's mappings.
  std::optional<pa_file_key> KeyOf(const Fd& file) const;

  // If a table is full, BPF goes on missing and the agent finishes those samples.
  void PublishFile(const pa_file_key& key, const pa_file& file) const;
  void WithdrawFile(const pa_file_key& key) const;
  void PublishLayout(uint32_t index, const pa_runtime_layout& layout) const;
  // Null withdraws it.
  void PublishChunk(uint64_t key, const pa_chunk* chunk) const;
  std::span<uint64_t> rule_arena() const { return bpf_.Array<uint64_t>("rule_arena"); }

  // The runtimes' BPF halves will send again what they have sent before.
  void ForgetAnnouncements() const;

 private:
  const BpfObject& bpf_;
};

}  // namespace pmuagent
