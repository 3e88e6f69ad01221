#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <csignal>

#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/target/sandbox/target_reader.h"

namespace pmuagent {
namespace {

class SandboxTest : public testing::Test {
 protected:
  std::unique_ptr<Sandbox> sandbox_ = Sandbox::Start().value();
  TargetReader reader_{*sandbox_};
};

std::string ReadTheFile(ParserContext& context, const uint64_t& count) {
  std::string bytes(count, '\0');
  bytes.resize(pread(context.TakeFile().get(), bytes.data(), count, 0));
  return bytes;
}

std::vector<int> ErrorsOfForbiddenCalls(ParserContext& /*context*/, const int& agent) {
  const auto error_of = [](bool failed) { return failed ? errno : 0; };
  return {
      error_of(open("/dev/null", O_RDONLY) < 0), error_of(socket(AF_UNIX, SOCK_STREAM, 0) < 0),
      error_of(kill(agent, 0) < 0), error_of(execl("/bin/true", "true", nullptr) < 0),
      error_of(mmap(nullptr, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)};
}

int Die(ParserContext& /*context*/, const int& status) { _exit(status); }

TEST_F(SandboxTest, AParserReadsWhatItIsSentAndCanDoNothingElse) {
  const Fd file = MemoryFile("some bytes");
  EXPECT_EQ(reader_.Parse(ReadTheFile, uint64_t{4}, {}, &file).value(), "some");
  EXPECT_EQ(reader_.Parse(ErrorsOfForbiddenCalls, getpid(), {}, nullptr).value(),
            std::vector(5, EPERM));
}

TEST_F(SandboxTest, TheKernelSaysThatAParserHasNoCapabilities) {
  const Sandbox::Parser parser = sandbox_->StartParser().value();
  std::string info = ReadFile(absl::StrCat("/proc/self/fdinfo/", parser.pidfd.get())).value();
  const int pid = std::stoi(info.substr(info.find("Pid:") + 4));
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value();
  EXPECT_THAT(status, testing::HasSubstr("CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n"));
  EXPECT_THAT(status, testing::HasSubstr("NoNewPrivs:\t1\n"));
}

TEST_F(SandboxTest, AParserThatDiesCostsOnlyItsJob) {
  EXPECT_TRUE(absl::IsDataLoss(reader_.Parse(Die, 1, {}, nullptr).status()));
  const Fd file = MemoryFile("next");
  EXPECT_EQ(reader_.Parse(ReadTheFile, uint64_t{4}, {}, &file).value(), "next");
}

TEST_F(SandboxTest, AFileSystemThatStallsIsLeftAloneAndOthersAreNot) {
  const auto is_released = std::make_shared<std::atomic<bool>>(false);
  const Blocker stalling{Blocker::kFileSystem, 1};
  EXPECT_FALSE(reader_.Open(stalling, [is_released] {
    is_released->wait(false);
    return 1;
  }));
  EXPECT_FALSE(reader_.Open(stalling, [] { return 2; }));
  EXPECT_EQ(reader_.Open({Blocker::kFileSystem, 2}, [] { return 3; }), 3);
  EXPECT_EQ(sandbox_->stalls().failed_calls(), 2);
  *is_released = true;
  is_released->notify_all();
}

}  // namespace
}  // namespace pmuagent
