#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;

TEST(CallTree, SharesACalleeOutAmongItsCallers) {
  const Result result = Shell(R"sh(
    pmuagent -e syscalls:sys_enter_getppid -o p.pb.gz -- suspect calls 100
    pmuagent report p.pb.gz --tree; pmuagent report p.pb.gz --callers ' shared '
    pmuagent report p.pb.gz --callers shard)sh");
  EXPECT_THAT(result.out, ContainsRegex("400 +0.00% +calls\n +75.00% +300 +0.00% +├ often\n"));
  EXPECT_THAT(result.out, ContainsRegex("400 +shared\n +75.00% +300 +├ often\n"));
  EXPECT_THAT(result.out, ContainsRegex("25.00% +100 +└ seldom\n"));
  EXPECT_THAT(result.out, ContainsRegex("400 +0.00% +shared\n +100.00% +400 +100.00% +getppid\n"));
  EXPECT_THAT(result.err, HasSubstr("did you mean shared"));
  EXPECT_EQ(result.status, 2);
}

TEST(Page, ARecordingReadsSourcesOnlyOfItsCommandAndBelowItsFolder) {
  const Result result = Shell(R"sh(chmod a+rx . ..; mkdir inside; cd inside
    echo 'for i in range(5000000): pass  # own text' >own.py
    echo 'for i in range(5000000): pass  # other text' >../other.py
    ln -s ../other.py link.py
    pmuagent --source -o own.html -o run.pb.gz -- sh -c 'python3 own.py; python3 link.py'
    pmuagent --source -a -o host.html -- python3 own.py; pmuagent -o plain.html -- python3 own.py
    pmuagent report run.pb.gz --source -o report.html; pmuagent report run.pb.gz -o bare.html
    grep -o '[a-z]* text"' bare.html host.html own.html plain.html report.html | sort)sh");
  EXPECT_EQ(result.out, "own.html:own text\"\nreport.html:other text\"\nreport.html:own text\"\n");
}

TEST(Top, SortsFiltersAndShowsCallersOnARealTerminal) {
  const Result result = Shell(R"sh(suspect stalls 1000000 & busy=$!
    tmux() { command tmux -u -S socket "$@"; }
    see() { for i in $(seq 300); do tmux capture-pane -p >screen; grep -q "$1" screen && break; sleep 0.1; done; cat screen; }
    tmux new -d -x 80 -y 12 "pmuagent top -p $busy -I 200ms -F 499 -e '{cpu-clock,faults}'; echo ended with \$?; sleep 100"
    see ' steady$'; tmux send Right; see '▼count'
    tmux send / S t a l Enter; see 'Filter: Stal (Esc'
    tmux send Enter; see 'called by'; tmux send q; see 'ended with'
    pmuagent top </dev/null)sh");
  EXPECT_THAT(result.out, ContainsRegex("▼self[^\n]* symbol\n[^\n]*% [^\n]* steady\n"));
  EXPECT_THAT(result.out, ContainsRegex("▼count[^\n]* symbol\n[^\n]* stalls\n\n"));
  EXPECT_THAT(result.out, ContainsRegex("called by[^\n]*\n[^\n]* stalls\n[^\n]* main\n"));
  EXPECT_THAT(result.out, HasSubstr("ended with 0"));
  EXPECT_THAT(result.err, HasSubstr("top needs a terminal"));
}

TEST(Top, EndsItsCommandAtAHangUp) {
  const Result result = Shell(R"sh(export TMUX_TMPDIR=$PWD
    echo 'trap "touch told; exit 0" TERM; trap "" HUP; kill -HUP $PPID; sleep 20 & wait' >command
    tmux new -d 'pmuagent top -e cpu-clock -- sh command; echo $? >status; mv status ended'
    until [ -e ended ]; do sleep 0.01; done; cat ended; ls told)sh");
  EXPECT_EQ(result.out, "0\ntold\n") << result.err;
}

}  // namespace
}  // namespace pmuagent::live
