// Adds up a profile into a tree of calls, or into the callers and the callees of one function.
#pragma once

#include <string>
#include <vector>

#include "agent/profile/view/view.h"

namespace pmuagent {

struct CallTree {
  struct Node {
    std::string name;
    Columns self;
    Columns with_callees;
    std::vector<uint32_t> children;  // Indexes of nodes, heaviest first.
  };

  std::vector<Node> nodes;  // The first is the root.
};

// The root stands for the whole profile. Below it come the view's keys that name tasks.
CallTree BuildCallTree(const Profile& profile, const View& view);

// Both roots are the function. A stack counts once in each: for the callers of its outermost call
// of the function, and for the callees of its innermost.
struct CallersAndCallees {
  CallTree callers;
  CallTree callees;
  Columns total;  // Of the whole profile.
};

// `function` may lack what follows a name: its parameters, its file, or a compiler's suffix.
absl::StatusOr<CallersAndCallees> FindCallersAndCallees(const Profile& profile, const View& view,
                                                        const std::string& function);

}  // namespace pmuagent
