#include <fstream>
#include <random>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/base/text.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/codecs/profile_json.h"
#include "agent/formats/loading/loader.h"
#include "agent/profile/model/output_size.h"
#include "agent/render/text/summary.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::HasSubstr;

std::string Fixture(const std::string& name) {
  return ReadFile(FIXTURES "/profiles/" + name).value();
}
std::string CauseOfRefusing(StringView bytes) {
  return std::string(ReadProfile(bytes).status().message());
}

// These files were written by the first release, and must never be replaced.
TEST(Pprof, Version1OpensWhole) {
  const Profile profile = LoadProfiles({FIXTURES "/profiles/version-1.pb.gz"}, {}).value().profile;
  EXPECT_EQ(FoldedBy(profile, "cpu-clock"), Fixture("version-1.cpu-clock.folded"));
  EXPECT_EQ(FoldedBy(profile, "page-faults"), Fixture("version-1.page-faults.folded"));
  // That release did not add up the reasons for cut stacks.
  for (const StringView line : absl::StrSplit(BooksLines(profile), '\n')) {
    if (absl::StrContains(line, "cut short")) continue;
    EXPECT_THAT(Fixture("version-1.txt"), HasSubstr(std::string(line)));
  }
  EXPECT_THAT(FormatHeader(profile), HasSubstr("host: example\n"));
  EXPECT_THAT(FormatHeader(profile), HasSubstr("group 0: {cpu-clock,page-faults}\n"));
}

TEST(Pprof, TheProfileAndTheSpoolOfTheLastReleaseOpenWhole) {
  for (const std::string name : {"profile.pb.gz", "spool"}) {
    const std::string path = FIXTURES "/release-81048dc/" + name;
    const Profile profile = LoadProfiles({path}, {}).value().profile;
    for (const char* event : {"cpu-clock", "page-faults"})
      EXPECT_EQ(FoldedBy(profile, event), ReadFile(absl::StrCat(path, ".", event, ".folded")));
    for (const Event& event : profile.events) EXPECT_TRUE(event.has_books && event.books.Balance());
  }
}

TEST(Pprof, AProfileThatIsGzippedInPiecesOpensWhole) {
  constexpr uint32_t kStacks = 10'000;
  Profile profile = ProfileOf({{"cycles", "f", 1}});
  profile.samples.clear();
  for (uint32_t number = 0; number < kStacks; ++number) {
    std::vector<uint32_t> locations(1000);
    for (uint32_t bit = 0; bit < 16; ++bit) locations[bit] = number >> bit & 1;
    profile.samples.push_back({0, static_cast<uint32_t>(profile.stacks.size()), 0, 0, {3, 1}});
    profile.stacks.push_back({locations, PA_WHOLE});
  }
  const Profile read = ReadProfile(FormatPprof(profile, {})).value().profile;
  ASSERT_EQ(read.samples.size(), kStacks);
  EXPECT_TRUE(std::ranges::equal(read.stacks, std::span(profile.stacks).subspan(1)));
}

TEST(Pprof, FilesThatAreReadAtOnceAreMergedInTheirOrder) {
  std::vector<std::string> paths;
  std::vector<std::string> names;
  for (int number = 0; number < 40; ++number) {
    names.push_back(absl::StrCat("event", number));
    paths.push_back(absl::StrCat(testing::TempDir(), "ordered-", getpid(), "-", number, ".pb.gz"));
    // The earlier ones take longer to read.
    const std::vector<Count> counts((40 - number) * 20UL, {names.back(), "f", 1});
    std::ofstream(paths.back()) << FormatPprof(ProfileOf(counts), {});
  }
  const Profile merged = LoadProfiles(paths, {}).value().profile;
  for (const std::string& path : paths) unlink(path.c_str());
  ASSERT_EQ(merged.events.size(), names.size());
  for (size_t number = 0; number < names.size(); ++number) {
    EXPECT_EQ(merged.events[number].name, names[number]);
    EXPECT_EQ(merged.events[number].books.total, (40 - number) * 20);
  }
}

TEST(Pprof, KeepsTimesAttributesAndTheReasonsForCutsThroughAMerge) {
  Profile profile = ProfileOf({{"cycles", "f", 5}, {"cycles", "f", 7}, {"cycles", "g", 28}});
  profile.contexts = {{.time_ns = 123, .unknown = {{"level", "L3"}}}};
  profile.samples[1].context = 0;
  profile.stacks[2].cut = PA_CUT_TOO_DEEP;
  Merger merger;
  ASSERT_TRUE(merger.Add(ReadProfile(FormatPprof(profile, {})).value().profile).ok());
  const Profile read = std::move(merger).Finish();
  ASSERT_EQ(read.samples.size(), 3);
  EXPECT_TRUE(read.contexts == profile.contexts);
  for (const Sample& sample : read.samples)
    EXPECT_EQ(sample.context, sample.weight.value == 7 ? 0 : kNoContext);
  EXPECT_TRUE(read.tasks.at(0).labels.empty());
  EXPECT_THAT(BooksLines(read), HasSubstr("cut short: 70.00% too-deep (deeper than the limit)\n"));
  EXPECT_EQ(Json::parse(FormatProfileJson(read, {}))["cuts"],
            Json::parse(R"([{"reason": "too-deep", "values": {"cycles": 28}}])"));
}

TEST(Pprof, KeepsEverythingThatAReportShows) {
  Profile profile = ProfileOf({{"cycles:u", "f", 5},
                               {"cycles/u/", "[lost]", 6},
                               {"cycles:u", "", 7},
                               {"cycles:u", "k", 8},
                               {"cycles:u", "", 9}});
  profile.hosts = {{"h", "6.1", "x86_64", "model", "0-7", {{"cpu", "0-7"}}}};
  profile.hosts[0].pmus[0].capabilities.Add("max_precise", "3");
  profile.modules.push_back({"[kernel]"});
  profile.locations[1].calls = {{"f", "f.c", 3}, {"inlined", "i.h", 9}};
  profile.locations[3].address = 0x1234;
  profile.locations[3].offset_in_function = 0x34;
  profile.locations[4] = {1, 0xffffffff81000000, 0, true, {{"k"}}};
  profile.locations[5] = {1, 0, 0, true, {Call{}}};
  profile.stacks[1].locations = {2};
  profile.stacks[2].cut = PA_CUT_TOO_DEEP;
  profile.events[1].scaled_lost = 11;
  profile.events[1].books.unsampled = -4;
  profile.events.push_back(
      {.id = 9, .name = "power/energy-pkg/", .unit = "Joules", .scale = 0.25, .scaled_total = 8});
  const Profile read = ReadProfile(FormatPprof(profile, {})).value().profile;
  const View view{.sort = {SortKey::kCpu, SortKey::kCgroup}};
  EXPECT_EQ(FormatProfileJson(read, view), FormatProfileJson(profile, view));
  EXPECT_EQ(FoldedBy(read, "cycles/u/"), "[lost] 11\napp;[lost] 6\n");
  EXPECT_TRUE(read.locations[1].calls == profile.locations[1].calls);
  EXPECT_EQ(read.locations[3].offset_in_function, 0x34);
  EXPECT_EQ(read.samples[0].weight.samples, 100);
}

TEST(Pprof, ACutFileIsRefusedWhereverItIsCut) {
  const std::string packed = FormatPprof(ProfileOf({{"cycles", "f", 5}}), {});
  for (const std::string& whole : {packed, Gunzip(packed, kMaxFileBytes).value()}) {
    ASSERT_TRUE(ReadProfile(whole).ok());
    for (size_t size = 2; size < whole.size(); ++size)
      EXPECT_FALSE(ReadProfile(whole.substr(0, size)).ok()) << size;
  }
}

TEST(Pprof, DamageIsRefusedOrGivesAProfileWhoseIndexesHold) {
  const std::string whole =
      Gunzip(FormatPprof(ProfileOf({{"cycles", "f", 5}, {"faults", "g", 6}}), {}), kMaxFileBytes)
          .value();
  std::mt19937 random(7);
  int refused = 0;
  for (int round = 0; round < 1500; ++round) {
    std::string damaged = whole;
    damaged[random() % (round % 2 == 0 ? 250 : damaged.size())] = static_cast<char>(random());
    const auto loaded = ReadProfile(damaged);
    refused += loaded.ok() ? 0 : 1;
    if (!loaded.ok()) continue;
    EXPECT_THAT(FormatProfileJson(Merged({loaded->profile}), {}), HasSubstr("stacks"));
  }
  EXPECT_GT(refused, 500);
}

TEST(Pprof, ANewerVersionAndAnOversizedFileAreRefused) {
  const std::string whole = Gunzip(Fixture("version-1.pb.gz"), kMaxFileBytes).value();
  EXPECT_THAT(
      CauseOfRefusing(absl::StrReplaceAll(whole, {{"format version 1", "format version 9"}})),
      HasSubstr("use a newer one"));
  const std::string mebibyte = Gzip(std::string(1 << 20, 'a'));
  std::string bomb;
  for (int copy = 0; copy < 4096; ++copy) bomb += mebibyte;
  EXPECT_THAT(CauseOfRefusing(bomb), HasSubstr("limit of 256 MiB"));
}

TEST(Pprof, WhatWeWriteOpensThoughItWouldFoldToGigabytes) {
  Profile profile = ProfileOf({{"cycles", std::string(200'000, 'f'), 5}});
  profile.stacks[0].locations = std::vector<uint32_t>(16'000, 1);
  const Profile read = ReadProfile(FormatPprof(profile, {})).value().profile;
  EXPECT_EQ(read.events.at(0).books.total, 5);
  EXPECT_FALSE(CheckSizeSpeltOut(read).ok());
}

TEST(Pprof, WhatWeWriteOpensThoughItUnpacksToOver256Mib) {
  Profile profile = ProfileOf({{"cycles", "f", 5}});
  profile.locations[1].calls[0].file = std::string(257 << 20, 'f');
  EXPECT_EQ(UnpackProfile(FormatPprof(profile, {})).value().size() >> 28, 1);
}

TEST(Output, ThatWouldRepeatAHugeNameIsRefused) {
  Profile profile = ProfileOf({{"cycles", std::string(1 << 20, 'f'), 5}});
  EXPECT_TRUE(CheckSizeSpeltOut(profile).ok());
  profile.stacks[0].locations = std::vector<uint32_t>(900, 1);
  EXPECT_THAT(std::string(CheckSizeSpeltOut(profile).message()), HasSubstr("128 MiB"));
}

TEST(FoldedText, GivesTheSameHoweverItWasSaved) {
  const std::string clean = "[lost] 4\nalone 1\nmy app;[truncated];f(int, int);read_[k] 12\n";
  for (const std::string& text :
       {clean, Gzip(clean), "\ufeff" + absl::StrReplaceAll(clean, {{"\n", " \r\n\r\n"}}),
        absl::StrReplaceAll(clean, {{"\n", "\r"}}),
        absl::StrReplaceAll(clean, {{";", "; "}, {" 12\n", "\t12.0"}})}) {
    EXPECT_EQ(FoldedBy(ReadProfile(text).value().profile, ""), clean);
  }
  EXPECT_THAT(CauseOfRefusing("a;b 1 2\na;c 0 4\n"), HasSubstr("two numbers"));
  EXPECT_THAT(CauseOfRefusing("a 1\na;b 1.000"), HasSubstr("'1.000' may separate thousands"));
  EXPECT_EQ(FoldedBy(ReadProfile("a;b 12.000\na;c 1234.000\n").value().profile, ""),
            "a;b 12\na;c 1234\n");
  for (const char* value : {"1,234", "1.000.000", "-3", "many", "9223372036854775808"}) {
    EXPECT_THAT(CauseOfRefusing(absl::StrCat("a 1\na;b ", value)),
                HasSubstr(absl::StrCat("line 2 ends in '", value)));
  }
}

TEST(FoldedText, TakesEmptyStacksCommentsAndFractions) {
  const auto read = [](StringView text) { return FoldedBy(ReadProfile(text).value().profile, ""); };
  EXPECT_EQ(read("#made by a script\n#rate 99\n 12\n#1;f 3\n"), "#1;f 3\n[no frames] 12\n");
  // To round each would give 8.
  EXPECT_EQ(read("a;f 1.5\na;g 1.5\na;h 7\na;i 1.5\na;j 1.5\n"),
            "a;f 2\na;g 1\na;h 7\na;i 2\na;j 1\n");
  EXPECT_THAT(CauseOfRefusing("a;f 0.125\na;g 0.25\n"), HasSubstr("multiply"));
  EXPECT_THAT(CauseOfRefusing("a;f 1\n12\n"), HasSubstr("line 2 is not a stack"));
}

TEST(FoldedText, ALeafMayEndInANumber) {
  for (const char* text : {"a;f 3\na;worker 1 5\n", "a;worker 1 5\na;worker 2 7\n",
                           "a;level 1 5\nb;level 1;level 2 7\n"})
    EXPECT_EQ(FoldedBy(ReadProfile(text).value().profile, ""), text);
}

TEST(Times, AreAgoOrRfc3339) {
  constexpr uint64_t kSecond = 1'000'000'000;
  EXPECT_EQ(*ParseTimeNs(" 10M ", 1000 * kSecond), 400 * kSecond);
  EXPECT_EQ(*ParseTimeNs("2d ago", 200'000 * kSecond), 27'200 * kSecond);
  EXPECT_EQ(*ParseTimeNs("1970-01-01t02:00:01+01:00", 0), 3601 * kSecond);
  EXPECT_THAT(std::string(ParseTimeNs("2026-01-31T14:05:00", 0).status().message()),
              HasSubstr("zone"));
}

}  // namespace
}  // namespace pmuagent
