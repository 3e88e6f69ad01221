// PHP, as a command, under FPM or as a server's module. The binary tells its version; BPF reads the
// frames and sends the names of each function once (bpf/runtimes/php.h).
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"
#include "agent/target/runtimes/described_runtime.h"
#include "agent/target/runtimes/php/shared.h"

namespace pmuagent {
namespace {

constexpr pa_php_offsets kPhpOffsets[] = {
#include "agent/target/runtimes/php/offsets.inc"
};

class Php : public FunctionNoticeRuntime {
 public:
  Php() : FunctionNoticeRuntime({"PHP", "[php]", "php", true}) {}

  RuntimeFrame NameOf(uint64_t frame) const override {
    if (frame == PA_PHP_FRAME_OF_PCRE) return {"[pcre]", "", false, 0, {{"regular expression"}}};
    return FunctionNoticeRuntime::NameOf(frame);
  }
};

bool IsNamedLikePhp(StringView name) {
  return absl::StartsWith(name, "php") || absl::StartsWith(name, "libphp");
}

// Each module of a build carries a text such as API20220829,NTS. 0 if there is none.
uint32_t FindPhpApiVersion(const ElfFile& elf) {
  const std::string constants = elf.ReadSection(elf.FindSection(".rodata"));
  for (size_t at = constants.find("API20"); at != std::string::npos;
       at = constants.find("API20", at + 1)) {
    const StringView text = ByteReader(constants, at + 3).CString();
    uint32_t version = 0;
    if (text.size() == 12 && absl::EndsWith(text, ",NTS") &&
        absl::SimpleAtoi(text.substr(0, 8), &version))
      return version;
  }
  return 0;
}

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizePhp(const Binary& binary) {
  // A program may have any name, whereas a library keeps its own.
  if (!IsNamedLikePhp(BaseName(binary.path())) && !binary.elf()->is_dynamic_program())
    return std::nullopt;
  const BinaryFacts facts(*binary.elf());
  const uint64_t loop = facts.Exported("execute_ex").st_value;
  if (loop == 0) return std::nullopt;
  const uint64_t globals = facts.Exported("executor_globals").st_value;
  if (globals == 0) return UnreadableRuntime(binary.path(), "a thread-safe build of PHP", "");
  const pa_php_offsets* offsets = FindVersion(kPhpOffsets, FindPhpApiVersion(*binary.elf()));
  if (offsets == nullptr || !facts.is_x86_64()) {
    return UnreadableRuntime(binary.path(), "a PHP that pmuagent has no table for",
                             "it reads 7.4 to 8.5 on x86-64");
  }
  pa_php_layout layout{*offsets, {.uses_pcre = 1}, static_cast<uint32_t>(facts.FromBase(globals))};
  facts.FindParts(loop, layout.code.entry);
  // The JIT's code is jumped to as each instruction's handler is, so it runs in the loop's frame.
  facts.ForEachInstruction(loop, [&](const X86Instruction& instruction, uint64_t end) {
    if (instruction.is_indirect_jump && layout.code.stand_in_for_generated == 0)
      layout.code.stand_in_for_generated = facts.FromBase(end - instruction.length);
  });
  return PackLayout(PA_KIND_php, layout);
}

}  // namespace

RuntimeKind php_runtime() {
  return {.recognize = RecognizePhp,
          .start = [](const ProcFs&, TargetReader&) -> std::unique_ptr<Runtime> {
            return std::make_unique<Php>();
          },
          .is_likely_binary = IsNamedLikePhp,
          .name =
              [](const pa_runtime_layout& layout) {
                const uint32_t release = UnpackLayout<pa_php_layout>(layout).at.release;
                return absl::StrCat("PHP ", release / 100, ".", release % 100);
              }};
}

}  // namespace pmuagent
