#include "agent/fleet/spool.h"

#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/codecs/window_name.h"
#include "agent/formats/loading/loader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

namespace fs = std::filesystem;

class SpoolTest : public testing::Test {
 protected:
  ~SpoolTest() override { fs::remove_all(settings_.folder); }

  void Reopen() {
    spool_.reset();
    spool_ = Spool::Open(settings_).value();
  }

  // The window of second N has N cycles.
  void AddWindows(uint64_t first, uint64_t last, bool is_to_be_sent = false) {
    for (uint64_t second = first; second <= last; ++second) {
      Profile window = ProfileOf({{"cycles", "f", second}});
      window.start_ns = second * kNsPerSecond;
      window.end_ns = window.start_ns + kNsPerSecond;
      ASSERT_TRUE(spool_->Add(window.start_ns, FormatPprof(window, {}), is_to_be_sent).ok());
    }
  }

  std::string PathOf(uint64_t second, const char* ending = kWindowEnding) const {
    return settings_.folder + "/" + WindowFileName(second * kNsPerSecond, ending);
  }

  size_t FileCount() const { return std::distance(fs::directory_iterator(settings_.folder), {}); }

  uint64_t Cycles(const LoadOptions& options = {}) const {
    return LoadProfiles({settings_.folder}, options).value().profile.events.at(0).books.total;
  }

  SpoolSettings settings_{.folder = absl::StrCat(testing::TempDir(), "spool-", getpid()),
                          .most_age_ns = 3600 * kNsPerSecond,
                          .pack_after_ns = 0};
  std::unique_ptr<Spool> spool_ = Spool::Open(settings_).value();
};

TEST_F(SpoolTest, KeepsToItsLimitsAndRemembersWhatIsUnsent) {
  settings_.most_bytes = 3500;
  Reopen();
  EXPECT_FALSE(Spool::Open(settings_).ok());
  for (uint64_t second = 1; second <= 4; ++second)
    ASSERT_TRUE(spool_->Add(second * kNsPerSecond, std::string(1000, 'x'), true).ok());
  spool_->MarkDone("19700101T000003.000000Z.pb.gz");
  EXPECT_EQ(spool_->usage().removed_unsent, 1);
  fs::last_write_time(PathOf(2), fs::file_time_type::clock::now() - std::chrono::hours(2));
  Reopen();
  EXPECT_THAT(spool_->Unsent(), testing::ElementsAre("19700101T000004.000000Z.pb.gz"));
  EXPECT_EQ(spool_->usage().bytes, 2000);
  EXPECT_EQ(FileCount(), 3);
}

TEST_F(SpoolTest, APackHasEachOfItsWindowsAndItsTime) {
  AddWindows(1, 50);
  ASSERT_TRUE(spool_->Pack().ok());
  EXPECT_EQ(FileCount(), 1 + 5);
  EXPECT_EQ(Cycles(), 50 * 51 / 2);
  EXPECT_EQ(Cycles({.times = {10 * kNsPerSecond, 13 * kNsPerSecond}}), 10 + 11 + 12);
  uint64_t bytes = 0;
  for (const auto& file : fs::directory_iterator(settings_.folder)) bytes += file.file_size();
  for (int run = 0; run < 2; ++run, Reopen()) {
    EXPECT_EQ(spool_->usage().windows, 50);
    EXPECT_EQ(spool_->usage().bytes, bytes);
  }
}

TEST_F(SpoolTest, PacksNoWindowThatIsYoungUnsentOrDamaged) {
  settings_.pack_after_ns = 600 * kNsPerSecond;
  Reopen();
  AddWindows(1, 1, true);
  AddWindows(2, 47);
  ASSERT_TRUE(spool_->Pack().ok());
  EXPECT_FALSE(fs::exists(PathOf(2, kPackEnding)));
  fs::resize_file(PathOf(3), 100);
  settings_.pack_after_ns = 0;
  Reopen();
  for (int call = 0; call < 2; ++call) ASSERT_TRUE(spool_->Pack().ok());
  EXPECT_TRUE(fs::exists(PathOf(2, kPackEnding)));
  EXPECT_TRUE(fs::exists(PathOf(1)) && fs::exists(PathOf(3)));
  EXPECT_EQ(Cycles(), 47 * 48 / 2 - 3);
}

TEST_F(SpoolTest, AWindowThatACrashHasLeftBesideItsPackCountsOnce) {
  AddWindows(1, 45);
  const std::string first = ReadFile(PathOf(1)).value();
  const std::string last = ReadFile(PathOf(45)).value();
  ASSERT_TRUE(spool_->Pack().ok());
  std::ofstream(PathOf(1)) << first;
  std::ofstream(PathOf(45)) << last;
  EXPECT_EQ(Cycles(), 45 * 46 / 2);
  Reopen();
  EXPECT_EQ(FileCount(), 1);
  EXPECT_EQ(spool_->usage().windows, 45);
}

TEST_F(SpoolTest, APackIsRemovedOnceItsNewestWindowIsTooOld) {
  AddWindows(1, 45);
  const auto written = fs::file_time_type::clock::now() - std::chrono::minutes(30);
  for (uint64_t second = 1; second <= 45; ++second)
    fs::last_write_time(PathOf(second), written - std::chrono::seconds(45 - second));
  Reopen();
  ASSERT_TRUE(spool_->Pack().ok());
  EXPECT_EQ(fs::last_write_time(PathOf(1, kPackEnding)), written);
  settings_.most_age_ns = 1200 * kNsPerSecond;
  Reopen();
  EXPECT_EQ(spool_->usage().removed, 45);
  EXPECT_EQ(FileCount(), 0);
}

TEST_F(SpoolTest, APackThatIsCutShortGivesItsFirstWindowsUnlessStrict) {
  AddWindows(1, 45);
  ASSERT_TRUE(spool_->Pack().ok());
  fs::resize_file(PathOf(1, kPackEnding), fs::file_size(PathOf(1, kPackEnding)) - 1);
  EXPECT_EQ(Cycles(), 44 * 45 / 2);
  EXPECT_FALSE(LoadProfiles({settings_.folder}, {.strict = true}).ok());
  EXPECT_FALSE(LoadProfiles({PathOf(1, kPackEnding)}, {}).ok());
}

TEST_F(SpoolTest, TheWindowsOfTheLastReleaseStayWholeInAPack) {
  const std::string release = FIXTURES "/release-81048dc/spool";
  for (const auto& file : fs::directory_iterator(release)) {
    if (const std::optional<uint64_t> start_ns = StartOfWindowFile(file.path().filename())) {
      ASSERT_TRUE(spool_->Add(*start_ns, ReadFile(file.path()).value(), false).ok());
    }
  }
  AddWindows(1, 41);
  ASSERT_TRUE(spool_->Pack().ok());
  ASSERT_EQ(FileCount(), 1);
  const Profile profile =
      LoadProfiles({settings_.folder}, {.times = {100 * kNsPerSecond}}).value().profile;
  for (const char* event : {"cpu-clock", "page-faults"})
    EXPECT_EQ(FoldedBy(profile, event), ReadFile(absl::StrCat(release, ".", event, ".folded")));
}

}  // namespace
}  // namespace pmuagent
