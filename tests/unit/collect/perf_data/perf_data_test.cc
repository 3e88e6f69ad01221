// The fixtures are perf 6.1's recordings of `ls / | sort`. The totals are those of `perf script`.
#include <linux/perf_event.h>

#include <random>

#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/formats/loading/loader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using EventTotals = std::map<std::string, std::pair<uint64_t, uint64_t>>;

std::string Recorded(const std::string& name) {
  return ReadFile(FIXTURES "/perf-data/" + name).value();
}

EventTotals SamplesAndSums(const Profile& profile) {
  EventTotals totals;
  for (const Event& event : profile.events)
    totals[event.name] = {event.samples, event.books.attributed};
  return totals;
}

TEST(PerfDataFile, AGroupAndACompressedPipeHavePerfsTotals) {
  const Profile group = ReadProfile(Recorded("group.data")).value().profile;
  EXPECT_EQ(SamplesAndSums(group),
            (EventTotals{{"page-faults", {3, 60}}, {"cpu-clock", {3, 1405753}}}));
  EXPECT_EQ(group.events[0].group, group.events[1].group);
  EXPECT_EQ(group.hosts.at(0).name, "example");
  EXPECT_EQ(SamplesAndSums(ReadProfile(Recorded("packed-pipe.data")).value().profile),
            (EventTotals{{"page-faults", {9, 270}}}));
}

TEST(PerfDataFile, ACutFileGivesWhatItHasAndSaysSo) {
  const std::string whole = Recorded("group.data");
  size_t most_samples = 0;
  // The last sections describe only the host, and we do not read them.
  for (size_t size = 8; size < whole.size() / 2; size += 37) {
    const absl::StatusOr<LoadedProfile> cut = ReadProfile(whole.substr(0, size));
    if (!cut.ok()) {
      EXPECT_EQ(most_samples, 0) << size;
      continue;
    }
    EXPECT_THAT(cut->profile.warnings, testing::Contains(testing::HasSubstr("cut short"))) << size;
    EXPECT_GE(cut->profile.events[0].samples, most_samples);
    most_samples = cut->profile.events[0].samples;
  }
  EXPECT_EQ(most_samples, 3);
}

template <typename Value>
std::string BytesOf(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// In the words of a record, a pid and a tid are one.
constexpr uint64_t kParent = 5 | uint64_t{5} << 32;

std::string RecordOf(uint32_t type, const std::vector<uint64_t>& words,
                     const std::string& rest = "") {
  std::string body;
  for (const uint64_t word : words) body += BytesOf(word);
  body += rest;
  return BytesOf(
             perf_event_header{type, PERF_RECORD_MISC_USER,
                               static_cast<uint16_t>(sizeof(perf_event_header) + body.size())}) +
         body;
}

std::string PipeOf(perf_event_attr attr) {
  constexpr uint32_t kAttrRecord = 64;
  attr.size = sizeof(attr);
  attr.sample_period = 1000;
  return "PERFILE2" + BytesOf(uint64_t{16}) + RecordOf(kAttrRecord, {}, BytesOf(attr));
}

std::string MappingOf(uint64_t task, uint64_t address) {
  return RecordOf(PERF_RECORD_MMAP, {task, address, 0x1000, 0}, std::string("/no/app\0", 8));
}

TEST(PerfDataFile, CallersComeFromTheBranchStackWithLbr) {
  const std::string bytes =
      PipeOf({.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_BRANCH_STACK,
              .branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK}) +
      MappingOf(kParent, 0x1000) +
      RecordOf(PERF_RECORD_SAMPLE, {0x1010, kParent, 2, 0x1100, 0x1000, 0, 0x1200, 0x10f0, 0});
  EXPECT_EQ(FoldedBy(ReadProfile(bytes).value().profile, ""),
            ":5;[app+0x200];[app+0x100];[app+0x10] 1000\n");
}

TEST(PerfDataFile, DeferredCallersJoinTheirSamples) {
  constexpr uint32_t kDeferredRecord = 22;
  constexpr auto kDeferred = static_cast<uint64_t>(-640);
  const auto sample = [](uint64_t address, uint64_t cookie) {
    return RecordOf(PERF_RECORD_SAMPLE, {address, kParent, 2, kDeferred, cookie});
  };
  const std::string bytes =
      PipeOf({.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN}) +
      MappingOf(kParent, 0x1000) + sample(0x1010, 7) + sample(0x1010, 7) + sample(0x1020, 8) +
      RecordOf(kDeferredRecord, {7, 3, 0x1010, 0x1101, 0x1201});
  EXPECT_EQ(FoldedBy(ReadProfile(bytes).value().profile, ""),
            ":5;[app+0x200];[app+0x100];[app+0x10] 2000\n:5;[truncated];[app+0x20] 1000\n");
}

TEST(PerfDataFile, APreciseLeafKeepsTheFrameOfAnotherModuleAndAnyKernelAddressIsAFrame) {
  const std::string bytes =
      PipeOf({.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN}) +
      RecordOf(PERF_RECORD_MMAP, {kParent, 0x1000, 0x1000, 0}, std::string("//anon\0", 7)) +
      RecordOf(PERF_RECORD_SAMPLE, {0x1010, kParent, 2, PERF_CONTEXT_USER, 0x9000}) +
      RecordOf(PERF_RECORD_SAMPLE, {0x1020, kParent, 3, PERF_CONTEXT_KERNEL, 1, uint64_t{1} << 63});
  const Profile profile = ReadProfile(bytes).value().profile;
  EXPECT_THAT(FoldedBy(profile, ""), testing::HasSubstr(":5;[unknown+0x9000];[anon+0x1010] 1000"));
  EXPECT_EQ(profile.events[0].samples, 2);
}

TEST(PerfDataFile, AThreadKeepsItsNameAfterItsExitWithinTheKernelsLength) {
  const std::string bytes =
      PipeOf({.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID}) +
      RecordOf(PERF_RECORD_COMM, {kParent}, std::string(4000, 'a') + std::string(8, 0)) +
      RecordOf(PERF_RECORD_EXIT, {kParent, kParent, 1}) +
      RecordOf(PERF_RECORD_EXIT, {kParent + 1, kParent + 1, 60'000'000'000}) +
      RecordOf(PERF_RECORD_SAMPLE, {0x1010, kParent});
  EXPECT_EQ(ReadProfile(bytes).value().profile.tasks.at(0).comm, std::string(15, 'a'));
}

TEST(PerfDataFile, ManyForksOfALargeProcessAreReadAndAChildKeepsItsOwnMappings) {
  constexpr uint64_t kChild = 6 | uint64_t{6} << 32;
  constexpr uint64_t kChildOfParent = 6 | uint64_t{5} << 32;
  std::string bytes = PipeOf({.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID});
  for (uint64_t index = 1; index <= 20'000; ++index) bytes += MappingOf(kParent, index * 0x2000);
  for (int count = 0; count < 20'000; ++count)
    bytes += RecordOf(PERF_RECORD_FORK, {kChildOfParent, kChildOfParent, 1});
  bytes += MappingOf(kChild, 0x1000) + RecordOf(PERF_RECORD_SAMPLE, {0x1010, kParent}) +
           RecordOf(PERF_RECORD_SAMPLE, {0x1010, kChild}) +
           RecordOf(PERF_RECORD_SAMPLE, {0x2020, kChild});
  EXPECT_EQ(FoldedBy(ReadProfile(bytes).value().profile, ""),
            ":5;[unknown+0x1010] 1000\n:6;[app+0x10] 1000\n:6;[app+0x20] 1000\n");
}

TEST(PerfDataFile, DamageNeverUnbalancesTheBooks) {
  std::mt19937 random(1);
  int read = 0;
  for (const char* name : {"group.data", "packed-pipe.data"}) {
    for (int round = 0; round < 150; ++round) {
      std::string bytes = Recorded(name);
      for (int changes = 0; changes < 4; ++changes)
        bytes[8 + random() % (bytes.size() - 8)] = static_cast<char>(random());
      const absl::StatusOr<LoadedProfile> loaded = ReadProfile(bytes);
      if (!loaded.ok()) continue;
      ++read;
      for (const Event& event : loaded->profile.events) EXPECT_TRUE(event.books.Balance());
    }
  }
  EXPECT_GT(read, 250);
}

}  // namespace
}  // namespace pmuagent
