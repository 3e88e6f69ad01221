#include "agent/target/unwind/rule_compiler.h"

#include <algorithm>

#include "agent/base/files.h"
#include "agent/target/elf/debug_files.h"
#include "agent/target/elf/symbol_reader.h"
#include "agent/target/unwind/go_rules.h"
#include "agent/target/unwind/inferred_rules.h"
#include "agent/target/unwind/known_code.h"

namespace pmuagent {
namespace {

#ifdef PA_X86_64
constexpr uint16_t kMachine = EM_X86_64;
#else
constexpr uint16_t kMachine = EM_AARCH64;
#endif

// A sink for the addresses in `range`, of which the first is `position` bytes into the chunk.
RuleSink SinkFor(RuleCanvas& canvas, AddressRange range, uint64_t position) {
  return [&canvas, range, position](AddressRange painted, const pa_rule& rule) {
    const uint64_t start = std::max(painted.start, range.start);
    const uint64_t end = std::min(painted.end, range.end);
    if (start < end)
      canvas.Paint({position + start - range.start, position + end - range.start}, rule);
  };
}

bool IsProgramWithFibers(const ElfFile& elf) {
  const std::optional<SymbolReader> exported = SymbolReader::Open(elf, SHT_DYNSYM);
  return elf.is_dynamic_program() && exported && exported->Find("make_fcontext");
}

// Signal trampolines, the end of clone and the start of a fiber, which are left without CFI.
void PaintKnownCodeInGaps(StringView code, RuleCanvas& canvas) {
  const RuleSink sink =
      SinkFor(canvas, {1, PA_CHUNK_BYTES + 1}, 0);  // From 1: it paints a byte early.
  for (const AddressRange& gap : canvas.Gaps(code.size())) {
    const StringView bytes = code.substr(gap.start, gap.end - gap.start);
    if (gap.start > 0)
      canvas.Paint({gap.start, gap.start + BytesStillCoveredAfterCfi(bytes)},
                   canvas.RuleAt(gap.start - 1));
    EmitSignalTrampolineRules(bytes, gap.start + 1, sink);
    EmitFiberStartRules(bytes, gap.start + 1, sink);
  }
}

// `code` is at `offset` in the file. Its rules come in order, as the gaps do.
void PaintInferredRulesInGaps(StringView code, uint64_t offset, uint64_t chunk_offset,
                              RuleCanvas& canvas) {
  const std::vector<AddressRange> gaps = canvas.Gaps(PA_CHUNK_BYTES);
  auto first = gaps.begin();
  EmitInferredRules(code, offset, [&](AddressRange inferred, const pa_rule& rule) {
    const uint64_t start = std::max(inferred.start, chunk_offset) - chunk_offset;
    const uint64_t end = std::max(inferred.end, chunk_offset) - chunk_offset;
    while (first != gaps.end() && first->end <= start) ++first;
    for (auto gap = first; gap != gaps.end() && gap->start < end; ++gap)
      canvas.Paint({std::max(start, gap->start), std::min(end, gap->end)}, rule);
  });
}

}  // namespace

RuleCompiler::RuleCompiler(const Binary& binary) {
  const ElfFile* elf = binary.elf();
  if (elf == nullptr || !elf->is_64_bit() || elf->header().e_machine != kMachine) return;
  elf_ = elf;
  eh_frame_ = CfiTable::OfEhFrame(*elf);
  go_ = GoTable::Open(*elf);
  if (go_) return;
  // Code that was linked with glibc has CFI, or else is a JIT's, with conventions of its own.
  infers_rules_ = kMachine == EM_X86_64 && elf->FindSection(".gnu.version_r") == nullptr &&
                  elf->FindSection(".gnu.version_d") == nullptr;
  constexpr off_t kLargestCLibraryBytes = 32 << 20;  // With its debug information.
  may_have_known_code_ = elf->FindSection(".gnu.version_r") == nullptr ||
                         StatusOf(elf->fd()).st_size < kLargestCLibraryBytes ||
                         IsProgramWithFibers(*elf);
  debug_frame_ = CfiTable::OfDebugFrame(*elf);
  if (debug_frame_) return;
  if (const auto debug_file = FindDebugFile(binary))
    debug_frame_ = CfiTable::OfDebugFrame(*debug_file);
}

CompiledChunk RuleCompiler::Compile(uint64_t chunk_offset) const {
  RuleCanvas canvas;
  if (elf_ == nullptr) return canvas.Finish();
  uint64_t done_until = chunk_offset;
  uint64_t code_start = 0;
  uint64_t code_end = 0;
  for (const Elf64_Phdr& segment : elf_->segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    const uint64_t start = std::max(done_until, segment.p_offset);
    const uint64_t end =
        std::min(chunk_offset + PA_CHUNK_BYTES, segment.p_offset + segment.p_filesz);
    if (start >= end) continue;
    done_until = end;
    code_start = segment.p_offset;
    code_end = segment.p_offset + segment.p_filesz;
    const uint64_t address = start - segment.p_offset + segment.p_vaddr;
    const AddressRange range{address, address + (end - start)};
    const RuleSink sink = SinkFor(canvas, range, start - chunk_offset);
    EmitPltRules(*elf_, range, sink);
    EmitEntryPointRule(*elf_, range, sink);
    if (go_) EmitGoRules(*go_, range, sink);
    if (debug_frame_) debug_frame_->EmitRules(range, sink);
    if (eh_frame_) eh_frame_->EmitRules(range, sink);
  }
  if (may_have_known_code_)
    PaintKnownCodeInGaps(ReadAt(elf_->fd(), chunk_offset, done_until - chunk_offset), canvas);
  if (infers_rules_) {
    constexpr uint64_t kContextBytes = 8192;  // For functions that cross the chunk's ends.
    const uint64_t start =
        std::max(code_start, chunk_offset - std::min(chunk_offset, kContextBytes));
    const uint64_t end = std::min(code_end, done_until + kContextBytes);
    if (start < end)
      PaintInferredRulesInGaps(ReadAt(elf_->fd(), start, end - start), start, chunk_offset, canvas);
  }
  return canvas.Finish();
}

size_t RuleCompiler::memory_bytes() const {
  return sizeof(*this) + (go_ ? go_->memory_bytes() : 0) +
         (eh_frame_ ? eh_frame_->memory_bytes() : 0) +
         (debug_frame_ ? debug_frame_->memory_bytes() : 0);
}

}  // namespace pmuagent
