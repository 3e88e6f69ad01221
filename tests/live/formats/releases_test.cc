// What a release has stored gives the reports that it gave then.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"
#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// JSON may gain fields, but none may change or go.
void ExpectOnlyAdditions(const std::string& then, const std::string& now) {
  for (const json& change : json::diff(json::parse(then), json::parse(now))) {
    const std::string path = change["path"];
    ASSERT_TRUE(change["op"] == "add" && !path.ends_with("/-")) << change;
  }
}

// Each line of `reports` has a file with what the release printed, and the arguments for that.
TEST(Releases, TheProfilesThePackAndTheSpoolOf25a817fGiveTheSameReports) {
  const std::string folder = FIXTURES "/release-25a817f";
  const std::vector<std::string> lines =
      absl::StrSplit(ReadFile(folder + "/reports").value(), '\n', absl::SkipEmpty());
  ASSERT_FALSE(lines.empty());
  for (const std::string& line : lines) {
    SCOPED_TRACE(line);
    const std::pair<std::string, std::string> parts = absl::StrSplit(line, absl::MaxSplits(' ', 1));
    const std::string then = Shell(absl::StrCat("zcat '", folder, "/", parts.first, ".gz'")).out;
    const Result now =
        Shell(absl::StrCat("cd '", folder, "'; pmuagent report --arguments ", parts.second));
    ASSERT_EQ(now.status, 0) << now.err;
    if (parts.first.ends_with(".json")) {
      ExpectOnlyAdditions(then, now.out);
    } else {
      EXPECT_EQ(now.out, then);
    }
  }
}

}  // namespace
}  // namespace pmuagent::live
