// Replays the samples of tests/fixtures/runtimes, as they are and with damage.
#include <sys/mman.h>

#include <random>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/base/text.h"
#include "agent/target/runtimes/cpython/shared.h"
#include "agent/target/runtimes/php/shared.h"
#include "tests/unit/target/runtimes/captured_sample.h"

#ifdef PA_X86_64
namespace pmuagent {
namespace {

class CapturedSamples : public testing::TestWithParam<const char*> {
 protected:
  void Load(const std::string& name) {
    const std::string path = absl::StrCat(FIXTURES "/runtimes/", name, ".gz");
    sample_ = {};
    ASSERT_TRUE(Unpack(Gunzip(ReadFile(path).value(), 1 << 24).value(), sample_));
    Restore();
  }

  // A file with holes stands in for the process's memory.
  void Restore() {
    memory_ = Fd(memfd_create("memory", MFD_CLOEXEC));
    for (const auto& [address, bytes] : sample_.pages) Write(address, bytes);
  }

  void Write(uint64_t address, StringView bytes) {
    ASSERT_EQ(pwrite(memory_.get(), bytes.data(), bytes.size(), address), bytes.size());
  }
  uint64_t WordAt(uint64_t address) const {
    return ByteReader(ReadAt(memory_, address, 8)).Read<uint64_t>();
  }
  std::vector<uint64_t> PlacesOf(const std::string& wanted) const {
    std::vector<uint64_t> places;
    for (const auto& [address, bytes] : sample_.pages) {
      for (size_t at = 0; (at = bytes.find(wanted, at)) != std::string::npos; ++at)
        places.push_back(address + at);
    }
    return places;
  }
  ReplayedStack Play() { return WalkAndName(sample_, memory_, reader_, 4); }

  const std::unique_ptr<Sandbox> sandbox_ = Sandbox::Start().value();
  TargetReader reader_{*sandbox_};
  CapturedSample sample_;
  Fd memory_;
};

// Line 1 is at index 1.
std::vector<std::string> LinesOfWorkload(const std::string& file) {
  const std::string folder = file == "Chain.java" ? "java/" : file == "chain.js" ? "node/" : "";
  return absl::StrSplit("\n" + ReadFile(FIXTURES "/../workloads/" + folder + file).value(), '\n');
}

TEST_P(CapturedSamples, HaveTheChainWithItsFileAndLines) {
  Load(GetParam());
  const CodeName calls = Play().calls;
  ASSERT_EQ(calls.size(), 4);
  const std::string file(BaseName(calls[0].file));
  const std::vector<std::string> lines = LinesOfWorkload(file);
  const std::array functions = {"inner", "middle", "outer", "main"};
  for (size_t depth = 0; depth < calls.size(); ++depth) {
    EXPECT_THAT(calls[depth].function, testing::ContainsRegex(absl::StrCat(functions[depth], "$")));
    EXPECT_EQ(BaseName(calls[depth].file), file);
    EXPECT_THAT(lines.at(calls[depth].line),
                testing::ContainsRegex(depth == 0 ? "20_?000|The hot line" : functions[depth - 1]));
  }
}

TEST_P(CapturedSamples, SurviveLoopsHugeLengthsAndTornPointers) {
  Load(GetParam());
  const std::vector<uint64_t> walked = Play().words_walked;
  std::mt19937_64 random(16);
  const auto any_walked = [&] { return walked[random() % walked.size()]; };
  const auto any_word = [&] {
    return sample_.pages[random() % sample_.pages.size()].address + random() % 512 * 8;
  };
  int changed_stacks = 0;
  for (int round = 0; round < 60; ++round) {
    Restore();
    // The first kind of damage meets the walk, and the second the reading of names.
    const bool is_aimed = round % 2 == 0;
    for (size_t count = is_aimed ? 3 : sample_.pages.size() * 20; count > 0; --count) {
      const uint64_t address = (is_aimed ? any_walked() : any_word()) % (1ULL << 47);
      const uint64_t values[] = {address, WordAt(any_walked()), any_word(), ~0ULL >> 1, ~0ULL,
                                 random()};
      Write(address, Pack(values[random() % std::size(values)]));
    }
    const ReplayedStack stack = Play();
    EXPECT_LE(stack.frame_count, PA_MAX_USER_FRAMES);
    for (const auto& call : stack.calls) EXPECT_LT(call.function.size(), 4096);
    changed_stacks += stack.words_walked != walked ? 1 : 0;
  }
  EXPECT_GT(changed_stacks, 10);
}

INSTANTIATE_TEST_SUITE_P(Runtimes, CapturedSamples,
                         testing::Values("openjdk-8", "openjdk-25", "nodejs-18", "nodejs-24",
                                         "nodejs-26", "python-3.8", "python-3.15", "ruby-3.1",
                                         "ruby-4.0", "php-7.4", "php-8.5", "perl-5.44"));

TEST_F(CapturedSamples, AJavaMethodIsNotNamedAfterTheClassThatHasTakenItsMemory) {
  for (const char* build : {"openjdk-8", "openjdk-25"}) {
    Load(build);
    const auto replace_class = [&](ProcessMemory&) {
      for (const auto& [address, bytes] : sample_.pages)
        Write(address, absl::StrReplaceAll(bytes, {{"Chain", "Other"}}));
    };
    const CodeName calls = WalkAndName(sample_, memory_, reader_, 2, replace_class).calls;
    ASSERT_EQ(calls.size(), 2);
    for (const auto& call : calls) EXPECT_EQ(call.function, "") << build;
  }
}

// V8's collector copies an object and puts the copy's address in place of the original's map. Later
// it updates the pointers, and frees the original.
TEST_F(CapturedSamples, AJavaScriptFunctionKeepsItsNameWhileTheCollectorMovesThat) {
  constexpr uint64_t kCopy = 1ULL << 46;
  constexpr size_t kStringBytes = 24;
  for (const char* build : {"nodejs-18", "nodejs-24", "nodejs-26"}) {
    Load(build);
    const std::vector<uint64_t> lengths = PlacesOf(Pack(uint32_t{6}) + "middle");
    ASSERT_EQ(lengths.size(), 1) << build;
    const uint64_t name = lengths[0] - 12;
    const auto forward = [&](ProcessMemory&) {
      Write(kCopy, ReadAt(memory_, name, kStringBytes));
      Write(name, Pack(kCopy));
    };
    const auto move_after_the_pointers_were_read = [&](ProcessMemory& read) {
      Write(kCopy, ReadAt(memory_, name, kStringBytes));
      for (const uint64_t pointer : PlacesOf(Pack(name + 1))) {
        read.At(pointer);
        Write(pointer, Pack(kCopy + 1));
      }
      Write(name, std::string(kStringBytes, 0));
    };
    EXPECT_EQ(WalkAndName(sample_, memory_, reader_, 2, forward).calls.at(1).function, "middle");
    Restore();
    EXPECT_EQ(WalkAndName(sample_, memory_, reader_, 2, move_after_the_pointers_were_read)
                  .calls.at(1)
                  .function,
              "middle");
  }
}

TEST_F(CapturedSamples, APhpFrameThatIsItsOwnCallerCutsTheStack) {
  Load("php-8.5");
  EXPECT_EQ(Play().cut, PA_WHOLE);
  const auto php = UnpackLayout<pa_php_layout>(sample_.layout);
  const uint64_t frame = WordAt(sample_.base + php.globals + php.at.globals_frame);
  Write(frame + php.at.frame_previous, Pack(frame));
  EXPECT_EQ(Play().cut, PA_CUT_TOO_DEEP);
}

TEST_F(CapturedSamples, APythonFrameThatIsItsOwnCallerCutsTheStack) {
  Load("python-3.15");
  EXPECT_EQ(Play().cut, PA_WHOLE);
  const auto python = UnpackLayout<pa_python_layout>(sample_.layout);
  const uint64_t interpreter =
      WordAt(sample_.base + python.runtime + python.at.runtime_interpreter);
  const uint64_t thread = WordAt(interpreter + python.at.interpreter_threads);
  const uint64_t frame = WordAt(thread + python.at.thread_frame);
  Write(frame + python.at.frame_previous, Pack(frame));
  EXPECT_EQ(Play().cut, PA_CUT_TOO_DEEP);
}

}  // namespace
}  // namespace pmuagent
#endif
