#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

TEST(Gate, ComparesOneRunOfSeveralAtItsWholeCount) {
  const Result result = Shell(R"sh(
    for calls in 100 150; do pmuagent -r 4 -e uprobe:probed:work -o $calls.pb.gz -- probed calls $calls; done
    pmuagent report --base 100.pb.gz 150.pb.gz --query run=2)sh");
  EXPECT_THAT(result.out, ContainsRegex("100 +150 [^\n]*\\[total\\]")) << result.err;
}

// Among fewer runs, one that the machine has stalled would rightly leave the gate unable to tell.
TEST(Gate, PassesTheSameProgramAndNamesARegression) {
  const Result result = Shell(R"sh(set +e
    for ms in 100 101 180; do pmuagent -r 10 -e cpu-clock -F 4999 -o $ms.pb.gz -- suspect works $ms; done
    pmuagent -e cpu-clock -o failed.pb.gz -- sh -c 'suspect works 1; false'
    gate() { pmuagent report --base 100.pb.gz "$@" --fail-above 5% >&2; echo $?; }
    gate 101.pb.gz; gate 180.pb.gz; gate failed.pb.gz; gate 180.pb.gz --query run=99)sh");
  EXPECT_EQ(result.out, "0\n3\n2\n2\n") << result.err;
  EXPECT_THAT(result.err,
              ContainsRegex("FAILED: cpu-clock[^\n]*\npmuagent: +regressing went from"));
}

TEST(Gate, FailsWhenLiveBytesGrowByHalf) {
  const Result result = Shell(R"sh(
    for n in 20 30; do pmuagent --allocations -e cpu-clock -o $n.pb.gz -- suspect allocates $n; done
    pmuagent report --base 20.pb.gz 30.pb.gz --value live --focus zeroes --fail-above 5)sh");
  EXPECT_EQ(result.status, 3) << result.err;
}

}  // namespace
}  // namespace pmuagent::live
