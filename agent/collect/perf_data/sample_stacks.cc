#include "agent/collect/perf_data/sample_stacks.h"

#include <bit>

namespace pmuagent {
namespace {

#ifdef PA_X86_64
constexpr char kOwnArchitecture[] = "x86_64";
#else
constexpr char kOwnArchitecture[] = "aarch64";
#endif

constexpr auto kContextUserDeferred = static_cast<uint64_t>(-640);  // From Linux 6.19 on.

uint8_t ModeAfter(uint64_t marker) {
  if (marker == PERF_CONTEXT_USER || marker == kContextUserDeferred) return PERF_RECORD_MISC_USER;
  return marker == PERF_CONTEXT_KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_GUEST_KERNEL;
}

}  // namespace

uint64_t DeferredCookieOf(const PerfSample& sample) {
  using Ending = std::array<uint64_t, 2>;
  if (sample.call_chain.size() < sizeof(Ending)) return 0;
  const auto [marker, cookie] =
      ByteReader(sample.call_chain, sample.call_chain.size() - sizeof(Ending)).Read<Ending>();
  return marker == kContextUserDeferred ? cookie : 0;
}

RawSums::RawStack SampleStacks::StackOfDeferred(PerfSample sample, StringView user_chain,
                                                const Process& process) {
  sample.call_chain.remove_suffix(sizeof(uint64_t));
  const std::string whole = absl::StrCat(sample.call_chain, user_chain);
  sample.call_chain = whole;
  RawStack stack = StackOf(sample, process);
  if (user_chain.empty()) stack.cut = PA_CUT_UNKNOWN;
  return stack;
}

RawSums::RawStack SampleStacks::StackOf(const PerfSample& sample, const Process& process) {
  // The file does not say whether a call chain reaches the first frame, so it is taken as it is.
  RawStack stack{.cut = PA_WHOLE};
  const bool unwinds = CanUnwind(sample);
  AddCallChain(sample, process, unwinds || !sample.open_calls.empty(), stack);
  if (unwinds) {
    Unwind(sample, process, stack);
  } else if (!sample.open_calls.empty()) {
    AddOpenCalls(sample, process, stack);
  }
  // With a precise event the chain begins where the interrupt came, and `ip` is the right leaf.
  const uint64_t leaf = FrameAt(sample.ip, sample.mode, process);
  std::vector<uint64_t>& frames = stack.frames;
  if (frames.empty() || ModuleOf(frames.front()) != ModuleOf(leaf))
    frames.insert(frames.begin(), 0);
  frames.front() = leaf;
  return stack;
}

void SampleStacks::AddCallChain(const PerfSample& sample, const Process& process, bool kernel_only,
                                RawStack& stack) {
  uint8_t mode = sample.mode;
  bool is_return_address = false;
  for (ByteReader reader(sample.call_chain); !reader.done();) {
    const auto address = reader.Read<uint64_t>();
    if (address >= PERF_CONTEXT_MAX) {
      mode = ModeAfter(address);
      is_return_address = false;
    } else if (address != 0 && !(kernel_only && mode == PERF_RECORD_MISC_USER)) {
      // RawSums takes the one off a kernel's return address.
      const bool is_after_call =
          std::exchange(is_return_address, true) && mode != PERF_RECORD_MISC_KERNEL;
      stack.frames.push_back(FrameAt(address - (is_after_call ? 1 : 0), mode, process));
    }
  }
}

// The function that was called last is where user code is, or where it entered the kernel.
void SampleStacks::AddOpenCalls(const PerfSample& sample, const Process& process, RawStack& stack) {
  const uint64_t innermost = sample.mode == PERF_RECORD_MISC_USER
                                 ? sample.ip
                                 : ByteReader(sample.open_calls).Read<perf_branch_entry>().to;
  stack.frames.push_back(FrameAt(innermost, PERF_RECORD_MISC_USER, process));
  size_t depth = 0;
  for (ByteReader reader(sample.open_calls); !reader.done(); ++depth) {
    stack.frames.push_back(
        FrameAt(reader.Read<perf_branch_entry>().from, PERF_RECORD_MISC_USER, process));
  }
  // CPUs keep 8, 16 or 32 calls, and then drop the oldest.
  if (depth >= 8 && std::has_single_bit(depth)) stack.cut = PA_CUT_UNKNOWN;
}

bool SampleStacks::CanUnwind(const PerfSample& sample) {
  if (sample.user_registers.empty() ||
      (header_.events()[sample.event].attr.sample_type & PERF_SAMPLE_STACK_USER) == 0)
    return false;
  const std::string& architecture = header_.host().architecture;
  const bool is_ours =
      sample.has_64_bit_registers && (architecture.empty() || architecture == kOwnArchitecture);
  met_foreign_stack_ |= !is_ours;
  return is_ours;
}

void SampleStacks::Unwind(const PerfSample& sample, const Process& process, RawStack& stack) {
  const uint64_t mask = header_.events()[sample.event].attr.sample_regs_user;
  pa_registers& registers = unwound_->registers;
  registers = UserRegistersOf(sample, mask);
  const RuleFinder find_rule = [&](uint64_t address) -> FrameRule {
    const MappedFile* mapped = process.space.Find(address, RecordedTasks::kNow);
    if (mapped == nullptr) return {};
    return mapped->file_id == 0 ? FrameRule{pa_frame(PA_KIND_ANONYMOUS, address)}
                                : files_.RuleIn(mapped->file_id, mapped->OffsetOf(address));
  };
  std::vector<uint64_t> frames;
  stack.cut = UnwindCopy(*unwound_, {registers.values[PA_REG_SP], sample.user_stack, UINT32_MAX},
                         find_rule, frames);
  for (const uint64_t frame : frames) {
    const bool is_in_file = pa_frame_kind_of(frame) == PA_KIND_FILE;
    stack.frames.push_back(is_in_file ? frame
                                      : FrameInNoFile("[anon]", frame & PA_FRAME_VALUE_MASK));
  }
}

uint64_t SampleStacks::FrameAt(uint64_t address, uint8_t mode, const Process& process) {
  // One less than this must still be a kernel's frame.
  if (mode == PERF_RECORD_MISC_KERNEL)
    return std::max(address | PA_FRAME_KERNEL, PA_FRAME_KERNEL + 1);
  if (mode != PERF_RECORD_MISC_USER) return FrameInNoFile("[guest]", address);
  const MappedFile* mapped = process.space.Find(address, RecordedTasks::kNow);
  if (mapped == nullptr) return FrameInNoFile("[unknown]", address);
  return mapped->file_id == 0 ? FrameInNoFile("[anon]", address)
                              : pa_file_frame(mapped->file_id, mapped->OffsetOf(address));
}

std::pair<uint32_t, StringView> SampleStacks::ModuleOf(uint64_t frame) const {
  if (pa_frame_kind_of(frame) == PA_KIND_FILE) return {pa_frame_file(frame), ""};
  if (pa_frame_kind_of(frame) == PA_KIND_KERNEL) return {0, kernel_.ModuleAt(frame)};
  return {0, places_in_no_file_[frame & PA_FRAME_VALUE_MASK].first};
}

uint64_t SampleStacks::FrameInNoFile(StringView module, uint64_t address) {
  const uint64_t frame = pa_frame(PA_KIND_ANONYMOUS, places_in_no_file_.Intern({module, address}));
  window_.runtime_frames.try_emplace(
      frame, RuntimeFrame{.module = std::string(module), .address = address});
  return frame;
}

}  // namespace pmuagent
