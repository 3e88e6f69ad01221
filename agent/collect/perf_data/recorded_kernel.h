// Names the kernel addresses of a perf.data file, if the kernel that it was recorded on is running
// here or is in perf's cache. The reader of perf.data calls it.
#pragma once

#include "agent/collect/perf_data/header.h"
#include "agent/target/process/address_space.h"

namespace pmuagent {

class RecordedKernel {
 public:
  // From an mmap record of the kernel or of a module.
  void AddMapping(const MappedRange& range);
  // `[kernel]` or `[ext4]`
  std::string ModuleAt(uint64_t address) const;
  // Names the profile's kernel locations, or warns that it cannot.
  void Name(const PerfHeader& header, Profile& profile) const;

 private:
  AddressSpace modules_;
  // Where one symbol was, which tells how far the kernel has been moved since.
  std::string known_symbol_;
  uint64_t known_address_ = 0;
};

// Whether this machine is running the kernel that the file was recorded on.
bool IsOfRunningKernel(const PerfHeader& header);

}  // namespace pmuagent
