#include <random>

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "agent/formats/loading/loader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

constexpr char kGoroutines[] =
    "goroutine profile: total 8\n"
    "7 @ 0x47dc4e 0x4d9a75 0x4d9b01 0x484221\n"
    "#\t0x4d9a74\tmain.parked+0x14\t/src/my job/main.go:5\n"
    "#\t0x4d9b00\tmain.main+0x20\t\t/src/my job/main.go:9\n\n"
    "1 @ 0x4d9b01\n"
    "# labels: {\"a\":\"b\"}\n";
constexpr char kHeap[] =
    "heap profile: 1: 1000 [ 3: 3000] @ heap_v2/1000\n"
    " 1: 1000 [ 3: 3000] @ 0x401011 0x7f0021\n\n"
    "MAPPED_LIBRARIES:\n"
    "00401000-00402000 r-xp 00001000 08:01 7 /opt/job\n"
    "  7f0000-7f1000: /lib/libc.so (@3000)\n";
constexpr char kContention[] =
    "--- contentionz 1 ---\ncycles/second = 2000000000\nsampling period = 10\n"
    " 600 3 @ 0x1011\n--- Memory map: ---\n 1000-2000: job\n";
constexpr char kJava[] =
    "--- contentionz 1 ---\nformat = java\nresolution = microseconds\nsampling period = 10\n"
    " 14 1 @ 0x03 0x04\n\n 0x3 Job.lock (Job.java:7)\n 0x4 GC\n";
constexpr char kThreads[] =
    "--- threadz 1 ---\n\n--- Thread 7f01 (name: a/1) stack: ---\n  PC:  0x1010: wait(int)\n"
    "  0x1021: main\n--- Thread 7f02 (name: b/2) stack: ---\n  [same as previous thread]\n"
    "--- Thread 7f03 (name: c/3) stack: ---\n  PC: 0x1030\n  creator: 0x1021\n"
    "--- Memory map: ---\n 1000-2000: job\n";

std::string Folded(StringView text, const std::string& event) {
  return FoldedBy(ReadProfile(text).value().profile, event);
}

TEST(PprofText, GosCommentsNameTheFrames) {
  const std::string expected = "[unnamed];main.main 1\n[unnamed];main.main;main.parked 7\n";
  EXPECT_EQ(Folded(kGoroutines, "goroutine"), expected);
  EXPECT_EQ(Folded("\ufeff" + absl::StrReplaceAll(kGoroutines, {{"\n", " \r\n"}}), ""), expected);
  EXPECT_EQ(Folded(absl::StrReplaceAll(kGoroutines, {{"\n", "\r"}}), ""), expected);
}

// A block as large as the period is seen with a probability of 1 - 1/e, which is 0.632.
TEST(PprofText, AHeapIsScaledByTheChanceOfSeeingEachBlock) {
  EXPECT_EQ(Folded(kHeap, "inuse_space"), "job;[libc.so+0x3020];[job+0x1010] 1581\n");
  EXPECT_EQ(Folded(kHeap, "alloc_objects"), "job;[libc.so+0x3020];[job+0x1010] 4\n");
}

TEST(PprofText, AHeapThatListsLessThanItsTotalHasAWarning) {
  EXPECT_THAT(ReadProfile(kHeap).value().profile.warnings, testing::IsEmpty());
  EXPECT_THAT(ReadProfile("heap profile: 2: 30 [2: 30] @ heap/2\n1: 10 [1: 10] @ 0x1\n")
                  .value()
                  .profile.warnings,
              testing::Contains(testing::HasSubstr("10 of the 30 bytes")));
}

TEST(PprofText, ContentionIsScaledByItsPeriodAndClock) {
  EXPECT_EQ(Folded(kContention, "delay"), "job;[job+0x10] 3000\n");
  EXPECT_EQ(Folded(kContention, "contentions"), "job;[job+0x10] 30\n");
  EXPECT_EQ(Folded(kJava, "delay"), "[unnamed];GC;Job.lock 140\n");
}

TEST(PprofText, EachThreadCountsOnce) {
  EXPECT_EQ(Folded(kThreads, "thread"), "job;main;[job+0x30] 1\njob;main;wait(int) 2\n");
}

TEST(PprofText, JavasBinaryCpuProfileHasWordsOf32Bits) {
  const std::vector<uint32_t> words = {0, 3, 1, 100, 0, 0, 1, 7, 5, 2, 7, 8, 0, 1, 0};
  const std::string bytes(reinterpret_cast<const char*>(words.data()), words.size() * 4);
  EXPECT_EQ(Folded(bytes + " 0x7 Job.run (Job.java:-1)\n 0x8 start (libjvm.so)\n", "cpu"),
            "[unnamed];start;Job.run 500000\n");
}

TEST(PprofText, WhatCannotBeReadRightlyIsRefusedWithItsCause) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"goroutine profile: total 8\n7 @ 0x47dc4e\n", "total of 8, but it has 7"},
           {"goroutine profile: total 1\n\n1 0x47dc4e\n", "line 3 is not counts"},
           {"heap profile: 1: 2 [1: 2] @ heap/2\n-1: -2 [1: 2] @ 0x1\n", "line 2 is not counts"},
           {"--- contention:\nsampling period=4000000000\n1 4000000000 @ 0x1\n", "passes 2^63"},
           {std::string(kContention) + kContention, "several profiles"},
           {"--- mutex:\ncycles/second=1\nsampling period=5\n1 1 @ 0x1\n", "binary form"}})
    EXPECT_THAT(std::string(ReadProfile(text).status().message()), testing::HasSubstr(cause));
}

TEST(PprofText, DamagedTextIsRefusedOrAddsUp) {
  std::mt19937 random(15);
  for (int round = 0; round < 2000; ++round) {
    std::string text = std::array{kGoroutines, kHeap, kContention, kJava, kThreads}[round % 5];
    text[random() % text.size()] = "0 9@#\n-x:"[random() % 9];
    text.erase(random() % text.size(), random() % 8);
    const absl::StatusOr<LoadedProfile> loaded = ReadProfile(text);
    if (!loaded.ok()) continue;
    uint64_t unseen = 0;
    for (const Event& event : loaded->profile.events) unseen += event.scaled_total;
    for (const Sample& sample : loaded->profile.samples) unseen -= sample.weight.value;
    EXPECT_EQ(unseen, 0) << text;
  }
}

}  // namespace
}  // namespace pmuagent
