// walk_simple_frames is a second unwind step, and this holds it to pa_unwind_step.
#include <random>

#include <gtest/gtest.h>

#include "pmuagent/unwind_step.h"
#include "tests/unit/bpf/sampler.h"

// The memory is the fake kernel. Only the BPF side keeps a block of it at hand.
PA_INLINE bool pa_read_word(const pa_memory* memory, __u64 address, __u64* word) {
  const auto& stack = reinterpret_cast<const fake_kernel*>(memory)->stack;
  const uint64_t offset = address - FAKE_STACK_START;
  if (offset > sizeof(stack) - sizeof(*word)) return false;
  memcpy(word, reinterpret_cast<const char*>(stack) + offset, sizeof(*word));
  return true;
}

namespace pmuagent {
namespace {

constexpr uint32_t kFakeFunctions = 16;

// Most are as a compiler makes them, and the others differ from those in one way.
pa_rule RandomRule(std::mt19937& random) {
  const auto below_cfa = [&] { return -8 * static_cast<int>(1 + random() % 4); };
  pa_rule rule{.kind = PA_RULE_DIRECT,
               .cfa_base = PA_REG_SP,
               .cfa_offset = 32 + 8 * static_cast<int>(random() % 12),
               .return_address = pa_place(PA_PLACE_AT_CFA, -8)};
  for (__s32& place : rule.saved)
    place = random() % 2 == 0 ? 0 : pa_place(PA_PLACE_AT_CFA, below_cfa());
  const uint32_t oddity = random() % 48;
  if (oddity < 6) rule.cfa_base = pa_tracked_register(oddity);
  if (oddity == 6) rule.cfa_base = random() % PA_GENERAL_REGISTERS;
  if (oddity == 7) rule.kind = random() % (PA_RULE_UNSUPPORTED + 1);
  if (oddity == 8) rule.cfa_offset = static_cast<int>(random() % 16);
  if (oddity == 9) rule.cfa_addend = 8;
  if (oddity == 10) rule.cfa_scale = 1;
  if (oddity == 11) rule.return_address = pa_place(PA_PLACE_AT_SP, 0);
  if (oddity >= 12 && oddity < 18)
    rule.saved[random() % PA_TRACKED_REGISTERS] =
        pa_place(static_cast<pa_place_kind>(oddity - 12), oddity == 12 ? 0 : 8);
  return rule;
}

std::vector<uint64_t> KnownValues(const pa_registers& registers) {
  std::vector<uint64_t> values = {registers.pc, registers.known,
                                  registers.known & registers.spilled};
  for (int number = 0; number < PA_REGISTERS; ++number) {
    if ((registers.known >> number & 1) != 0) values.push_back(registers.values[number]);
  }
  return values;
}

TEST(BpfUnwinder, ItsQuickStepAgreesWithTheGeneralOneOnRandomStacks) {
  std::mt19937 random(1);
  const auto code = [&] {
    return FAKE_CODE_START + 1 + random() % (kFakeFunctions * FAKE_FUNCTION_BYTES - 1);
  };
  const auto data = [&] { return FAKE_STACK_START + random() % FAKE_STACK_WORDS * 8; };
  uint64_t frames = 0;
  uint64_t general_steps = 0;
  for (int round = 0; round < 200; ++round) {
    fake_kernel& kernel = *boot_fake_kernel();
    std::vector<pa_rule> rules(kFakeFunctions);
    for (pa_rule& rule : rules) rule = RandomRule(random);
    load_fake_rules(rules.data(), rules.size());
    for (__u64& word : kernel.stack)
      word = random() % 200 == 0 ? 0 : random() % 12 == 0 ? data() : code();
    for (int walk = 0; walk < 100; ++walk) {
      pa_sample sample{};
      pa_registers& start = sample.registers;
      start = {
          .pc = code(), .address_mask = UINT64_MAX, .known = PA_ALL_REGISTERS, .interrupted = 1};
      for (__u64& value : start.values) value = data();
      pa_registers registers = start;
      std::vector<uint64_t> expected;
      for (pa_step step = PA_STEP_CONTINUE;
           step == PA_STEP_CONTINUE && expected.size() < PA_MAX_USER_FRAMES;) {
        const uint64_t offset = pa_frame_address(&registers) - FAKE_CODE_START;
        if (offset / FAKE_FUNCTION_BYTES >= rules.size()) break;
        const pa_rule& rule = rules[offset / FAKE_FUNCTION_BYTES];
        expected.push_back(
            pa_frame_to_record(pa_file_frame(FAKE_FILE_ID, offset), &registers, &rule));
        step = pa_unwind_step(&registers, reinterpret_cast<const pa_memory*>(&kernel), &rule);
      }
      general_steps += fake_walk(&sample);
      frames += expected.size();
      ASSERT_EQ(std::vector<uint64_t>(sample.frames, sample.frames + sample.stack.frame_count),
                expected)
          << round << " " << walk;
      ASSERT_EQ(KnownValues(sample.registers), KnownValues(registers)) << round << " " << walk;
    }
  }
  EXPECT_GT(frames - general_steps, 20'000) << "too few frames took the quick step to test it";
}

}  // namespace
}  // namespace pmuagent
