#include "agent/base/text.h"

#include <gtest/gtest.h>

namespace pmuagent {
namespace {

TEST(Text, UntrustedBytesBecomePrintable) {
  EXPECT_EQ(Printable("a\n\x1b[2J\xff\u009b\u00e9"), "a??[2J\ufffd?\u00e9");
}

TEST(Text, DurationsAsPeopleTypeThem) {
  EXPECT_EQ(*ParseDurationNs("1.5"), 1'500'000'000);
  EXPECT_EQ(*ParseDurationNs(" 500 MS\r"), 500'000'000);
  EXPECT_EQ(*ParseDurationNs("2m"), 120'000'000'000);
  for (const char* bad : {"", "0", "-1", "inf", "1,5", "9999999h"})
    EXPECT_FALSE(ParseDurationNs(bad).ok()) << bad;
}

}  // namespace
}  // namespace pmuagent
