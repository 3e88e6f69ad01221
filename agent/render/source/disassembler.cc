#include "agent/render/source/disassembler.h"

#include <capstone/capstone.h>

#include <absl/strings/numbers.h>

#include "agent/base/lazy_library.h"
#include "agent/base/log.h"
#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

// Loaded on request, because its tables would add 3 MB to every recording.
void* CapstoneLibrary() {
  static void* const library = [] {
    const std::string name = absl::StrCat("libcapstone.so.", CS_API_MAJOR);
    void* loaded = LoadLibrary(name.c_str());
    if (loaded == nullptr) LogWarning("there is no disassembly without " + name + "; install it");
    return loaded;
  }();
  return library;
}

#define CAPSTONE(function) FUNCTION_IN(CapstoneLibrary(), function)

}  // namespace

std::vector<Instruction> Disassemble(const ElfFile& elf, uint64_t start, uint64_t end) {
  const bool is_x86 = elf.header().e_machine == EM_X86_64;
  csh capstone = 0;
  if (CapstoneLibrary() == nullptr || (!is_x86 && elf.header().e_machine != EM_AARCH64) ||
      CAPSTONE(cs_open)(is_x86 ? CS_ARCH_X86 : CS_ARCH_ARM64, is_x86 ? CS_MODE_64 : CS_MODE_ARM,
                        &capstone) != CS_ERR_OK) {
    return {};
  }
  if (is_x86) CAPSTONE(cs_option)(capstone, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT);
  cs_insn* decoded = CAPSTONE(cs_malloc)(capstone);
  const std::string code = elf.ReadAtAddress(start, end - start);
  std::vector<Instruction> instructions;
  for (size_t done = 0; done < code.size(); done += instructions.back().size) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(code.data()) + done;
    size_t left = code.size() - done;
    uint64_t address = start + done;
    Instruction& instruction =
        instructions.emplace_back(Instruction{address, is_x86 ? 1U : 4U, "(not decoded)"});
    if (!CAPSTONE(cs_disasm_iter)(capstone, &bytes, &left, &address, decoded)) {
      // Capstone lacks some AVX-512, and a wrong length would garble what follows.
      if (is_x86) instruction.size = DecodeX86(StringView(code).substr(done)).length;
      continue;
    }
    instruction.size = decoded->size;
    instruction.text = absl::StrCat(decoded->mnemonic, " ", decoded->op_str);
    const StringView operand = decoded->op_str[0] == '#' ? decoded->op_str + 1 : decoded->op_str;
    const bool is_call = decoded->id == (is_x86 ? unsigned{X86_INS_CALL} : unsigned{ARM64_INS_BL});
    if (!is_call || !absl::SimpleHexAtoi(operand, &instruction.call_target))
      instruction.call_target = 0;
  }
  CAPSTONE(cs_free)(decoded, 1);
  CAPSTONE(cs_close)(&capstone);
  return instructions;
}

}  // namespace pmuagent
