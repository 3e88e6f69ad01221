#include "agent/collect/session/lifetime.h"

#include <gmock/gmock.h>

#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// A negative status stands for a run that fails, and 130 for one that a signal ends.
std::pair<int, Repetition> RepeatWith(const std::vector<int>& statuses) {
  size_t made = 0;
  int kept = 0;
  const auto run = [&](bool& was_stopped) -> absl::StatusOr<int> {
    const int status = statuses.at(made++);
    was_stopped = status == 130;
    return status < 0 ? absl::StatusOr<int>(Failure("no room")) : status;
  };
  const Repetition repetition = Repeat(statuses.size(), run, [&] {
                                  ++kept;
                                  return absl::OkStatus();
                                }).value();
  return {kept, repetition};
}

TEST(Repeat, KeepsTheRunsBeforeOneThatIsCutShortFailsOrEndsOtherwise) {
  using testing::FieldsAre;
  using testing::HasSubstr;
  EXPECT_THAT(RepeatWith({2, 2, 2}), FieldsAre(3, FieldsAre(2, "")));
  EXPECT_THAT(RepeatWith({0, 0, 130, 0}), FieldsAre(2, FieldsAre(0, "")));
  EXPECT_THAT(RepeatWith({130, 0}), FieldsAre(1, FieldsAre(130, "")));
  EXPECT_THAT(RepeatWith({0, -1, 0}), FieldsAre(1, FieldsAre(1, "no room")));
  EXPECT_THAT(RepeatWith({0, 0, 7}), FieldsAre(2, FieldsAre(7, HasSubstr("run 3 of COMMAND"))));
}

TEST(RunRequest, ItsSubjectHasArgumentsOnlyIfTheyAreAskedFor) {
  RunRequest request{
      .options = {
          .target = {.comm = "io", .command = true, .command_words = {"/opt/my app", "--key=1"}}}};
  EXPECT_EQ(NameOf(SubjectOf(request)), "`'my app'`, threads named io");
  request.keeps_arguments = true;
  EXPECT_EQ(NameOf(SubjectOf(request)), "`'/opt/my app' --key=1`, threads named io");
  request.options.target.command = false;
  EXPECT_EQ(NameOf(SubjectOf(request)), "threads named io");
}

}  // namespace
}  // namespace pmuagent
