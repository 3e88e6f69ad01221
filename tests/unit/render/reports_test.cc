#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "agent/formats/codecs/folded.h"
#include "agent/profile/analysis/derived_columns.h"
#include "agent/render/text/text_report.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// main calls hot, which recurses; an unnamed function has a cut stack and few samples.
Profile ThreeEvents() {
  Profile profile{.modules = {{"/bin/app"}}, .tasks = {{.comm = "app"}}};
  profile.locations = {
      {.calls = {{"main"}}}, {.calls = {{"h;t"}}}, {.address = 0x10, .calls = {Call{}}}};
  profile.stacks = {{{0, 1, 1}, PA_WHOLE}, {{2}, PA_CUT_UNKNOWN}};
  profile.events = {
      {.id = 0, .origin = 0, .name = "cycles", .meaning = Meaning::kCycles, .has_stacks = true},
      {.id = 3,
       .origin = 1,
       .name = "instructions",
       .meaning = Meaning::kInstructions,
       .has_stacks = true},
      {.id = 7, .origin = 2, .name = "misses", .meaning = Meaning::kMisses, .has_stacks = true}};
  profile.samples = {{0, 0, 0, 0, {3000, 90}},
                     {0, 0, 1, 3, {6000, 90}},
                     {0, 0, 0, 7, {30, 30}},
                     {0, 1, 0, 0, {1000, 2}},
                     {0, 1, 0, 3, {500, 1}}};
  return profile;
}

View By(const Profile& profile, const char* event) {
  return {.value = *ChooseValue(profile.events, event)};
}

TEST(TextReport, GivesSharesCountsAndRatios) {
  const Profile profile = ThreeEvents();
  const std::string text = FormatTextReport(profile, By(profile, "")).value();
  EXPECT_THAT(text, ContainsRegex("75.00% +3000 +75.00% +92.31% +6000 +92.31% +2.00 +100.00% +30 "
                                  "+100.00% +5.00 +app +app +h;t"));
  EXPECT_THAT(text, ContainsRegex("0.00% +0 +75.00% [^\n]* main"));
  EXPECT_THAT(text, HasSubstr("~0.50"));
}

TEST(Reports, ValuesKeepTheirNamesWhenAnyEventIsRemoved) {
  const std::map<std::string, std::string> folded = {
      {"cycles", "app;[truncated];[app+0x10] 1000\napp;main;h:t;h:t 3000\n"},
      {"instructions", "app;[truncated];[app+0x10] 500\napp;main;h:t;h:t 6000\n"},
      {"misses", "app;main;h:t;h:t 30\n"}};
  const std::map<std::string, std::string> cell = {
      {"cycles", " 3000 "}, {"instructions", " 6000 "}, {"misses", " 30 "}};
  for (int removed = 0; removed < 3; ++removed) {
    Profile profile = ThreeEvents();
    profile.events.erase(profile.events.begin() + removed);
    const std::string text = FormatTextReport(profile, By(profile, "")).value();
    const auto column_of = [&](const std::string& part) {
      return text.rfind(part, text.find("h;t")) -
             text.rfind('\n', text.rfind(part, text.find("h;t")));
    };
    const std::string& second = profile.events[1].name;
    EXPECT_LT(column_of(cell.at(profile.events[0].name)), column_of(second + " -")) << text;
    EXPECT_GT(column_of(cell.at(second)), column_of(second + " -")) << text;
    for (const Event& event : profile.events) {
      EXPECT_EQ(FormatFolded(profile, By(profile, event.name.c_str())), folded.at(event.name));
    }
  }
}

TEST(Reports, ShowWhatWasLostAndSumUncoreUnits) {
  Profile profile = ThreeEvents();
  profile.events[0].scaled_lost = 44;
  for (const EvselId id : {8, 9}) {
    profile.events.push_back({.id = id,
                              .origin = 3,
                              .name = "imc",
                              .requested = "imc/r/",
                              .unit = "MiB",
                              .scale = 0.5,
                              .scaled_total = id});
  }
  EXPECT_THAT(FormatFolded(profile, By(profile, "")), testing::StartsWith("[lost] 44\n"));
  EXPECT_THAT(FormatTextReport(profile, By(profile, "")).value(),
              AllOf(HasSubstr("[lost]"), ContainsRegex("8.50 MiB +imc/r/, sum of 2")));
}

}  // namespace
}  // namespace pmuagent
