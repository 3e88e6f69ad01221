#include "agent/target/runtimes/described_code.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/target/runtimes/name_budget.h"
#include "agent/target/runtimes/nearest_scope.h"
#include "pmuagent/code_notices.h"

namespace pmuagent {
namespace {

constexpr uint64_t CodeId(uint64_t number) { return number * (PA_POSITION_MASK + 1); }

// Below the position 10 it is in `caller` at line 3, and below 20 in a call that is inlined there.
CodeDescription WithAnInlinedCall() {
  return {"[jit]", {{"caller"}, {"callee"}}, {{0, 1}, {0, 3}, {1, 7, 1}}, {{10, 1}, {20, 2}}};
}

std::string NamesAt(const DescribedCode& code, uint64_t frame) {
  std::string names;
  for (const auto& call : code.NameOf(frame).name)
    absl::StrAppend(&names, call.function, ":", call.line, " ");
  return names;
}

TEST(DescribedCode, NamesAPositionWithItsInlinedCalls) {
  DescribedCode code;
  code.Add(CodeId(1), 1, WithAnInlinedCall());
  EXPECT_EQ(NamesAt(code, CodeId(1) + 9), "caller:3 ");
  EXPECT_EQ(NamesAt(code, CodeId(1) + 10), "caller:3 callee:7 ");
  EXPECT_EQ(NamesAt(code, CodeId(1) + 20), "caller:1 ");
  EXPECT_EQ(NamesAt(code, CodeId(2)), "");
}

TEST(DescribedCode, RefusesADescriptionThatLoopsOrPointsOutsideItself) {
  std::vector<CodeDescription> damaged(3, WithAnInlinedCall());
  damaged[0].scopes[2].caller = 2;
  damaged[1].scopes[2].function = 2;
  damaged[2].rows[1].scope = 3;
  for (const CodeDescription& description : damaged) {
    DescribedCode code;
    code.Add(CodeId(1), 1, description);
    EXPECT_FALSE(code.Touch(CodeId(1)));
  }
}

TEST(DescribedCode, OneProcessCannotTakeAllTheRoomAndIdleCodeGivesItBack) {
  DescribedCode code;
  CodeDescription large = WithAnInlinedCall();
  large.rows.resize((1 << 20) / sizeof(large.rows[0]));
  uint64_t count = 0;
  while (code.HasRoom(1) && count < 100) code.Add(CodeId(++count), 1, large);
  EXPECT_EQ(count, 32);
  EXPECT_TRUE(code.HasRoom(2));
  for (int window = 0; window < 3; ++window) {
    code.Touch(CodeId(1));
    code.Age();
  }
  EXPECT_TRUE(code.HasRoom(1));
  EXPECT_TRUE(code.Touch(CodeId(1)));
  EXPECT_FALSE(code.Touch(CodeId(2)));
}

TEST(NameBudget, LongNamesLeaveRoomForShortOnes) {
  NameBudget budget;
  int kept = 0;
  for (int count = 0; count < 100; ++count) {
    CodeName name = {{std::string(1 << 20, 'x')}};
    budget.Admit(name);
    kept += static_cast<int>(name.size());
  }
  EXPECT_EQ(kept, 63);
  EXPECT_TRUE(budget.has_refused());
  CodeName name = {{"main"}};
  budget.Admit(name);
  EXPECT_EQ(name.size(), 1);
}

TEST(NearestScopes, TheEndOfALoopBelongsToTheLoopAndNotToWhatFollowsIt) {
  // nop; nop (recorded); nop; jne to the start; nop; nop (recorded); nop; ret
  const auto rows = FindNearestScopes("\x90\x90\x90\x75\xfb\x90\x90\x90\xc3", 0, {{2, 1}, {7, 2}});
  std::string scopes;
  for (const auto& row : rows) scopes.resize(row.end, static_cast<char>('0' + row.scope));
  EXPECT_EQ(scopes, "111112200");
}

}  // namespace
}  // namespace pmuagent
