#include <fstream>

#include <gtest/gtest.h>

#include "agent/symbols/demangle.h"
#include "agent/symbols/kernel_symbols.h"
#include "agent/symbols/perf_map.h"

namespace pmuagent {
namespace {

TEST(Demangle, CxxAndBothRustManglings) {
  EXPECT_EQ(Demangle("_ZN2ns5Class3runEi"), "ns::Class::run");
  EXPECT_EQ(Demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
  EXPECT_EQ(Demangle("_RNvNtCs1234_7mycrate3foo3bar"), "mycrate::foo::bar");
  EXPECT_EQ(Demangle("_Zebra"), "_Zebra");
}

TEST(PerfMap, FollowsAFileThatIsRewrittenAndKeepsToItsBudget) {
  const std::string path = absl::StrCat("/tmp/perf-", getpid(), ".map");
  PerfMap map(ProcFs("/proc"), getpid());
  std::ofstream(path) << "100 10 first\n200 10 same\n";
  map.Update(1, 1000);
  EXPECT_EQ(map.symbols().Find(0x10f)->name, "first");
  std::ofstream(path) << "100 10 second\n200 10 same\n300 10 unfinished";
  map.Update(2, 1000);
  EXPECT_EQ(map.symbols().Find(0x100)->name, "second");
  EXPECT_EQ(map.symbols().Find(0x100)->changed_in, 2);
  EXPECT_EQ(map.symbols().Find(0x200)->changed_in, 0);
  EXPECT_EQ(map.symbols().Find(0x300), nullptr);
  std::ofstream(path, std::ios::app) << "\n";
  map.Update(3, 100);
  EXPECT_EQ(map.symbols().Find(0x100), nullptr);
  unlink(path.c_str());
}

TEST(KernelSymbols, ANameIsGivenOnlyInsideItsOwner) {
  std::istringstream kallsyms("1000 T first\n2000 T _etext\n9000 t mount\t[ext4]\n");
  KernelSymbols symbols(kallsyms, "ext4 256 1 - Live 0x9000\n");
  symbols.Add({{0xa000, 16, "bpf_prog_x"}});
  EXPECT_TRUE(symbols.Serves(0, UINT64_MAX, "ext4 256 7 - Live 0x9000\n"));
  EXPECT_FALSE(symbols.Serves(0, UINT64_MAX, "xfs 256 1 - Live 0x9000\n"));
  EXPECT_EQ(symbols.Find(0x1fff).function, "first");
  EXPECT_EQ(symbols.Find(0x2001).function, "");
  EXPECT_EQ(symbols.Find(0x90ff).module, "[ext4]");
  EXPECT_EQ(symbols.Find(0x9100).function, "");
  EXPECT_EQ(symbols.Find(0xa00f).function, "bpf_prog_x");
}

}  // namespace
}  // namespace pmuagent
