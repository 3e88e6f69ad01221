// The fields of the model, through the text that files have for them.
#include <gmock/gmock.h>

#include "agent/formats/codecs/otlp.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/codecs/stored_names.h"
#include "agent/formats/loading/loader.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/output_size.h"
#include "agent/profile/model/stack_summary.h"
#include "agent/profile/view/filter.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

TEST(StoredNames, LoseTheirFileOnlyIfItIsTheCallsOwn) {
  for (const auto& [name, file, bare] : std::vector<std::array<std::string, 3>>{
           {"work (util.py)", "/app/util.py", "work"},
           {"work (app/util.py:12)", "/srv/app/util.py", "work"},
           {"a (b) (copy (2).rb)", "/copy (2).rb", "a (b)"},
           {"sleep (C function)", "", "sleep"},
           {"work (util.py:13)", "/app/util.py", "work (util.py:13)"},
           {"work (til.py)", "/app/util.py", "work (til.py)"},
           {"call(void (*)())", "/call.cc", "call(void (*)())"}}) {
    Call call{.function = name, .file = file, .start_line = 12};
    SplitStoredName(call);
    EXPECT_EQ(call.function, bare);
    EXPECT_EQ(NameOf(call), name);
  }
}

TEST(StoredNames, AFileThatIsPartOfANameCountsTowardsTheLimitOfAnOutput) {
  Profile profile = ProfileOf({{"cycles", "f", 1}});
  profile.locations.front().calls = {
      {.function = "f", .file = std::string(100'000, 'x'), .telling_parts = 1}};
  profile.stacks.front().locations = std::vector<uint32_t>(2000);
  EXPECT_FALSE(CheckSizeSpeltOut(profile).ok());
}

TEST(StoredNames, AFocusMatchesTheNameAsItIsShown) {
  for (const auto& [pattern, kept] : {std::pair{"^read$", 0}, {R"(^read \(io.py\)$)", 1}}) {
    Profile profile = ProfileOf({{"cycles", "f", 1}});
    profile.locations.front().calls = {{.function = "read", .file = "/io.py", .telling_parts = 1}};
    SampleFilter::Make("", "", pattern).value().Apply(profile);
    EXPECT_EQ(profile.samples.size(), kept) << pattern;
  }
}

Profile ProfileWithContext() {
  Profile profile = ProfileOf({{"off-cpu", "waits", 5}});
  const auto add = [&](Call call, bool in_kernel = false) -> uint32_t {
    profile.locations.push_back(
        {.address = 0x40, .in_kernel = in_kernel, .calls = {std::move(call)}});
    return profile.locations.size() - 1;
  };
  const std::vector<uint32_t> frames = {add({"main"}), add({"flush", "/app/lock.py", 3, 1, 1}),
                                        add({}), add({"futex_wake"}, true)};
  profile.contexts = {{.time_ns = 0x1122334455667788,
                       .data = DataAccess{"counters", 0x1000, 5, true},
                       .waker = Waker{"holder", static_cast<uint32_t>(profile.stacks.size())}}};
  profile.stacks.push_back({frames, PA_CUT_TOO_DEEP});
  profile.samples.front().context = 0;
  return profile;
}

TEST(StoredContexts, AWakerKeepsItsStackThroughAFileAndAMerge) {
  const Profile written = ProfileWithContext();
  const Profile read = Merged({ProfileOf({{"off-cpu", "other", 1}}),
                               ReadProfile(FormatPprof(written, {})).value().profile});
  const SampleContext& context = read.ContextOf(read.samples.back());
  EXPECT_EQ(context.data, written.contexts.front().data);
  const Waker waker = context.waker.value_or(Waker{});
  EXPECT_THAT(FrameNamesOf(read, read.stacks[waker.stack]),
              testing::ElementsAre("[truncated]", "main", "flush (lock.py)",
                                   testing::EndsWith("+0x40]"), "futex_wake_[k]"));
  EXPECT_EQ(SummaryOf(read, waker.comm, waker.stack), "holder: flush (lock.py)");
}

TEST(StoredContexts, AFunctionThatOnlyAWakerRanIsNotSuggested) {
  EXPECT_THAT(std::string(NoSuchFunction(ProfileWithContext(), "futex_wak").message()),
              testing::Not(testing::HasSubstr("futex_wake")));
}

TEST(StoredContexts, ReachOtlp) {
  const std::string request = EncodeOtlp(ProfileWithContext(), {}, "1");
  // The last is field 5 of a sample: its packed times.
  for (const char* part : {"pmuagent.data", "counters", "pmuagent.waker_frames",
                           ";main;flush (lock.py);", "\x2a\x08\x88\x77\x66\x55\x44\x33\x22\x11"})
    EXPECT_THAT(request, testing::HasSubstr(part));
}

}  // namespace
}  // namespace pmuagent
