#include <dwarf.h>
#include <glob.h>

#include <filesystem>
#include <random>
#include <regex>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <elfutils/libdw.h>
#include <gtest/gtest.h>

#include "agent/base/files.h"
#include "agent/target/process/proc_fs.h"
#include "agent/target/symbols/binary_names.h"
#include "agent/target/unwind/inferred_rules.h"
#include "agent/target/unwind/known_code.h"
#include "agent/target/unwind/rule_compiler.h"
#include "agent/target/unwind/rule_store.h"

namespace pmuagent {
namespace {

// libdw's place for a register, if it is a plain one.
std::optional<int32_t> PlaceByLibdw(Dwarf_Frame* frame, int number) {
  Dwarf_Op storage[3];
  Dwarf_Op* ops = nullptr;
  size_t count = 0;
  if (dwarf_frame_register(frame, number, storage, &ops, &count) != 0) return std::nullopt;
  if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || ops[1].atom != DW_OP_plus_uconst)
    return std::nullopt;
  return pa_place(PA_PLACE_AT_CFA, static_cast<int32_t>(ops[1].number));
}

bool Agrees(Dwarf_Frame* frame, const pa_rule& rule) {
  bool is_signal = false;
  const int return_register = dwarf_frame_info(frame, nullptr, nullptr, &is_signal);
  if (is_signal) return rule.kind == PA_RULE_SIGNAL;
  const auto same = [&](int number, int32_t ours) {
    const std::optional<int32_t> theirs = PlaceByLibdw(frame, number);
    return theirs ? *theirs == ours
                  : pa_place_kind_of(ours) != PA_PLACE_AT_CFA || pa_place_operand(ours) == 0;
  };
  if (rule.kind == PA_RULE_FIRST_FRAME || rule.kind == PA_RULE_UNSUPPORTED)
    return !PlaceByLibdw(frame, return_register);
  Dwarf_Op* cfa = nullptr;
  size_t count = 0;
  dwarf_frame_cfa(frame, &cfa, &count);
  bool agrees = rule.kind != PA_RULE_NONE && same(return_register, rule.return_address);
  if (count == 1 && cfa->atom == DW_OP_bregx) {
    agrees &= rule.kind == PA_RULE_DIRECT && rule.cfa_base == cfa->number &&
              rule.cfa_offset == static_cast<int64_t>(cfa->number2);
  }
  for (int index = 0; index < PA_TRACKED_REGISTERS; ++index)
    agrees &= same(pa_tracked_register(index), rule.saved[index]);
  return agrees;
}

// The arena is as small as may be, so that it wraps many times.
class RulesOf {
 public:
  explicit RulesOf(const Binary& binary) : compiler_(binary) {}

  pa_rule At(uint64_t offset) {
    const uint64_t frame = pa_file_frame(2, offset);
    if (!store_.Has(frame)) store_.Add(frame, compiler_.Compile(offset - offset % PA_CHUNK_BYTES));
    return store_.RuleAt(frame);
  }

 private:
  RuleCompiler compiler_;
  std::vector<uint64_t> arena_ = std::vector<uint64_t>(PA_MIN_ARENA_WORDS);
  RuleStore store_{arena_, [](uint64_t, const pa_chunk*) {}};
};

void ExpectEveryRowToAgree(const std::string& path) {
  const Binary binary(path, ElfFile::Open(OpenRegularFile(path)));
  const ElfHandle elf(elf_begin(binary.elf()->fd().get(), ELF_C_READ_MMAP, nullptr));
  Dwarf_CFI* cfi = dwarf_getcfi_elf(elf.get());
  RulesOf rules(binary);
  const Elf64_Shdr text = binary.elf()->FindSection(".text")->header;
  int rows = 0;
  int wrong = 0;
  for (Dwarf_Addr pc = text.sh_addr, end = 0; pc < text.sh_addr + text.sh_size && wrong < 5;
       pc = std::max(pc + 1, end)) {
    Dwarf_Frame* frame = nullptr;
    if (dwarf_cfi_addrframe(cfi, pc, &frame) != 0) continue;
    dwarf_frame_info(frame, nullptr, &end, nullptr);
    for (const uint64_t address : {pc, end - 1}) {
      if (Agrees(frame, rules.At(*binary.elf()->OffsetOfAddress(address)))) continue;
      ADD_FAILURE() << path << " at 0x" << std::hex << address;
      ++wrong;
    }
    free(frame);
    ++rows;
  }
  dwarf_cfi_end(cfi);
  EXPECT_GT(rows, 10000);
}

TEST(Rules, AgreeWithLibdwOnLibcAndLibstdcxx) {
  int files = 0;
  for (const MappedRange& range : ParseExecutableRanges(*ReadFile("/proc/self/maps"))) {
    if (!absl::StrContains(range.path, "/libc.so") && !absl::StrContains(range.path, "/libstdc++"))
      continue;
    ExpectEveryRowToAgree(range.path);
    ++files;
  }
  EXPECT_EQ(files, 2);
}

TEST(Rules, AgreeWithLibdwOnLibLlvm) {
  glob_t found{};
  ASSERT_EQ(glob("/usr/lib/*/libLLVM*.so*", 0, nullptr, &found), 0)
      << "clang's package installs it";
  ExpectEveryRowToAgree(found.gl_pathv[0]);
  globfree(&found);
}

#ifdef __x86_64__
// The compiler's CFI is the truth, where it is based on the stack pointer.
TEST(Rules, InferredFromInstructionsAgreeWithCfi) {
  const std::string path = "/usr/bin/sqlite3";
  const Binary binary(path, ElfFile::Open(OpenRegularFile(path)));
  const Section* text = binary.elf()->FindSection(".text");
  RulesOf rules(binary);
  double bytes = 0;
  double wrong = 0;
  EmitInferredRules(binary.elf()->ReadSection(text), text->header.sh_offset,
                    [&](AddressRange range, const pa_rule& inferred) {
                      const pa_rule truth = rules.At(range.start);
                      if (truth.kind != PA_RULE_DIRECT || truth.cfa_base != PA_REG_SP) return;
                      const bool same_fp = inferred.saved[0] == truth.saved[0] ||
                                           pa_place_operand(truth.saved[0]) < -truth.cfa_offset;
                      bytes += static_cast<double>(range.end - range.start);
                      if (inferred.cfa_offset != truth.cfa_offset || !same_fp)
                        wrong += static_cast<double>(range.end - range.start);
                    });
  std::cout << "covered " << bytes / static_cast<double>(text->header.sh_size) << ", wrong "
            << wrong / bytes << "\n";
  EXPECT_GT(bytes / static_cast<double>(text->header.sh_size), 0.8);
  EXPECT_LT(wrong / bytes, 0.005);
}

// The inferred offset of the CFA, by the address of each instruction that has a rule.
std::map<uint64_t, int32_t> InferredCfaOffsets(const std::string& hex) {
  std::map<uint64_t, int32_t> offsets;
  std::string code;
  for (size_t at = 0; at < hex.size(); at += 2)
    code += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  EmitInferredRules(code, 0, [&](AddressRange range, const pa_rule& rule) {
    offsets[range.start] = rule.cfa_offset;
  });
  return offsets;
}

TEST(Rules, AreInferredForACallbackThatEndsInAnIndirectJump) {
  // 0: jmp *%rdx. Another function at 2: lea 0(%rip),%rcx; ret.
  EXPECT_EQ(InferredCfaOffsets("ffe2488d0df7ffffffc3")[0], 8);
}

TEST(Rules, ALabelOfAComputedGotoIsNotTakenForAFunction) {
  // 0: call 6; ret. 6: push %rbx; lea 16(%rip),%rcx; jmp *%rcx. The label at 16: jmp *%rdx.
  const std::map<uint64_t, int32_t> offsets =
      InferredCfaOffsets("e801000000c353488d0d02000000ffe1ffe2");
  EXPECT_EQ(offsets.at(14), 16);
  EXPECT_FALSE(offsets.contains(16));
}

TEST(Rules, AreInferredForPaddingBetweenACallAndALoop) {
  // 0: push %rbx; call *%rax. 3: nopl (%rax). 6: dec %eax; jne 6; pop %rbx; ret.
  EXPECT_EQ(InferredCfaOffsets("53ffd00f1f00ffc875fc5bc3")[3], 16);
}
#endif

// Too few samples land on a stub's one instruction for a live test to be sure of any.
TEST(Rules, PltStubsOfEachLinkerHaveObjdumpsNamesAndNoFrame) {
  const std::string path = absl::StrCat(testing::TempDir(), "plt-", getpid());
  for (const char* linker : {"bfd", "lld", "mold"}) {
    const std::string command =
        absl::StrCat("cc -fuse-ld=", linker, " -o ", path,
                     " '" FIXTURES "/../workloads/lives.c' && objdump -d ", path, " >", path, ".s");
    ASSERT_EQ(std::system(command.c_str()), 0);
    const std::string listing = *ReadFile(path + ".s");
    const Binary binary(path, ElfFile::Open(OpenRegularFile(path)));
    unlink(path.c_str());
    unlink((path + ".s").c_str());
    std::smatch stub;
    ASSERT_TRUE(std::regex_search(listing, stub, std::regex(R"(([0-9a-f]+) <qsort[@$]plt>)")))
        << linker;
    const uint64_t offset =
        binary.elf()->OffsetOfAddress(std::stoull(stub[1], nullptr, 16)).value();
    EXPECT_EQ(BinaryNamer(binary, {}).NameBySymbols({offset}).at(0).at(0).function, "qsort@plt")
        << linker;
    const pa_rule rule = RulesOf(binary).At(offset);
    EXPECT_EQ(rule.kind, PA_RULE_DIRECT) << linker;
    EXPECT_EQ(rule.cfa_offset, EntryRule().cfa_offset) << linker;
  }
}

TEST(Rules, DamagedFilesCostOnlyTheirNamesAndRules) {
  const std::string original = *ReadFile("/bin/true");
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    std::string bytes = original;
    for (int edit = 0; edit < 200; ++edit)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    const Binary binary("/damaged", ElfFile::Open(MemoryFile(bytes)));
    if (binary.elf() != nullptr && round % 3 == 0) {
      ASSERT_EQ(ftruncate(binary.elf()->fd().get(), random() % bytes.size()), 0);
    }
    EXPECT_GT(RuleCompiler(binary).Compile(0).row_count, 0);
    if (binary.elf() == nullptr) continue;
    EXPECT_EQ(BinaryNamer(binary, {}).NameBySymbols({0x2040, 0x3000}).size(), 2);
  }
}

}  // namespace
}  // namespace pmuagent
