#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

TEST(Timeline, AStallIsFoundAndOpenedAlone) {
  const Recording run(R"sh(
    pmuagent --timeline -e cpu-clock -F 1999 -o p.pb.gz -- suspect stalls 600
    range=$(pmuagent report p.pb.gz | tee /dev/stderr | grep ' in hiccup' | grep -o -- '--from.*--to [0-9.]*')
    pmuagent report -i p.pb.gz $range --format json)sh");
  EXPECT_NEAR(run.WholeWith("cpu-clock", ";hiccup;"), 250e6, 70e6) << run.result.err;
  EXPECT_LT(run.WholeWith("cpu-clock", ";steady;"), 200e6);
}

TEST(Timeline, AWaitLiesInEveryStepThatItLasts) {
  const Recording run = Record("--timeline 20ms --off-cpu -e cpu-clock -- suspect stalls 100");
  std::map<double, double> asleep;
  double sum = 0;
  for (const json& step : run["timeline"]["steps"]) {
    EXPECT_EQ(step["tid"], step["pid"]);
    asleep[step["from_s"]] += step["values"].value("off-cpu", 0.0);
    sum += step["values"].value("cpu-clock", 0.0);
  }
  EXPECT_EQ(sum, run.Book("cpu-clock", "attributed"));
  EXPECT_NEAR(std::ranges::count_if(asleep, [](const auto& step) { return step.second == 20e6; }),
              14, 1);
}

TEST(Timeline, PerfsSamplesAreCutAtTheTimesThatPerfGives) {
  const Recording run(R"sh(
    perf record -q -N -e cpu-clock -c 1000000 -o perf.data suspect stalls 200
    perf script -i perf.data --ns -F time | tr -d : |
      awk 'NR == 1 { first = $1 } $1 - first >= 0.2 && $1 - first < 0.5 { n++ } END { print n }' >&2
    pmuagent report perf.data --from 200ms --to 0.5 --format json 2>/dev/null)sh");
  EXPECT_NEAR(run.Book("cpu-clock", "samples"), std::stod(run.result.err), 1);
}

}  // namespace
}  // namespace pmuagent::live
