#include "agent/target/unwind/control_flow.h"

#include <algorithm>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/target/elf/symbol_reader.h"
#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMostBytesInAFrame = 8 << 20;

struct Step {
  enum Kind { kNext, kCall, kBranch, kJump, kIndirectJump, kReturn, kTrap, kInvalid };

  Kind kind = kNext;
  uint64_t length = 4;
  uint64_t target = 0;  // These two are 0 if there is none.
  uint64_t operand_address = 0;
};

Step StepOnX86(StringView code, uint64_t address) {
  const X86Instruction instruction = DecodeX86(code);
  Step step{Step::kNext, instruction.length,
            instruction.has_target ? address + instruction.length + instruction.target : 0};
  // No compiler writes two zeros, but a table of addresses or offsets has them.
  if (absl::StartsWith(code, StringView("\0\0", 2))) return {Step::kInvalid, step.length};
  if (instruction.relative_operand)
    step.operand_address = address + instruction.length + *instruction.relative_operand;
  if (instruction.flow == X86Instruction::kCall) step.kind = Step::kCall;
  if (instruction.flow == X86Instruction::kBranch) step.kind = Step::kBranch;
  if (instruction.flow == X86Instruction::kJump) step.kind = Step::kJump;
  if (instruction.flow == X86Instruction::kReturn) step.kind = Step::kReturn;
  if (instruction.flow != X86Instruction::kStop) return step;
  constexpr std::array<StringView, 4> kTraps = {"\xcc", "\xf4", "\x0f\x0b", "\x0f\xb9"};
  const bool is_trap = std::ranges::count(kTraps, code.substr(0, step.length)) != 0;
  step.kind = instruction.is_indirect_jump ? Step::kIndirectJump
              : is_trap                    ? Step::kTrap
                                           : Step::kInvalid;
  return step;
}

// The encodings are in the Arm Architecture Reference Manual, C4.1.
Step StepOnArm64(StringView code, uint64_t address) {
  if (code.size() < 4) return {Step::kInvalid};
  const auto word = ByteReader(code).Read<uint32_t>();
  const auto target = [&](int lowest_bit, int bits) {
    return address +
           int64_t{static_cast<int32_t>(word << (32 - lowest_bit - bits)) >> (32 - bits)} * 4;
  };
  if ((word & 0x7c000000) == 0x14000000)
    return {word >> 31 != 0 ? Step::kCall : Step::kJump, 4, target(0, 26)};
  if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000)
    return {Step::kBranch, 4, target(5, 19)};
  if ((word & 0x7e000000) == 0x36000000) return {Step::kBranch, 4, target(5, 14)};
  if ((word & 0x3b000000) == 0x18000000) return {.operand_address = target(5, 19)};
  if ((word & 0xfffff000) == 0xd65f0000) return {Step::kReturn};
  if ((word & 0xfefff000) == 0xd61f0000) return {Step::kIndirectJump};
  return {word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000 ? Step::kTrap : Step::kNext};
}

Step StepAt(bool is_x86, StringView code, uint64_t address) {
  return (is_x86 ? StepOnX86 : StepOnArm64)(code, address);
}

// Every instruction of a function. None if some of it may not be code, as when it points into
// itself.
std::vector<uint64_t> DecodeWhole(bool is_x86, StringView code, uint64_t start) {
  std::vector<uint64_t> addresses;
  for (uint64_t done = 0; done < code.size();) {
    const Step step = StepAt(is_x86, code.substr(done), start + done);
    if (step.kind == Step::kInvalid ||
        (step.operand_address > start && step.operand_address < start + code.size()))
      return {};
    addresses.push_back(start + std::exchange(done, done + step.length));
  }
  return addresses;
}

// Fails if one instruction begins inside another.
absl::Status CheckApart(const std::map<uint64_t, uint64_t>& ends_by_start) {
  const auto overlap = std::ranges::adjacent_find(
      ends_by_start, [](const auto& first, const auto& next) { return first.second > next.first; });
  if (overlap == ends_by_start.end()) return absl::OkStatus();
  return UsageError("its instructions overlap at 0x", absl::Hex(overlap->first));
}

}  // namespace

ControlFlow::ControlFlow(const ElfFile& elf)
    : elf_(elf), is_x86_(elf.header().e_machine == EM_X86_64) {
  if (auto table = CfiTable::OfEhFrame(elf)) cfi_.push_back(*std::move(table));
  if (auto table = CfiTable::OfDebugFrame(elf)) cfi_.push_back(*std::move(table));
}

std::optional<AddressRange> ControlFlow::FunctionAround(uint64_t address) const {
  for (const CfiTable& table : cfi_) {
    if (const auto range = table.RangeAt(address)) return range;
  }
  if (!symbol_ends_) {
    symbol_ends_.emplace();
    for (const uint32_t type : {SHT_SYMTAB, SHT_DYNSYM}) {
      const std::optional<SymbolReader> reader = SymbolReader::Open(elf_, type);
      if (!reader) continue;
      reader->ForEach([&](const Elf64_Sym& symbol) {
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size != 0)
          symbol_ends_->emplace(symbol.st_value, symbol.st_value + symbol.st_size);
      });
    }
  }
  auto symbol = symbol_ends_->upper_bound(address);
  if (symbol == symbol_ends_->begin() || (--symbol)->second <= address) return std::nullopt;
  return AddressRange{symbol->first, symbol->second};
}

absl::StatusOr<ControlFlow::Frame> ControlFlow::Walk(uint64_t entry,
                                                     bool enters_other_functions) const {
  if (!FunctionAround(entry)) return UsageError("neither CFI nor a symbol says where it ends");
  Frame frame;
  std::map<uint64_t, std::string> functions;  // By start.
  std::set<uint64_t> decoded_whole;
  std::map<uint64_t, uint64_t> seen;  // The end of each instruction, by its start.
  uint64_t bytes = 0;
  for (std::vector<uint64_t> waiting = {entry}; !waiting.empty();) {
    uint64_t address = waiting.back();
    waiting.pop_back();
    if (seen.contains(address)) continue;
    const std::optional<AddressRange> range = FunctionAround(address);
    if (!range ||
        !(enters_other_functions || functions.empty() || functions.contains(range->start))) {
      frame.may_leave = true;
      continue;
    }
    const auto [function, added] = functions.try_emplace(range->start);
    if (added) {
      bytes += std::min(range->end - range->start, kMostBytesInAFrame + 1);
      if (bytes > kMostBytesInAFrame)
        return UsageError("it has more than the limit of ", kMostBytesInAFrame >> 20,
                          " MiB of code");
      function->second = elf_.ReadAtAddress(range->start, range->end - range->start);
    }
    const StringView code = function->second;
    while (address - range->start < code.size() && !seen.contains(address)) {
      const Step step = StepAt(is_x86_, code.substr(address - range->start), address);
      const uint64_t next = seen[address] = address + step.length;
      if (step.kind == Step::kReturn) frame.returns.insert(address);
      if (step.kind == Step::kCall) frame.calls.emplace(step.target, next);
      if (step.kind == Step::kBranch || step.kind == Step::kJump) {
        frame.jumps.push_back({address, step.target, step.kind == Step::kBranch ? next : 0});
        waiting.push_back(step.target);
      }
      if (step.kind == Step::kJump && step.target != entry &&
          FunctionAround(step.target).value_or(AddressRange{}).start == step.target)
        frame.tail_callees.insert(step.target);
      frame.may_leave |= step.kind == Step::kIndirectJump || step.kind == Step::kInvalid;
      // This may be a switch, whose cases no direct jump leads to.
      if (step.kind == Step::kIndirectJump && decoded_whole.insert(range->start).second) {
        const std::vector<uint64_t> all = DecodeWhole(is_x86_, code, range->start);
        waiting.insert(waiting.end(), all.begin(), all.end());
      }
      if (step.kind > Step::kBranch) break;
      address = next;
    }
  }
  RETURN_IF_ERROR(CheckApart(seen));
  for (const Jump& jump : frame.jumps) {
    if (frame.tail_callees.contains(jump.to) &&
        FunctionAround(jump.from).value_or(AddressRange{}).start == jump.to)
      frame.tail_callees.erase(jump.to);
  }
  return frame;
}

// Such a kernel looks only at the opcode, takes these for a jump, a call or a NOP, and emulates
// that.
bool ControlFlow::IsSafeToProbe(uint64_t address) const {
  constexpr uint64_t kLongestInstruction = 15;
  if (!is_x86_) return true;
  const uint8_t opcode =
      DecodeX86(elf_.ReadAtAddress(address, kLongestInstruction)).vex_opcode.value_or(0);
  return opcode >> 4 != 7 && opcode != 0x90 && opcode != 0xe8 && opcode != 0xe9 && opcode != 0xeb;
}

// With a breakpoint, endbr64 turns into bytes that hooking libraries refuse. It does nothing, and
// no jump leads to an instruction after it that makes the frame, so that one will do as well.
uint64_t ControlFlow::BytesBeforeEntryProbe(uint64_t entry) const {
  const std::string code = elf_.ReadAtAddress(entry, 16);
  return is_x86_ && absl::StartsWith(code, kEndbr64) &&
                 DecodeX86(StringView(code).substr(kEndbr64.size())).growth > 0
             ? kEndbr64.size()
             : 0;
}

std::set<uint64_t> ControlFlow::AfterCallsOf(uint64_t entry, size_t most) const {
  constexpr uint64_t kBlockBytes = 1 << 20;
  constexpr uint64_t kLongestCall = 5;
  // Bytes inside another instruction can look like a call, so these only suggest the callers.
  std::set<uint64_t> callers;
  for (const Elf64_Phdr& segment : elf_.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    for (uint64_t done = 0; done < segment.p_filesz; done += kBlockBytes) {
      const uint64_t start = segment.p_vaddr + done;
      const std::string block =
          elf_.ReadAtAddress(start, std::min(kBlockBytes + kLongestCall, segment.p_filesz - done));
      if (block.empty()) break;
      for (size_t at = 0; (at = is_x86_ ? block.find('\xe8', at) : at) < block.size();
           at += is_x86_ ? 1 : 4) {
        const Step step = StepAt(is_x86_, StringView(block).substr(at), start + at);
        if (step.kind != Step::kCall || step.target != entry) continue;
        if (const auto caller = FunctionAround(start + at)) callers.insert(caller->start);
        if (callers.size() > most) return {};
      }
    }
  }
  std::set<uint64_t> addresses;
  for (const uint64_t caller : callers) {
    for (const auto& [callee, after] : Walk(caller, false).value_or(Frame{}).calls) {
      // A call that never returns may be its function's last instruction.
      if (callee == entry && FunctionAround(after).value_or(AddressRange{}).start == caller)
        addresses.insert(after);
    }
  }
  return addresses.size() <= most ? addresses : std::set<uint64_t>{};
}

}  // namespace pmuagent
