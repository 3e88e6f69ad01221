#include <fstream>

#include <gtest/gtest.h>

#include "agent/base/files.h"
#include "agent/target/runtimes/perf_map/map_file.h"
#include "agent/target/symbols/demangle.h"
#include "agent/target/symbols/kernel_names.h"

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
  const std::unique_ptr<Sandbox> sandbox = Sandbox::Start().value();
  TargetReader reader(*sandbox);
  const ProcFs proc("/proc");
  PerfMap map(proc, reader, getpid());
  std::ofstream(path) << "100 10 first\n200 10 same\n";
  map.Update(1, 1000);
  EXPECT_EQ(map.symbols().Find(0x10f)->name, "first");
  std::ofstream(path) << "100 10 second\n200 10 same\n300 10 unfinished";
  map.Update(2, 1000);
  EXPECT_EQ(map.symbols().Find(0x100)->name, "second");
  EXPECT_EQ(map.symbols().Find(0x100)->replaced_other_ns, 2);
  EXPECT_EQ(map.symbols().Find(0x200)->replaced_other_ns, 0);
  EXPECT_EQ(map.symbols().Find(0x300), nullptr);
  std::ofstream(path, std::ios::app) << "\n";
  map.Update(3, 100);
  EXPECT_EQ(map.symbols().Find(0x100), nullptr);
  unlink(path.c_str());
}

TEST(KernelNames, ComeFromTheKernelUnlessItHidesThemOrTheCodeHasGone) {
  const std::map<uint64_t, std::string> printed = {
      {1, "bpf_prog_put"}, {2, "mount [ext4]"}, {3, "0x3"}, {4, "bpf_prog_0123456789abcdef_stays"},
      {16, "successor"},   {24, "successor"}};
  const auto name = [&](const char* kallsyms, uint64_t address) {
    const Fd file = MemoryFile(kallsyms);
    const KernelName found =
        KernelNames(file.Path(), [&](uint64_t wanted) { return printed.at(wanted); },
                    {{16, 16, "gone"}, {24, 8, "also_gone"}})
            .Find(address);
    return found.function + found.module;
  };
  const char* shown = "0000 A fixed_percpu_data\nff00 T _text\n";
  EXPECT_EQ(name(shown, 1), "bpf_prog_put[kernel]");
  EXPECT_EQ(name(shown, 2), "mount[ext4]");
  EXPECT_EQ(name(shown, 3), "[kernel]");
  EXPECT_EQ(name(shown, 4), "bpf_prog_0123456789abcdef_stays[bpf]");
  EXPECT_EQ(name(shown, 16), "gone[bpf]");
  EXPECT_EQ(name(shown, 24), "[bpf]");
  EXPECT_EQ(name("0000 T _text\n", 1), "[kernel]");
}

}  // namespace
}  // namespace pmuagent
