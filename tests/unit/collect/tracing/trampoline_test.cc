#include "agent/collect/tracing/trampoline.h"

#include <random>

#include <absl/strings/escaping.h>
#include <gtest/gtest.h>

namespace pmuagent {
namespace {

// The trampoline lies 2 MiB below its function. Bytes are in hex, and zeroes follow them.
std::string Mended(decltype(MendTrampolineX86) mend, StringView trampoline, StringView function) {
  std::string trampoline_bytes = absl::HexStringToBytes(trampoline);
  std::string function_bytes = absl::HexStringToBytes(function);
  trampoline_bytes.resize(64);
  function_bytes.resize(33);
  return absl::BytesToHexString(mend({0x200000, trampoline_bytes}, {0x400000, function_bytes}));
}

// test %edi, %edi; lea 8(%rdi), %eax; add $0x1000, %eax
constexpr StringView kTests = "85ff8d47080500100000";

TEST(Trampoline, AnInstructionThatWasCutIsMovedWhole) {
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff8d47080500e9fbff1f00", kTests),
            "85ff8d47080500100000e9fbff1f00");
}

// A hook's five bytes end within the `push %r15` that follows endbr64.
TEST(Trampoline, AnInstructionOfWhichOnlyTheBreakpointWasMovedIsMovedWhole) {
  EXPECT_EQ(Mended(MendTrampolineX86, "cce9fbff1f00", "4157c3"), "4157e9fbff1f00");
}

TEST(Trampoline, RelativeOperandsKeepTheirTargets) {
  // mov 0x100(%rip), %eax
  EXPECT_EQ(Mended(MendTrampolineX86, "cc0500010000e9fbff1f00", "8b0500010000c3"),
            "8b0500012000e9fbff1f00");
  // test %edi, %edi; jne 0x400014; nop
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff751090e9fbff1f00", "85ff751090c3"),
            "85ff0f850c00200090e9f7ff1f00");
}

// test %edi, %edi; jne 1f; nop; 1: nop
TEST(Trampoline, ABranchAmongTheMovedInstructionsStaysAmongThem) {
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff75019090e9fbff1f00", "85ff75019090c3"),
            "85ff0f85010000009090e9f7ff1f00");
}

TEST(Trampoline, OnlyTheBreakpointGoesIfTheLibraryHasReadRight) {
  EXPECT_EQ(Mended(MendTrampolineX86, "cc4889e553e9fbff1f00", "554889e553"), "55");
  EXPECT_EQ(Mended(MendTrampolineX86, "cc83ec0853e9fbff1f00", "4883ec0853"), "48");
}

TEST(Trampoline, NeitherSavedBytesNorWhatFollowsIsOverwritten) {
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff8d4708", kTests), "85");
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff8d4708ccff8d47080500e9f6ff1f00", kTests), "85");
  EXPECT_EQ(Mended(MendTrampolineX86, "ccff8d47080500e9fbff1f0055", kTests), "85");
}

// The encodings are llvm-mc's, of `adrp x1` and `b` with 0x12000 and 0x212000, or 0x340 more.
TEST(Trampoline, OnArm64ARelativeInstructionIsAdjustedUnlessItIsOnlySaved) {
  EXPECT_EQ(Mended(MendTrampolineArm64, "a00020d400000814", "810000d0c0035fd6"), "811000d0");
  EXPECT_EQ(
      Mended(MendTrampolineArm64, "a00020d45000005800021fd60400400000000000", "d0480014c0035fd6"),
      "d0480814");
  EXPECT_EQ(Mended(MendTrampolineArm64, "a00020d4", "810000d0c0035fd6"), "810000d0");
}

// cbz x0 and tbnz w0, #3 go 0x40 on. From the trampoline they reach only 8 on, where a `b` is put.
TEST(Trampoline, OnArm64ABranchThatIsOutOfReachGoesByWayOfTheFiller) {
  EXPECT_EQ(Mended(MendTrampolineArm64, "a00020d400000814", "000200b4c0035fd6"),
            "400000b4000008140e000814");
  EXPECT_EQ(Mended(MendTrampolineArm64, "a00020d400000814", "00021837c0035fd6"),
            "40001837000008140e000814");
  EXPECT_EQ(Mended(MendTrampolineArm64, "a00020d400000814c0035fd6", "000200b4c0035fd6"),
            "000200b4");
}

TEST(Trampoline, AnyBytesGiveCodeThatFits) {
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    std::string function(33, 0);
    for (char& byte : function) byte = static_cast<char>(random());
    const size_t moved = 5 + random() % 24;
    std::string trampoline = "\xcc" + function.substr(1, moved - 1);
    trampoline += absl::HexStringToBytes("e9fbff1f00") + std::string(random() % 8, '\x90');
    EXPECT_LE(MendTrampolineX86({0x200000, trampoline}, {0x400000, function}).size(),
              trampoline.size());
    EXPECT_EQ(MendTrampolineArm64({0x200000, trampoline}, {0x400000, function}).size(), 4);
  }
}

}  // namespace
}  // namespace pmuagent
