// Names the kernel addresses of a perf.data file, if the kernel that it was recorded on is running
// here or is in perf's cache.
#pragma once

#include "agent/collect/perf_data/header.h"
#include "agent/target/process/address_space.h"
#include "agent/target/symbols/kernel_names.h"

namespace pmuagent {

class RecordedKernel {
 public:
  // From an mmap record of the kernel or of a module.
  void AddMapping(const MappedRange& range);
  // `[ext4]`, or nothing for the kernel's image.
  StringView ModuleAt(uint64_t frame) const;
  // It must outlive the result. If it cannot name anything, it adds a warning.
  KernelNames Names(const PerfHeader& header, std::vector<std::string>& warnings) const;

 private:
  AddressSpace modules_;
  // Where one symbol was, which tells how far the kernel has been moved since.
  std::string known_symbol_;
  uint64_t known_address_ = 0;
};

// Whether this machine is running the kernel that the file was recorded on.
bool IsOfRunningKernel(const PerfHeader& header);

}  // namespace pmuagent
