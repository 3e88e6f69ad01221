#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/collect/retirement.h"
#include "agent/collect/sampler.h"
#include "agent/collect/side_band.h"
#include "agent/process/binary_table.h"
#include "agent/unwind/rule_store.h"

namespace pmuagent {

struct FinishedStack {
  std::vector<uint64_t> frames;  // Leaf first.
  bool complete = false;
};

// Finishes the samples that BPF could not, and gives BPF the files and rules that they lacked.
class MissFinisher {
 public:
  MissFinisher(const ProcFs& proc, ProcessTable& processes, SideBand& side_band, Sampler& sampler);

  FinishedStack Finish(const pa_sample& sample, const StackCopy& copy);

  // These load rules ahead of the first sample.
  void PreloadCommonLibraries();
  void Preload(const std::string& path);

  // Between windows: lets go of binaries that are no longer used.
  void Retire(const std::set<uint32_t>& used);

  const std::vector<std::string>& warnings() const { return warnings_; }
  const BinaryTable& binaries() const { return binaries_; }
  uint64_t chunks_loaded() const { return rules_.chunks_loaded(); }

 private:
  using FileKey = std::array<uint64_t, 4>;

  struct KnownFile {
    const Binary* binary = nullptr;  // Null for a JIT's memory.
    pa_file published{};
    bool is_withdrawn = false;
  };

  void Publish(const pa_file_key& key, const KnownFile& file);
  void Announce(const Binary& binary);
  uint16_t AnnouncePython(const Binary& binary);
  void ReadOlderMappings(Process& process);
  MappedFile* FindMapping(Process& process, uint64_t address, uint64_t time_ns);
  std::optional<FrameRule> FindRule(Process& process, uint64_t address, uint64_t time_ns);
  std::optional<FrameRule> FindMissedRule(Process& process, const pa_sample& sample,
                                          uint64_t address);
  std::optional<FrameRule> FindRuleByKey(const pa_sample& sample, uint64_t address);
  FrameRule RuleIn(const Binary* binary, uint64_t offset, uint64_t address);

  const ProcFs& proc_;
  ProcessTable& processes_;
  SideBand& side_band_;
  Sampler& sampler_;
  RuleStore rules_;
  BinaryTable binaries_;
  std::map<FileKey, KnownFile> by_key_;
  Retirement retirement_;
  std::set<uint16_t> python_layouts_;
  std::vector<std::string> warnings_;
};

}  // namespace pmuagent
