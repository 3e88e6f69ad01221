// A sample's context as named texts, which is how pprof and OTLP hold it. Its time is not among
// them.
#pragma once

#include <map>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "agent/profile/model/profile.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

using Attributes = std::map<std::string, std::string>;

Attributes AttributesOf(const Profile& profile, const SampleContext& context);

// A waker's stack is stored as names alone, so this adds locations for those to the profile.
class ContextReader {
 public:
  ContextReader(Profile& profile, Interner<Stack>& stacks, LoadBudget& budget)
      : profile_(profile), stacks_(stacks), budget_(budget) {}

  absl::StatusOr<SampleContext> Read(uint64_t time_ns, Attributes attributes);

 private:
  absl::StatusOr<uint32_t> StackOf(StringView frames);
  Location LocationOf(StringView frame);
  uint32_t ModuleOf(Module module);

  Profile& profile_;
  Interner<Stack>& stacks_;
  LoadBudget& budget_;
  absl::flat_hash_map<std::string, uint32_t> locations_;  // By the frame's name.
  absl::flat_hash_map<std::string, uint32_t> modules_;
};

}  // namespace pmuagent
