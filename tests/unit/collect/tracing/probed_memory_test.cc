#include "agent/collect/tracing/probed_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <gtest/gtest.h>

namespace pmuagent {
namespace {

TEST(ProbedMemory, CodeThatHasGoneIsNotRewritten) {
  const size_t page = getpagesize();
  auto* code = static_cast<char*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::fill_n(code, 2 * page, 'a');
  const auto site = reinterpret_cast<uint64_t>(code + page);
  const std::string original(kAroundBytes, 'a');
  const CopiedBreakpoints::Probe probe{.original = original, .probed = original};
  const ProbedMemory memory(ProcFs("/proc"), getpid());

  EXPECT_FALSE(memory.IsRewritten(site, probe));
  code[page] = 'b';
  EXPECT_TRUE(memory.IsRewritten(site, probe));
  // The bytes before the site can be read and the rest cannot, as when the process ends in between.
  munmap(code + page, page);
  EXPECT_FALSE(memory.IsRewritten(site, probe));
  munmap(code, page);
}

}  // namespace
}  // namespace pmuagent
