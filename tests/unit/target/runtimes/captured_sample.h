// One sample of a runtime, with the pages of memory that it takes to walk and name its innermost
// frames. tests/fixtures/runtimes/capture.cc makes these.
#pragma once

#include <fcntl.h>

#include <map>

#include "agent/target/runtimes/described_code.h"
#include "agent/target/runtimes/hotspot/describe.h"
#include "agent/target/runtimes/ruby/describe.h"
#include "agent/target/runtimes/runtime_set.h"
#include "agent/target/runtimes/v8/describe.h"
#include "pmuagent/runtimes_in_agent.h"

namespace pmuagent {

struct CapturedSample {
  struct Page {
    uint64_t address = 0;
    std::string bytes;

    auto Members() { return std::tie(address, bytes); }
  };

  pa_runtime_layout layout{};
  uint64_t base = 0;
  uint64_t thread_pointer = 0;
  pa_registers registers{};
  std::vector<pa_jit_range> ranges;
  std::vector<Page> pages;

  auto Members() { return std::tie(layout, base, thread_pointer, registers, ranges, pages); }
};

struct ReplayedStack {
  CodeName calls;  // The innermost comes first.
  pa_cut_reason cut = PA_WHOLE;
  size_t frame_count = 0;
  std::vector<uint64_t> words_walked;  // The addresses that the walk has read.
};

// Runs the runtime's BPF half on the memory, and then its other half until there are enough calls.
inline ReplayedStack WalkAndName(
    const CapturedSample& captured, const Fd& memory, TargetReader& reader, size_t most_calls,
    const std::function<void(ProcessMemory&)>& before_naming = [](ProcessMemory&) {}) {
  struct Walk {
    ProcessMemory memory;
    std::vector<std::string> messages;
    std::vector<uint64_t> addresses;
  } walk{ProcessMemory(Fd(fcntl(memory.get(), F_DUPFD_CLOEXEC, 0)))};
  const auto read = [](void* context, __u64 address, void* bytes, __u64 count) {
    auto& walk = *static_cast<Walk*>(context);
    walk.addresses.push_back(address);
    return walk.memory.Read(address, count).copy(static_cast<char*>(bytes), count) == count;
  };
  const pa_thread_access access{&walk, read, read,
                                [](void* context, const void* message, __u64 count) {
                                  static_cast<Walk*>(context)->messages.emplace_back(
                                      static_cast<const char*>(message), count);
                                }};
  const auto sample = std::make_unique<pa_sample>();
  sample->thread_pointer = captured.thread_pointer;
  sample->registers = captured.registers;
  const uint64_t kind = captured.layout.kind;
  std::span<const __u64> frames;
  if (IsJit(kind)) {
    pa_walk_generated_code(&access, &captured.layout, captured.ranges.data(), sample.get(),
                           nullptr);
    frames = {sample->frames, sample->stack.frame_count};
  } else {
    pa_read_blocked_thread(&access, &captured.layout, captured.base, sample.get());
    frames = {sample->interpreted.frames, sample->interpreted.frame_count};
  }

  walk.memory.ForgetPages();
  before_naming(walk.memory);
  // These would have the sandbox open the memory of a process, so they are called directly.
  const std::map<uint64_t, decltype(&DescribeV8Code)> describers = {
      {PA_KIND_hotspot, DescribeHotSpotCode},
      {PA_KIND_v8, DescribeV8Code},
      {PA_KIND_ruby, DescribeRubyCode}};
  const ProcFs proc("/nonexistent");
  const RuntimeSet runtimes(proc, reader);
  ParserContext context{Fd()};
  DescribedCode described;
  const auto name_of = [&](uint64_t frame) {
    for (const std::string& message : walk.messages) {
      const auto notice = ByteReader(message).Read<pa_code_notice>();
      if (!describers.contains(kind)) {
        runtimes.Of(kind)->OnMessage(message);
      } else if (notice.id == (frame & PA_CODE_ID_MASK)) {
        described.Add(notice.id, 0, describers.at(kind)(context, walk.memory, notice));
      }
    }
    return describers.contains(kind) ? described.NameOf(frame) : runtimes.Of(kind)->NameOf(frame);
  };
  ReplayedStack stack{
      {}, static_cast<pa_cut_reason>(sample->stack.cut), frames.size(), walk.addresses};
  for (size_t index = 0; index < frames.size() && stack.calls.size() < most_calls; ++index) {
    const CodeName name = name_of(frames[index]).name;
    stack.calls.insert(stack.calls.end(), name.rbegin(), name.rend());
    if (name.empty()) stack.calls.emplace_back();
  }
  stack.calls.resize(std::min(stack.calls.size(), most_calls));
  return stack;
}

}  // namespace pmuagent
