#include <absl/strings/match.h>

#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// Of the weight in `spin`, the share on whole stacks that hold every part.
double ShareOfSpin(const Recording& run, const std::vector<std::string>& parts) {
  const auto spins = [](const json&, const std::string& folded) {
    return absl::StrContains(folded, ";spin;");
  };
  return run.Sum("cpu-clock", [&](const json& stack, const std::string& folded) {
    return spins(stack, folded) && stack["complete"] == true &&
           std::all_of(parts.begin(), parts.end(),
                       [&](auto& part) { return absl::StrContains(folded, part); });
  }) / run.Sum("cpu-clock", spins);
}

Recording Workload(const std::string& mode) {
  return Record("-e cpu-clock -F 499 -- workload " + mode + " 500");
}

TEST(Unwinding, ThreeHundredFrames) {
  std::string chain = ";main;deep;";
  for (int depth = 0; depth < 300; ++depth) chain += "recurse;";
  EXPECT_GE(ShareOfSpin(Workload("deep"), {"workload;_start;", chain + "spin;"}), 0.98);
}

TEST(Unwinding, AStackPastTheLimitSaysThatItWasCut) {
  const Recording run = Workload("too_deep");
  EXPECT_EQ(ShareOfSpin(run, {}), 0);
  EXPECT_THAT(run.result.out, HasSubstr(R"(["[truncated]","recurse",)"));
}

TEST(Unwinding, Threads) {
  EXPECT_GE(ShareOfSpin(Workload("threads"), {";in_thread;spin;"}), 0.98);
}

TEST(Unwinding, SignalHandler) {
  EXPECT_GE(ShareOfSpin(Workload("signalled"), {";main;signalled;", ";handler;spin;"}), 0.98);
}

TEST(Unwinding, LargeRealignedFrame) {
  EXPECT_GE(ShareOfSpin(Workload("large_frame"), {";main;large_frame;spin;"}), 0.98);
}

TEST(Unwinding, HandWrittenAssembly) {
  EXPECT_GE(ShareOfSpin(Workload("assembly"), {";main;assembly;through_assembly;spin;"}), 0.98);
}

#ifdef __x86_64__
TEST(Unwinding, ACallerWhoseCfaIsInAScratchRegister) {
  const Recording run = Workload("scratch_register");
  EXPECT_GE(
      run.WholeWith("cpu-clock", ";main;scratch_register;trusting;count_down;") /
          run.Sum("cpu-clock",
                  [](auto&, auto& folded) { return absl::StrContains(folded, ";count_down;"); }),
      0.98);
}
#endif

TEST(Unwinding, ADeletedBinaryKeepsItsNames) {
  const Recording run(
      "cp $(command -v workload) gone; ./gone plain 99000 & once_busy $!; rm gone\n"
      "pmuagent --format json -e cpu-clock -F 999 -d 0.5 -p $!");
  EXPECT_GE(ShareOfSpin(run, {";main;plain;spin;"}), 0.98);
}

TEST(FramePointers, AreAllThatIsWalkedOnRequest) {
  const Recording run(
      "cc -O1 -fno-omit-frame-pointer -o a \"$SOURCES/lives.c\"\n"
      "pmuagent --format json --frame-pointers -F 499 -e cpu-clock:u -- ./a spin 500");
  const auto walked = [](const json&, const std::string& folded) {
    return absl::StrContains(folded, ";[truncated];") && absl::StrContains(folded, ";main;work;");
  };
  EXPECT_GT(run.Sum("cpu-clock:u", walked) / run.Book("cpu-clock:u", "attributed"), 0.7);
}

// The share finished in the kernel includes the first second, so it understates the steady state.
void ExpectWholeStacks(const std::string& setup, const std::string& command, double in_kernel) {
  const Recording run(setup + "\npmuagent --format json -e cpu-clock -- " + command);
  EXPECT_GE(run.ShareWith("cpu-clock", ""), 0.98);
  EXPECT_GE(
      run["agent"]["samples_finished_in_kernel"].get<double>() / run.Book("cpu-clock", "samples"),
      in_kernel);
  std::cout << "whole: " << run.ShareWith("cpu-clock", "") << ", " << run["agent"] << "\n";
}

TEST(StockPrograms, Xz) {
  ExpectWholeStacks("seq 1500000 >data", "xz -T2 --block-size=2M data", 0.95);
}

TEST(StockPrograms, Sqlite) {
  ExpectWholeStacks(
      "",
      "sqlite3 :memory: 'create table t as select value v, hex(randomblob(9)) h from "
      "generate_series(1,1200000); create index i on t(h); select count(distinct h) from t'",
      0.95);
}

TEST(StockPrograms, Python) {
  ExpectWholeStacks(
      "", "python3 -c 'import json\nfor i in range(400000): json.loads(json.dumps({1: [i]}))'",
      0.95);
}

TEST(StockPrograms, Clang) {
  ExpectWholeStacks("printf '#include <regex>\\nstd::regex r(\"a\");' >a.cc", "clang++ -O2 -c a.cc",
                    0.5);
}

}  // namespace
}  // namespace pmuagent::live
