#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

TEST(Filters, KeepOnlyTheHitsThatMatch) {
  const std::string events =
      " -e syscalls:sys_enter_write --filter 'fd == 1' --filter=' count > 10'"
      " -e syscalls:sys_exit_write --format json -o p.json -- sh -c "
      "'dd if=/dev/zero of=/dev/null bs=20 count=70 status=none;"
      " dd if=/dev/zero of=/dev/null bs=5 count=30 status=none'; cat p.json";
  for (const char* command : {"pmuagent", "pmuagent stat"}) {
    json counted = json::parse(Shell(command + events).out)["events"];
    EXPECT_EQ(counted[0]["attributed"], 70) << command;
    EXPECT_EQ(counted[1]["attributed"], 100) << command;
  }
  EXPECT_THAT(Shell("pmuagent -e syscalls:sys_enter_write --filter 'nope == 1' -- true").err,
              HasSubstr("events/syscalls/sys_enter_write/format"));
  EXPECT_THAT(Shell("pmuagent -e cpu-clock --filter 'fd == 1' -- true").err,
              HasSubstr("--filter is for the tracepoints"));
}

TEST(Filters, NoInheritLeavesOutChildren) {
  for (const char* command : {"pmuagent", "pmuagent stat"}) {
    const Result result = Shell(absl::StrCat(command,
                                             " -i --format json -e syscalls:sys_enter_getppid -- "
                                             "sh -c 'suspect calls 100; exec suspect calls 10'"));
    EXPECT_EQ(json::parse(result.out)["events"][0]["attributed"], 40 + 1)
        << command;  // And the shell's.
  }
}

}  // namespace
}  // namespace pmuagent::live
