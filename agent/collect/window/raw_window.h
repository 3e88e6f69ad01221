// A closed window before its native frames have names: addresses, the identities of files, the
// names of the runtimes' frames, and values. The unwinder's thread makes it, and the symbolizer
// uses it up. It holds all that the symbolizer needs, so the recording goes on while that names it
// on another thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/collect/window/raw_sums.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/model/scaling.h"
#include "agent/target/process/target_file.h"
#include "agent/target/runtimes/runtime.h"
#include "agent/target/symbols/kernel_names.h"

namespace pmuagent {

struct RawWindow {
  Profile run;  // Its times, hosts, events and warnings. It has no stacks.
  RawSums sums;
  Scaling scaling;
  // With --exact, what went to no process.
  std::optional<std::map<EvselId, uint64_t>> exact_lost;
  std::set<EvselId> events_with_hooks;
  // Where each function of our BPF programs starts and ends.
  std::map<uint64_t, uint64_t> own_kernel_code;

  // What the frames and tasks refer to.
  std::map<uint32_t, std::shared_ptr<const TargetFile>> files;
  absl::flat_hash_map<uint64_t, RuntimeFrame> runtime_frames;
  KernelNames kernel;
  std::map<uint64_t, std::string> cgroup_paths;  // Empty if no output shows them.
};

}  // namespace pmuagent
