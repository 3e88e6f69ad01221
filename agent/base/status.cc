#include "agent/base/status.h"

#include <cerrno>

namespace pmuagent {

absl::Status SystemFailure(StringView action, int error) {
  StringView remedy;
  if (error == EMFILE || error == ENFILE) {
    remedy = "; raise the limit on file descriptors (ulimit -n), or ask for fewer events or CPUs";
  } else if (error == ENOMEM) {
    remedy = "; free some memory or raise this cgroup's memory limit";
  }
  return Failure("cannot ", action, ": ", std::strerror(error), remedy);
}

}  // namespace pmuagent
