#include "agent/target/runtimes/ruby/layout.h"

#include <set>

#include <absl/strings/match.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"

namespace pmuagent {
namespace {

constexpr pa_ruby_offsets kRubyOffsets[] = {
#include "agent/target/runtimes/ruby/offsets.inc"
};

// The loop jumps through a pointer at the end of each of its hundreds of instructions. A PLT has
// as many such jumps, but little else.
bool IsRubyLoop(const BinaryFacts& facts, uint64_t address) {
  constexpr int kFewestJumps = 32;
  constexpr int kFewestInstructionsForEach = 8;
  int jumps = 0;
  int instructions = 0;
  facts.ForEachInstruction(address, [&](const X86Instruction& instruction, uint64_t) {
    jumps += instruction.is_indirect_jump ? 1 : 0;
    ++instructions;
  });
  return jumps >= kFewestJumps && instructions >= jumps * kFewestInstructionsForEach;
}

// rb_iseq_eval calls rb_vm_exec, which calls vm_exec_core. A library may call the first of these
// through its PLT, and then exports it.
bool FindRubyLoop(const BinaryFacts& facts, pa_interpreter_code& code) {
  std::vector<uint64_t> entries = facts.CalleesOf(facts.Exported("rb_iseq_eval").st_value);
  entries.insert(entries.begin(), facts.Exported("rb_vm_exec").st_value);
  for (const uint64_t entry : entries) {
    for (const uint64_t loop : facts.CalleesOf(entry)) {
      if (!IsRubyLoop(facts, loop)) continue;
      facts.FindParts(entry, code.entry);
      facts.FindParts(loop, code.loop);
      return true;
    }
  }
  return false;
}

// rb_id2str, or the function that it ends in, reads the number of symbols and then their array,
// which is two words further on. Returns 0 if it finds no such pair.
uint64_t FindSymbolArray(const BinaryFacts& facts) {
  const uint64_t start = facts.Exported("rb_id2str").st_value;
  std::vector<uint64_t> functions = facts.CalleesOf(start);
  functions.insert(functions.begin(), start);
  for (const uint64_t function : functions) {
    std::set<uint64_t> read;
    facts.ForEachInstruction(function, [&](const X86Instruction& instruction, uint64_t end) {
      if (instruction.relative_operand && instruction.flow == X86Instruction::kNext)
        read.insert(end + *instruction.relative_operand);
    });
    for (const uint64_t address : read) {
      if (read.contains(address + 16)) return facts.FromBase(address + 16);
    }
  }
  return 0;
}

}  // namespace

bool IsNamedLikeRuby(StringView name) {
  return absl::StartsWith(name, "ruby") || absl::StartsWith(name, "libruby");
}

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeRuby(const Binary& binary) {
  // A program may have any name, whereas a library keeps its own.
  if (!IsNamedLikeRuby(BaseName(binary.path())) && !binary.elf()->is_dynamic_program())
    return std::nullopt;
  const BinaryFacts facts(*binary.elf());
  const uint64_t version_address = facts.Exported("ruby_api_version").st_value;
  if (version_address == 0) return std::nullopt;
  const auto [major, minor] =
      ByteReader(binary.elf()->ReadAtAddress(version_address, 8)).Read<std::array<uint32_t, 2>>();
  const pa_ruby_offsets* offsets = FindVersion(kRubyOffsets, major * 100 + minor);
  const std::string what = absl::StrCat("Ruby ", major, ".", minor);
  if (offsets == nullptr || !facts.is_x86_64())
    return UnreadableRuntime(binary.path(), what, "pmuagent reads 3.1 to 4.0 on x86-64");
  pa_ruby_layout layout{*offsets,
                        {.callers_of_generated = facts.AllCode()},
                        facts.FindThreadLocals(),
                        static_cast<uint32_t>(FindSymbolArray(facts))};
  if (!FindRubyLoop(facts, layout.code) || layout.locals.kind == PA_LOCALS_NONE)
    return UnreadableRuntime(binary.path(), "a build of " + what + " whose loop was not found", "");
  return PackLayout(PA_KIND_ruby, layout);
}

}  // namespace pmuagent
