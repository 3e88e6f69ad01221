// Runs the recorder, the unwinder, the sandbox and the symbolizer on captured samples, without
// root. The expected stacks are the calls in tests/fixtures/replay/nested.c.
#include <future>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "agent/base/files.h"
#include "agent/collect/recorder/recorder.h"
#include "agent/collect/sources/replay_source.h"
#include "agent/collect/symbolize/file_namer.h"
#include "agent/collect/symbolize/profile_builder.h"
#include "agent/profile/model/cuts.h"
#include "agent/target/elf/symbol_reader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

class Replay : public testing::Test {
 protected:
  void SetUp() override {
#ifndef __x86_64__
    GTEST_SKIP() << "the capture is of x86-64 code";
#endif
  }

  void Start() {
    source_ = ReplaySource::Parse(capture_.dump(), FIXTURES "/replay").value();
    recorder_.emplace(host_, *source_, *sandbox_, options_, std::vector<Event>(1));
    ASSERT_TRUE(recorder_->Start().ok());
  }
  void Play() { ASSERT_TRUE(recorder_->Run(0, {}).ok()); }
  Profile Finish() { return BuildProfile(recorder_->Finish().value(), namer_); }
  Profile PlayOnce() {
    Start();
    Play();
    return Finish();
  }

  nlohmann::json capture_ = nlohmann::json::parse(ReadFile(FIXTURES "/replay/nested.json").value());
  RecordOptions options_;
  const Machine machine_ = Machine::Read(kHostSysfs, "").value();
  RecordedHost host_{machine_, ProcFs("/proc")};
  const std::unique_ptr<Sandbox> sandbox_ = Sandbox::Start().value();
  FileNamer namer_{*sandbox_, {}, true};
  std::unique_ptr<ReplaySource> source_;
  std::optional<Recorder> recorder_;
};

TEST_F(Replay, UnwindsAndNamesEachSample) {
  const Profile profile = PlayOnce();
  std::string recursion;
  for (int depth = 1; depth < 512; ++depth) recursion += "recurse;";
  EXPECT_EQ(FoldedBy(profile, "cycles"), "nested;[truncated];" + recursion +
                                             "leaf 100\n"
                                             "nested;_start;run;large_frame;leaf 1\n"
                                             "nested;_start;run;sized_at_run_time;leaf 10\n");
  EXPECT_EQ(AddUpCuts(profile)[PA_CUT_TOO_DEEP][0].value, 100);
  EXPECT_EQ(profile.agent.samples_finished_in_agent, 3);
}

TEST_F(Replay, AStackThatWasNotCopiedIsCutForThatReason) {
  capture_["samples"][1]["stack"] = "";
  EXPECT_EQ(AddUpCuts(PlayOnce())[PA_CUT_UNREADABLE_STACK][0].value, 10);
}

TEST_F(Replay, AFileThatIsGoneCostsTheNamesButNoCount) {
  capture_["mappings"][0]["path"] = "absent";
  std::map<pa_cut_reason, Columns> cuts = AddUpCuts(PlayOnce());
  // Only sized_at_run_time has a frame pointer to walk by.
  EXPECT_EQ(cuts[PA_WHOLE][0].value, 10);
  EXPECT_EQ(cuts[PA_CUT_NO_UNWIND_INFO][0].value, 101);
}

TEST_F(Replay, AClosedWindowStaysAsItIsWhileTheRecordingGoesOn) {
  options_.has_windows = options_.capacities.is_frugal = true;
  Start();
  Play();
  std::promise<absl::StatusOr<RawWindow>> first;
  ASSERT_TRUE(recorder_
                  ->CloseWindow(
                      [&](absl::StatusOr<RawWindow> window) { first.set_value(std::move(window)); })
                  .ok());
  RawWindow closed = first.get_future().get().value();
  Play();
  Play();
  EXPECT_THAT(FoldedBy(Finish(), "cycles"), testing::HasSubstr(";sized_at_run_time;leaf 20\n"));
  EXPECT_THAT(FoldedBy(BuildProfile(std::move(closed), namer_), "cycles"),
              testing::HasSubstr(";sized_at_run_time;leaf 10\n"));
}

TEST(FileNamer, ReadsDwarfOnceForEachOffsetAcrossWindows) {
  const std::unique_ptr<Sandbox> sandbox = Sandbox::Start().value();
  const std::string path = testing::TempDir() + "named-" + std::to_string(getpid());
  ASSERT_EQ(std::system(absl::StrCat("echo 'int main() {}' | cc -g -xc - -o ", path).c_str()), 0);
  TargetFile file{
      .id = PA_FIRST_FILE_ID, .path = path, .file = ShareTargetFd(OpenRegularFile(path))};
  const std::unique_ptr<ElfFile> elf = ElfFile::Open(OpenRegularFile(path));
  unlink(path.c_str());
  file.version.status = StatusOf(*file.file);
  const uint64_t main =
      *elf->OffsetOfAddress(SymbolReader::Open(*elf, SHT_SYMTAB)->Find("main")->st_value);

  FileNamer namer(*sandbox, {.source_lines = true}, true);
  const auto name_window = [&](const std::vector<uint64_t>& offsets) {
    const std::vector<NamedOffset> names = namer.Name(file, offsets).value();
    for (const NamedOffset& named : names) {
      EXPECT_EQ(named.name.at(0).function, "main");
      EXPECT_EQ(named.name.at(0).line, 1);
    }
    namer.EndWindow();
    return namer.dwarf_lookups();
  };
  EXPECT_EQ(name_window({main}), 1);
  EXPECT_EQ(name_window({main}), 1);
  EXPECT_EQ(name_window({main, main + 4}), 2);
}

}  // namespace
}  // namespace pmuagent
