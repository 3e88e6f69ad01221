#include "agent/collect/kernel/comm_glob.h"

#include <algorithm>
#include <string>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

// The length of the part at the front that matches one character.
size_t OneCharacterPattern(StringView glob) {
  if (glob.front() == '\\') return std::min<size_t>(2, glob.size());
  if (glob.front() != '[' || glob.size() < 3) return 1;
  const size_t closing = glob.find(']', glob[1] == '!' || glob[1] == '^' ? 3 : 2);
  return closing == StringView::npos ? 1 : closing + 1;
}

}  // namespace

absl::StatusOr<pa_glob> CompileCommGlob(StringView glob) {
  pa_glob compiled{.final_state = 1};
  for (StringView rest = glob; !rest.empty();) {
    const std::string part(rest.substr(0, OneCharacterPattern(rest)));
    rest.remove_prefix(part.size());
    if (part == "*") {
      compiled.loops |= compiled.final_state;
      continue;
    }
    if (compiled.final_state == 1U << (PA_COMM_BYTES - 1)) {
      return UsageError("--comm '", glob, "' can match no thread, because the kernel keeps only ",
                        PA_COMM_BYTES - 1, " bytes of a name; give at most that many");
    }
    for (int byte = 1; byte < 256; ++byte) {
      if (MatchesGlob(part, std::string(1, static_cast<char>(byte))))
        compiled.accepts[byte] |= compiled.final_state;
    }
    compiled.final_state <<= 1;
  }
  return compiled;
}

}  // namespace pmuagent
