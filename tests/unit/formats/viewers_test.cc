#include <gmock/gmock.h>

#include "agent/formats/codecs/json.h"
#include "agent/formats/codecs/viewer_formats.h"
#include "tests/unit/profile/made_up_timelines.h"

namespace pmuagent {
namespace {

TEST(Viewers, SpeedscopesAxisIsTheTime) {
  const Profile profile = TwoBursts();
  const Json file = Json::parse(FormatSpeedscope(profile, ViewOf(profile, "")));
  EXPECT_EQ(file["shared"]["frames"],
            Json::parse(R"([{"name":"main"},{"name":"early"},{"name":"late"}])"));
  EXPECT_EQ(file["profiles"][0]["samples"], Json::parse("[[0,1],[],[0,2]]"));
  EXPECT_EQ(file["profiles"][0]["weights"], Json::parse("[100000000,2900000000,100000000]"));
}

TEST(Viewers, FirefoxsSamplesHaveTheirTimesAndWeights) {
  const Profile profile = TwoBursts();
  const Json file = Json::parse(FormatFirefoxProfile(profile, ViewOf(profile, "")));
  const Json& samples = file["threads"][0]["samples"];
  EXPECT_EQ(file["shared"]["stackTable"],
            Json::parse(R"({"prefix":[null,0,0],"frame":[0,1,2],"length":3})"));
  EXPECT_EQ(samples["stack"], Json::parse("[1,null,null,2,null]"));
  EXPECT_EQ(samples["time"], Json::parse("[50,100,3000,3050,3100]"));
  EXPECT_EQ(samples["weight"], Json::parse("[100,0,0,100,0]"));
}

}  // namespace
}  // namespace pmuagent
