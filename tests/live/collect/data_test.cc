// --data, on programs that know which pages they touch.
#include <sched.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

using testing::ContainsRegex;
using testing::IsEmpty;

std::map<std::string, double> FaultsByData(const Recording& run) {
  std::map<std::string, double> faults;
  for (const json& row : run["rows"]) {
    if (row["keys"]["symbol"] == "touch")
      faults[row["keys"]["data"]] += row["values"]["page-faults"].get<double>();
  }
  return faults;
}

void ExpectKnownPlaces(const Recording& run) {
  std::map<std::string, double> faults = FaultsByData(run);
  // The C library has touched the top of the stack before.
  EXPECT_NEAR(faults["[stack]"], 97, 3);
  faults.erase("[stack]");
  EXPECT_EQ(faults, (std::map<std::string, double>{{"big_table", 600},
                                                   {"small_table", 200},
                                                   {"[heap]", 300},
                                                   {"[anon]", 400},
                                                   {"memfd:ledger", 50}}));
}

TEST(Data, NamesVariablesTheHeapTheStackAndFiles) {
  ExpectKnownPlaces(Record("--data -e page-faults -c 1 -- data places"));
}

TEST(Data, IsStoredWithTheProfile) {
  ExpectKnownPlaces(Recording(R"(pmuagent --data -e page-faults -c 1 -o p.pb.gz -- data places &&
    pmuagent report p.pb.gz --sort data,symbol --format json)"));
}

TEST(Data, NamesTheArrayAtTheDefaultRate) {
  const Result result = Shell("pmuagent --data -e page-faults -- data places");
  EXPECT_THAT(result.out, ContainsRegex("big_table +touch\n"));
}

TEST(Data, EachTouchedLineHasARow) {
  const Recording run = Record("--data -e page-faults -c 1 --sort data,cacheline -- data places");
  std::set<uint64_t> lines;
  for (const json& row : run["rows"]) {
    if (row["keys"]["data"] == "small_table")
      lines.insert(std::stoull(row["keys"]["cacheline"].get<std::string>(), nullptr, 16));
  }
  ASSERT_EQ(lines.size(), 200);
  EXPECT_EQ(*lines.rbegin() - *lines.begin(), 199 * 4096);
}

TEST(Data, OnlyWritesToDifferentPartsOfOneLineAreFalseSharing) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof(cpus), &cpus);
  if (!CPU_ISSET(0, &cpus) || !CPU_ISSET(1, &cpus)) GTEST_SKIP() << "needs CPUs 0 and 1";
  const std::string options = "--data -e page-faults -c 1 -- data ";
  const json shared = Record(options + "same_line")["false_sharing"];
  ASSERT_EQ(shared.size(), 1) << shared;
  EXPECT_EQ(shared[0]["data"], json::array({"counters"}));
  EXPECT_THAT(Record(options + "same_word")["false_sharing"], IsEmpty());
  EXPECT_THAT(Record(options + "other_line")["false_sharing"], IsEmpty());
}

TEST(Data, AnEventWithoutAddressesNamesThoseThatHaveThem) {
  const Result result = Shell("pmuagent --data -e cpu-clock -- true");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, ContainsRegex("cpu-clock has no data address.*page-faults"));
}

}  // namespace
}  // namespace pmuagent::live
