#include "agent/target/unwind/known_code.h"

#include <algorithm>
#include <array>

#include <absl/strings/match.h>

#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

template <size_t kSize>
constexpr StringView Code(const char (&bytes)[kSize]) {
  return {bytes, kSize - 1};
}

#ifdef PA_X86_64
// mov $15, %rax or %eax; syscall
constexpr std::array kTrampolines = {Code("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"),
                                     Code("\xb8\x0f\x00\x00\x00\x0f\x05")};
constexpr size_t kPltEntryBytes = 16;

// Returns how many bytes of a PLT stub run before it has pushed anything. The rest gets no rule
// here: it leads to the dynamic linker, and runs only once.
size_t BytesBeforePush(StringView stub) {
  size_t position = absl::StartsWith(stub, kEndbr64) ? kEndbr64.size() : 0;
  if (absl::StartsWith(stub.substr(position), "\x41\xbb")) position += 6;  // mold's mov to %r11d
  if (absl::StartsWith(stub.substr(std::min(position, stub.size())), "\xf2")) ++position;
  const bool jumps = absl::StartsWith(stub.substr(std::min(position, stub.size())), "\xff\x25");
  if (!jumps) return 0;
  const bool pushes_next = position + 6 < stub.size() && stub[position + 6] == '\x68';
  return pushes_next ? position + 7 : stub.size();
}
#else
// mov x8, #139; svc 0
constexpr std::array kTrampolines = {Code("\x68\x11\x80\xd2\x01\x00\x00\xd4")};
#endif

}  // namespace

pa_rule EntryRule() {
#ifdef PA_X86_64
  return {.kind = PA_RULE_DIRECT,
          .cfa_base = PA_REG_SP,
          .cfa_offset = 8,
          .return_address = pa_place(PA_PLACE_AT_CFA, -8)};
#else
  return {.kind = PA_RULE_DIRECT,
          .cfa_base = PA_REG_SP,
          .return_address = pa_place(PA_PLACE_REGISTER, PA_REG_RETURN)};
#endif
}

void EmitPltRules(const ElfFile& elf, AddressRange range, const RuleSink& sink) {
  for (const char* name : {".plt", ".plt.sec", ".plt.got", ".iplt"}) {
    const Section* section = elf.FindSection(name);
    if (section == nullptr) continue;
    const Elf64_Shdr& header = section->header;
    const uint64_t start = std::max(range.start, header.sh_addr);
    const uint64_t end = std::min(range.end, header.sh_addr + header.sh_size);
    if (start >= end) continue;
    sink({start, end}, {.kind = PA_RULE_UNSUPPORTED});
#ifdef PA_X86_64
    const uint64_t first = start - (start - header.sh_addr) % kPltEntryBytes;
    const std::string code = elf.ReadAtAddress(first, end - first + kPltEntryBytes);
    for (size_t offset = 0; offset < std::min(code.size(), end - first); offset += kPltEntryBytes) {
      const size_t bytes = BytesBeforePush(StringView(code).substr(offset, kPltEntryBytes));
      sink({first + offset, std::min(end, first + offset + bytes)}, EntryRule());
    }
#else
    const uint64_t resolver_bytes = section->name == ".plt" ? 32 : 0;
    sink({header.sh_addr + resolver_bytes, end}, EntryRule());
#endif
  }
}

void EmitEntryPointRule(const ElfFile& elf, AddressRange range, const RuleSink& sink) {
  constexpr size_t kLongestEntry = 43;
  const uint64_t entry = elf.header().e_entry;
  if (entry >= range.end || entry + kLongestEntry <= range.start) return;
  const std::string code = elf.ReadAtAddress(entry, kLongestEntry);
  // It begins with `xor %ebp, %ebp; mov %rdx, %r9`, and has `hlt` after its call.
  const size_t end = code.rfind('\xf4');
  if (absl::StartsWith(code, "\x31\xed\x49\x89\xd1") && end != std::string::npos)
    sink({entry, entry + end + 1}, {.kind = PA_RULE_FIRST_FRAME});
}

void EmitSignalTrampolineRules(StringView code, uint64_t address, const RuleSink& sink) {
  for (const StringView trampoline : kTrampolines) {
    for (size_t at = code.find(trampoline); at != StringView::npos;
         at = code.find(trampoline, at + 1)) {
      // From the byte before, where a return address is looked up, to the one after the call.
      sink({address + at - 1, address + at + trampoline.size() + 1}, {.kind = PA_RULE_SIGNAL});
    }
  }
}

void EmitFiberStartRules(StringView code, uint64_t address, const RuleSink& sink) {
  // push %rbp; jmp *%rbx; and then perhaps endbr64; xor %rdi, %rdi; call _exit
  for (const StringView start : {Code("\x55\xff\xe3\x48\x31\xff\xe8"),
                                 Code("\x55\xff\xe3\xf3\x0f\x1e\xfa\x48\x31\xff\xe8")}) {
    if (const size_t at = code.find(start); at != StringView::npos)
      sink({address + at, address + at + start.size()}, {.kind = PA_RULE_FIRST_FRAME});
  }
}

size_t BytesStillCoveredAfterCfi([[maybe_unused]] StringView code) {
#ifdef PA_X86_64
  // syscall; test %rax, %rax; jl; jz; ret
  if (absl::StartsWith(code, "\x0f\x05\x48\x85\xc0") && code.size() >= 10 && code[9] == '\xc3') {
    return 10;
  }
#endif
  return 0;
}

}  // namespace pmuagent
