#include "agent/unwind/rule_compiler.h"

#include <algorithm>
#include <array>
#include <bit>

#include <absl/container/flat_hash_map.h>

#include "agent/base/files.h"
#include "agent/elf/debug_files.h"
#include "agent/unwind/go_rules.h"
#include "agent/unwind/inferred_rules.h"
#include "agent/unwind/known_code.h"

namespace pmuagent {
namespace {

#ifdef PA_X86_64
constexpr uint16_t kMachine = EM_X86_64;
#else
constexpr uint16_t kMachine = EM_AARCH64;
#endif

using RuleWords = std::array<uint64_t, PA_RULE_WORDS>;

// The rule of each byte of a chunk. What is painted later covers what was painted earlier.
class Canvas {
 public:
  Canvas() : numbers_(PA_CHUNK_BYTES, kNoRule) {
    NumberOf({.kind = PA_RULE_NONE});
    NumberOf({.kind = PA_RULE_UNSUPPORTED});
  }

  // A sink for the addresses in `range`, of which the first is `position` bytes into the chunk.
  RuleSink SinkFor(AddressRange range, uint64_t position) {
    return [this, range, position](AddressRange painted, const pa_rule& rule) {
      const uint64_t start = std::max(painted.start, range.start);
      const uint64_t end = std::min(painted.end, range.end);
      if (start < end)
        std::fill_n(&numbers_[position + start - range.start], end - start, NumberOf(rule));
    };
  }

  // A sink for file offsets, which only paints where there is no rule yet.
  RuleSink SinkForGaps(uint64_t chunk_offset) {
    return [this, chunk_offset](AddressRange painted, const pa_rule& rule) {
      for (uint64_t offset = painted.start; offset < painted.end; ++offset) {
        const uint64_t position = offset - chunk_offset;
        if (position < numbers_.size() && numbers_[position] == kNoRule)
          numbers_[position] = NumberOf(rule);
      }
    };
  }

  // Fills in what can be told from the instructions of the stretches that have no rule.
  void InspectGaps(StringView code) {
    const RuleSink sink = SinkFor({1, PA_CHUNK_BYTES + 1}, 0);  // From 1: it paints a byte early.
    const auto end = numbers_.begin() + static_cast<ptrdiff_t>(code.size());
    for (auto gap = std::find(numbers_.begin(), end, kNoRule); gap != end;) {
      const auto after = std::find_if(gap, end, [](uint16_t number) { return number != kNoRule; });
      const size_t position = gap - numbers_.begin();
      const StringView bytes = code.substr(position, after - gap);
      if (position > 0) std::fill_n(gap, BytesStillCoveredAfterCfi(bytes), gap[-1]);
      EmitSignalTrampolineRules(bytes, position + 1, sink);
      gap = std::find(after, end, kNoRule);
    }
  }

  CompiledChunk Finish() const {
    CompiledChunk chunk;
    for (uint64_t position = 0; position < numbers_.size(); position = NextChange(position)) {
      if (chunk.row_count % 2 == 0) chunk.words.push_back(0);
      chunk.words.back() |= (position << 16 | numbers_[position]) << (chunk.row_count++ % 2 * 32);
    }
    for (const RuleWords& rule : rules_)
      chunk.words.insert(chunk.words.end(), rule.begin(), rule.end());
    return chunk;
  }

 private:
  static constexpr uint16_t kNoRule = 0;
  static constexpr uint16_t kUnsupported = 1;
  static constexpr size_t kMaxRules = 4096;

  // Rules last for many bytes, so they are compared four at a time.
  uint64_t NextChange(uint64_t position) const {
    const uint16_t* numbers = numbers_.data();
    while (position + 5 <= PA_CHUNK_BYTES &&
           std::memcmp(numbers + position, numbers + position + 1, 8) == 0)
      position += 4;
    while (position + 1 < PA_CHUNK_BYTES && numbers[position] == numbers[position + 1]) ++position;
    return position + 1;
  }

  uint16_t NumberOf(const pa_rule& rule) {
    const auto words = std::bit_cast<RuleWords>(rule);
    // Most functions begin and end alike, so a cheap guess mostly spares the lookup.
    uint16_t& guess = guesses_[((words[0] + words[2] * 31 + words[3] * 961 + words[4] * 29791) *
                                0x9e3779b97f4a7c15) >>
                               56];
    return guess < rules_.size() && rules_[guess] == words ? guess : guess = LookUp(words);
  }

  uint16_t LookUp(const RuleWords& words) {
    if (const auto known = rule_numbers_.find(words); known != rule_numbers_.end())
      return known->second;
    if (rules_.size() == kMaxRules) return kUnsupported;
    rules_.push_back(words);
    return rule_numbers_[words] = rules_.size() - 1;
  }

  std::vector<uint16_t> numbers_;
  std::vector<RuleWords> rules_;
  std::array<uint16_t, 256> guesses_{};
  absl::flat_hash_map<RuleWords, uint16_t> rule_numbers_;
};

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
  debug_frame_ = CfiTable::OfDebugFrame(*elf);
  if (debug_frame_) return;
  if (const auto debug_file = FindDebugFile(binary))
    debug_frame_ = CfiTable::OfDebugFrame(*debug_file);
}

CompiledChunk RuleCompiler::Compile(uint64_t chunk_offset) const {
  Canvas canvas;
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
    const RuleSink sink = canvas.SinkFor(range, start - chunk_offset);
    EmitPltRules(*elf_, range, sink);
    if (go_) EmitGoRules(*go_, range, sink);
    if (debug_frame_) debug_frame_->EmitRules(range, sink);
    if (eh_frame_) eh_frame_->EmitRules(range, sink);
  }
  canvas.InspectGaps(ReadAt(elf_->fd(), chunk_offset, done_until - chunk_offset));
  if (infers_rules_) {
    constexpr uint64_t kContextBytes = 8192;  // For functions that cross the chunk's ends.
    const uint64_t start =
        std::max(code_start, chunk_offset - std::min(chunk_offset, kContextBytes));
    const uint64_t end = std::min(code_end, done_until + kContextBytes);
    if (start < end)
      EmitInferredRules(ReadAt(elf_->fd(), start, end - start), start,
                        canvas.SinkForGaps(chunk_offset));
  }
  return canvas.Finish();
}

size_t RuleCompiler::memory_bytes() const {
  return sizeof(*this) + (go_ ? go_->memory_bytes() : 0) +
         (eh_frame_ ? eh_frame_->memory_bytes() : 0) +
         (debug_frame_ ? debug_frame_->memory_bytes() : 0);
}

}  // namespace pmuagent
