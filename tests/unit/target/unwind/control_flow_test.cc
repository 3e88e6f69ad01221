#include "agent/target/unwind/control_flow.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include "agent/base/files.h"
#include "agent/target/elf/symbol_reader.h"

namespace pmuagent {
namespace {

std::map<uint64_t, std::string> InstructionsByObjdump(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(
      popen(("objdump -d --no-show-raw-insn " + path).c_str(), "r"), pclose);
  const std::string listing = ReadUpTo(Fd(dup(fileno(pipe.get()))), SIZE_MAX).value();
  std::map<uint64_t, std::string> instructions;
  for (const StringView line : absl::StrSplit(listing, '\n')) {
    const std::pair<StringView, StringView> parts = absl::StrSplit(line, absl::MaxSplits(":\t", 1));
    if (uint64_t address = 0; absl::SimpleHexAtoi(parts.first, &address))
      instructions[address] = std::string(parts.second);
  }
  return instructions;
}

// A probe in the middle of an instruction would corrupt the program.
TEST(ControlFlow, EveryPlaceInTheCLibraryIsTheInstructionThatObjdumpSees) {
  Dl_info library{};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(&gnu_get_libc_version), &library), 0);
  const std::unique_ptr<ElfFile> elf = ElfFile::Open(OpenRegularFile(library.dli_fname));
  std::map<uint64_t, std::string> instructions = InstructionsByObjdump(library.dli_fname);
  const ControlFlow flow(*elf);
  size_t functions = 0;
  size_t returning = 0;
  size_t after_calls = 0;
  SymbolReader::Open(*elf, SHT_DYNSYM)->ForEach([&](const Elf64_Sym& symbol) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) return;
    const ControlFlow::Frame frame = flow.FrameFrom(symbol.st_value).value_or(ControlFlow::Frame{});
    returning += frame.returns.empty() ? 0 : 1;
    for (const uint64_t address : frame.returns)
      EXPECT_TRUE(absl::StrContains(instructions[address], "ret")) << std::hex << address;
    for (const ControlFlow::Jump& jump : frame.jumps)
      EXPECT_NE(instructions[jump.from], "") << std::hex << jump.from;
    if (++functions % 200 != 0) return;
    for (const uint64_t address : flow.AfterCallsOf(symbol.st_value, 64)) {
      ++after_calls;
      EXPECT_TRUE(absl::StrContains(std::prev(instructions.lower_bound(address))->second,
                                    absl::StrCat(absl::Hex(symbol.st_value), " <")));
      EXPECT_NE(instructions[address], "") << std::hex << address;
    }
  });
  EXPECT_GT(returning, functions * 9 / 10);
  EXPECT_GT(after_calls, 0);
}

}  // namespace
}  // namespace pmuagent
