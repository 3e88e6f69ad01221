#include <gtest/gtest.h>

#include "agent/base/files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace pmuagent {
namespace {

TEST(FuzzInputs, AreAllSurvived) {
  const std::vector<std::string> names = ListDirectory(FIXTURES "/fuzz");
  ASSERT_FALSE(names.empty());
  for (const std::string& name : names) {
    const std::string input = *ReadFile(FIXTURES "/fuzz/" + name);
    EXPECT_EQ(LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size()),
              0);
  }
}

}  // namespace
}  // namespace pmuagent
