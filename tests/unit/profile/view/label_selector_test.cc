#include "agent/profile/view/label_selector.h"

#include <gmock/gmock.h>

namespace pmuagent {
namespace {

TEST(LabelSelector, TakesWhatPeopleTypeAndMatchesAsPrometheusDoes) {
  for (const char* text :
       {R"({service_name="a b",host=~"web-\\d+"})", R"( service_name = 'a b', host=~web-\d+, )",
        R"({ service_name=="a b" , host =~ "web-\d+" })"}) {
    const LabelSelector selector = LabelSelector::Parse(text).value();
    EXPECT_EQ(selector.ToString(), R"({service_name="a b",host=~"web-\\d+"})");
    EXPECT_TRUE(selector.Matches({{"service_name", "a b"}, {"host", "web-12"}}));
    EXPECT_FALSE(selector.Matches({{"service_name", "a b"}, {"host", "web-12x"}}));
  }
  EXPECT_TRUE(LabelSelector::Parse(R"({pod="",zone!="a"})")->Matches({}));
  EXPECT_EQ(LabelSelector().ToString({{"comm", "\"}\\"}}), R"({comm="\"}\\"})");
  for (const char* text : {"{host}", "{host=\"a\"", "host=~'('", "a=1 b=2"})
    EXPECT_FALSE(LabelSelector::Parse(text).ok()) << text;
}

}  // namespace
}  // namespace pmuagent
