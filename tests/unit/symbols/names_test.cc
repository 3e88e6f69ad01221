#include <gtest/gtest.h>

#include "agent/symbols/demangle.h"
#include "agent/symbols/kernel_symbols.h"

namespace pmuagent {
namespace {

TEST(Demangle, CxxAndBothRustManglings) {
  EXPECT_EQ(Demangle("_ZN2ns5Class3runEi"), "ns::Class::run");
  EXPECT_EQ(Demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
  EXPECT_EQ(Demangle("_RNvNtCs1234_7mycrate3foo3bar"), "mycrate::foo::bar");
  EXPECT_EQ(Demangle("_Zebra"), "_Zebra");
}

TEST(KernelSymbols, ANameIsGivenOnlyInsideItsOwner) {
  const KernelSymbols symbols("1000 T first\n2000 T _etext\n9000 t mount\t[ext4]\n",
                              "ext4 256 1 - Live 0x9000\n", {{0xa000, 16, "bpf_prog_x"}});
  EXPECT_EQ(symbols.Find(0x1fff).function, "first");
  EXPECT_EQ(symbols.Find(0x2001).function, "");
  EXPECT_EQ(symbols.Find(0x90ff).module, "[ext4]");
  EXPECT_EQ(symbols.Find(0x9100).function, "");
  EXPECT_EQ(symbols.Find(0xa00f).function, "bpf_prog_x");
}

}  // namespace
}  // namespace pmuagent
