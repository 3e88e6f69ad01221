#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "agent/base/text.h"
#include "agent/formats/codecs/stored_names.h"
#include "agent/formats/loading/loader.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/private_text.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::HasSubstr;

constexpr char kScript[] =
    "# a header\n"
    "worker 1  10/11 [001] 5.000100:     250000 cpu-clock:pppH: \n"
    "\tffffffff9a001234 do_read+0x14 ([kernel.kallsyms])\n"
    "\t            11a0 small+0x4 (inlined)\n"
    "\t            11a0 shop::sell(int, char (*)[2])+0x10 (/opt/my app (deleted))\n"
    "\t           27249 [unknown] (/usr/lib/libc.so.6)\n"
    "\n"
    "worker 1  10/12 [000] 5.500100:     750000 cpu-clock:pppH: \n"
    "\t            1200 main+0x1 (/opt/my app (deleted))\n"
    "\n"
    "      sh    99 6.000100:          7 page-faults:      7f0000001000 _start+0x0 "
    "(/usr/lib/ld.so)\n";

TEST(PerfScript, GivesTheSameHoweverItWasPassedOn) {
  const std::string text = kScript;
  const auto with = [&](const char* old, const char* other) {
    return absl::StrReplaceAll(text, {{old, other}});
  };
  for (const std::string& passed_on :
       {text, with("\n", "\r\n"), with("\t", "    "), with("\n\n", "\n"), with("\n", "\n> "),
        "\ufeffHere it is:\n$ perf script\n```\n" + text + "```\nThanks!\n"}) {
    const Profile profile = ReadProfile(passed_on).value().profile;
    EXPECT_EQ(FoldedBy(profile, "cpu-clock:pppH"),
              "worker 1;[libc.so.6+0x27249];shop::sell(int, char (*)[2]);small;do_read_[k] 250000\n"
              "worker 1;main 750000\n");
    EXPECT_EQ(FoldedBy(profile, "page-faults"), "sh;_start 7\n");
    EXPECT_NEAR(profile.duration_ns, 1e9, 1e3);
    EXPECT_EQ(profile.tasks.at(1).tid, 12);
  }
}

TEST(PerfScript, IsToldFromFoldedStacksAndFromRecordsThatAreNoSamples) {
  EXPECT_EQ(ReadProfile("pool 1 2 worker: idle;main;f 5\nx;y 3\n")
                .value()
                .profile.events.at(0)
                .books.total,
            8);
  const Profile profile =
      ReadProfile(
          "perf-exec 0 0.000000: PERF_RECORD_COMM: perf-exec:7/7\n"
          "app 7 U 9.500000: 5 cycles:\n\t981a7 __GI_malloc (inlined)\n\t115c main+0x4 (/app)\n")
          .value()
          .profile;
  ASSERT_EQ(profile.events.size(), 1);
  EXPECT_EQ(profile.tasks.at(0).comm, "app");
  EXPECT_EQ(profile.stacks.at(0).locations.size(), 2);
  EXPECT_THAT(std::string(ReadProfile("app 7/7\n\t    115c main (/app)\n").status().message()),
              HasSubstr("`perf script` with too few"));
}

TEST(PerfScript, AWrappedLineIsRefusedByItsNumber) {
  const std::string wrapped = absl::StrReplaceAll(kScript, {{"char (*)", "\nchar (*)"}});
  EXPECT_THAT(std::string(ReadProfile(wrapped).status().message()), HasSubstr("line 6 is neither"));
}

TEST(OtherFormats, AreNamed) {
  for (const auto& [bytes, name] : {std::pair{std::string("FLR\0\0\2", 6), "Flight Recorder"},
                                    {R"({"nodes":[{"id":1,"callFrame":{}}]})", ".cpuprofile"},
                                    {R"({"$schema":"https://www.speedscope.app/"})", "speedscope"},
                                    {"<!DOCTYPE html>", "a page"}}) {
    EXPECT_THAT(std::string(ReadProfile(bytes).status().message()), HasSubstr(name));
  }
}

TEST(PrivateText, ACommandKeepsOnlyItsProgramsName) {
  for (const auto& [target, kept] :
       {std::pair{"`/opt/bin/app --key=a/b `x` y`, on CPUs 1", "`app`, on CPUs 1"},
        {"`'/opt/my app' 'it''s'`", "`'my app'`"},
        {"the target of `perf record -p 1 -- x`", "the target of `perf record`"},
        {"`app secret`, threads named a`b", "`app`, threads named a`b"},
        {"`app 'x`, secret'`", "`app`"},
        {"a part of `a b`", "a part of `a`"},
        {"several commands", "several commands"},
        {"pid 12", "pid 12"}}) {
    Subject subject = SubjectFromStored(target);
    EXPECT_EQ(NameOf(subject), target);
    subject.command_line.clear();
    EXPECT_EQ(NameOf(subject), kept);
    EXPECT_EQ(subject, SubjectFromStored(kept));
  }
}

TEST(PrivateText, UrlsLoseTheirSecretsAndOtherNamesStay) {
  EXPECT_EQ(WithoutSecretsOfUrls("JS:f https://u:p@h/a@2/b.js?t=1#x"), "JS:f https://h/a@2/b.js");
  EXPECT_EQ(WithoutSecretsOfUrls("data:text/javascript;base64,AA/A"), "data:text");
  EXPECT_EQ(WithoutSecretsOfUrls("/src/a?b/data::read#2"), "/src/a?b/data::read#2");
}

TEST(PrivateText, TheKernelsAddressesAreTheSameWhereverItWasLoaded) {
  const auto addresses = [](uint64_t slide) {
    Profile profile{
        .modules = {{.is_kernel_image = true}, {"[xfs]"}},
        .locations = {{0, 0xffffffff81234567 + (slide << 21), 0, true, {{"read"}}},
                      {1, 0xffffffffc0000123 + (slide << 12), 0, true, {{"xfs_read"}}}}};
    HideKernelLayout(profile);
    return std::pair(profile.locations[0].address, profile.locations[1].address);
  };
  EXPECT_EQ(addresses(0), addresses(301));
}

}  // namespace
}  // namespace pmuagent
