// The thread and the stack that ended a wait, as a sample's attributes. The symbolizer writes them,
// and the reports read them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/profile/profile.h"

namespace pmuagent {

struct Waker {
  static std::optional<Waker> Of(const Profile& profile, const Sample& sample);
  void AddTo(SampleContext& context) const;

  // `worker: unlock < update < run`, which are its innermost frames of the most telling kind.
  std::string Summary() const;

  std::string comm;
  std::vector<std::string> frames;  // From the root, as in folded stacks.
};

}  // namespace pmuagent
