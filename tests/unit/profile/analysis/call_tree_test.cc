#include "agent/profile/analysis/call_tree.h"

#include <gmock/gmock.h>

#include "agent/formats/loading/loader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

TEST(CallTree, RecursionCountsOnce) {
  const Profile profile =
      ReadProfile("app;main;f(int);g;f(int);h 7\napp;main;f(int) 3\napp;main 5\n").value().profile;
  const CallersAndCallees found = FindCallersAndCallees(profile, ViewOf(profile, ""), "f").value();
  const auto rows = [](const CallTree& tree) {
    std::string text;
    for (const CallTree::Node& node : tree.nodes)
      absl::StrAppend(&text, node.name, " ", node.with_callees[0].value, "/", node.self[0].value,
                      " ");
    return text;
  };
  EXPECT_EQ(rows(found.callers), "f(int) 10/0 main 10/0 ");
  EXPECT_EQ(rows(found.callees), "f(int) 10/3 h 7/7 ");
}

}  // namespace
}  // namespace pmuagent
