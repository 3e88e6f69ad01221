#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "agent/base/text.h"
#include "agent/render/text/short_names.h"
#include "agent/render/text/text_report.h"
#include "agent/render/text/top_screen.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(ShortName, LeavesOutTheLeastTellingPartFirst) {
  const std::string name =
      "shop::db::Index<std::pair<int, std::vector<char>>>::insert(int, bool (*)(int))";
  EXPECT_EQ(ShortName(name, 100), name);
  EXPECT_EQ(ShortName(name, 70), "shop::db::Index<std::pair<int, std::vector<char>>>::insert(…)");
  EXPECT_EQ(ShortName(name, 45), "shop::db::Index<std::pair<…>>::insert(…)");
  EXPECT_EQ(ShortName(name, 22), "…Index<…>::insert(…)");
  EXPECT_EQ(ShortName("Out<char, long>::operator<<", 20), "Out<…>::operator<<");
  EXPECT_EQ(ShortName("com.example.shop.Cart.total", 12), "…Cart.total");
  EXPECT_EQ(ShortName("日本語の名前です", 9), "日本…です");
}

Profile WideProfile() {
  const std::string name =
      "a_namespace::AClass<with, many, template, arguments, indeed>::the_point";
  return ProfileOf({{"cycles", name, 9'000'000},
                    {"instructions", name, 1'000'000},
                    {"cache-misses", name, 50},
                    {"cycles", "other", 1'000'000},
                    {"instructions", "other", 7'000'000}});
}

TEST(TerminalReport, FitsKeepsTheSymbolAndBeginsWithTheAnswer) {
  const Profile profile = WideProfile();
  View view = ViewOf(profile, "");
  EXPECT_THAT(FormatTextReport(profile, view).value(),
              ContainsRegex("attributed.*indeed>::the_point.* main\n"));
  for (const size_t width : {50, 80, 100}) {
    view.width = width;
    const std::string text = FormatTextReport(profile, view).value();
    for (const StringView line : absl::StrSplit(text, '\n'))
      EXPECT_LE(DisplayWidth(line), width) << text;
    EXPECT_THAT(text, ContainsRegex("90.00% [^\n]*::the_point\n"));
    EXPECT_THAT(text, Not(ContainsRegex(" main\n|attributed")));
  }
}

TEST(TopScreen, SortsByAnyColumnAndKeepsItsRowWhenPaused) {
  const Profile profile = WideProfile();
  TopScreen top(ViewOf(profile, ""));
  const auto chosen = [&] {
    const TopScreen::Picture picture = top.Draw(80, 10);
    return picture.lines.at(picture.highlighted.value_or(0));
  };
  top.Show(profile);
  EXPECT_THAT(chosen(), HasSubstr("the_point"));
  for (int column = 0; column < 3; ++column) top.Press(TopScreen::kRight);
  EXPECT_THAT(chosen(), HasSubstr("other"));
  top.Press(TopScreen::kDown);
  top.Type(" ");
  top.Show(ProfileOf({{"cycles", "new", 1}}));
  EXPECT_THAT(chosen(), HasSubstr("the_point"));
  for (size_t height = 0; height < 8; ++height)
    EXPECT_EQ(top.Draw(height * 3, height).lines.size(), std::max<size_t>(height, 1));
}

}  // namespace
}  // namespace pmuagent
