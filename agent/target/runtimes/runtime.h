// What the agent asks of a runtime: a language whose frames are not those of a native file. Each
// has a folder here and a header in bpf/runtimes, and pmuagent/runtimes.h lists them. The main
// thread makes a Runtime, and the unwinder's thread calls its methods.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/target/elf/binary.h"
#include "agent/target/process/process_memory.h"
#include "agent/target/sandbox/target_reader.h"
#include "agent/target/symbols/code_name.h"
#include "pmuagent/samples.h"

namespace pmuagent {

struct RuntimeFrame {
  std::string module;        // Such as `[anon]`.
  const char* runtime = "";  // As in Module.
  bool is_interpreted = false;
  uint64_t address = 0;  // Shown if there is no name.
  CodeName name;
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // A message from the runtime's BPF half, from its first word on.
  virtual void OnMessage(StringView message) = 0;
  // Where the agent runs the BPF half itself, some time after the sample, the messages come here.
  // It then asks what to record for each frame of a JIT, whose code may have changed meanwhile.
  virtual void OnLateMessage(StringView message) { OnMessage(message); }
  virtual uint64_t LateFrame(uint64_t frame, uint64_t /*sampled_ns*/) const { return frame; }
  // Called when no more messages wait, and at least every few tens of milliseconds.
  virtual void AfterMessages() {}
  // The ids whose notices came too late to be of use, and which BPF is to send again.
  virtual std::vector<uint64_t> TakeIdsToRetry() { return {}; }

  // A runtime whose frames mean something only in one process at one time turns each into one that
  // lasts. While it has such processes, it is refreshed and the sums are drained four times a
  // second.
  virtual uint64_t MakeLasting(uint64_t frame, const pa_task& /*task*/, uint64_t /*sampled_ns*/) {
    return frame;
  }
  virtual bool needs_refreshing() const { return false; }
  // It should return at about that time, and go on at the next call.
  virtual void Refresh(uint64_t /*until_ns*/) {}

  // Called for each distinct frame as a window closes.
  virtual RuntimeFrame NameOf(uint64_t frame) const = 0;

  // Called once the window's frames have their names.
  virtual void EndWindow(std::vector<std::string>& /*warnings*/) {}

  // Called between windows. What it finds unused must last until the next call, because samples
  // may be on their way. Returns whether BPF is to send again all that it has sent before.
  virtual bool ForgetUnused() = 0;
};

struct RuntimeKind {
  // Runs in the sandbox for each new binary. Gives nothing if it is not this runtime's; an error,
  // which the user is shown, if it is a version that we cannot read; or else what BPF needs to read
  // it.
  std::optional<absl::StatusOr<pa_runtime_layout>> (*recognize)(const Binary& binary);
  std::unique_ptr<Runtime> (*start)(const ProcFs& proc, TargetReader& reader);
  // Whether a file of this name is worth opening before it has been sampled.
  bool (*is_likely_binary)(StringView name) = nullptr;
  // For a JIT. Runs in the sandbox for each process, and turns what `recognize` gave into what BPF
  // needs. The status is kUnavailable if the JIT is still starting; any other is shown to the user.
  absl::StatusOr<pa_runtime_layout> (*read_process)(const pa_runtime_layout& of_binary,
                                                    uint64_t base, ProcessMemory& memory) = nullptr;
  // The runtime and its version, such as `Java 17`. A JIT gets what `read_process` gave.
  std::string (*name)(const pa_runtime_layout& layout) = nullptr;
};

template <typename Words>
pa_runtime_layout PackLayout(pa_frame_kind kind, const Words& words) {
  pa_runtime_layout layout{kind};
  static_assert(sizeof(words) <= sizeof(layout.words));
  std::memcpy(layout.words, &words, sizeof(words));
  return layout;
}

template <typename Words>
Words UnpackLayout(const pa_runtime_layout& layout) {
  return ByteReader(StringView(reinterpret_cast<const char*>(layout.words), sizeof(layout.words)))
      .Read<Words>();
}

// The warning for a runtime whose frames we cannot read. `remedy` may be empty.
inline absl::Status UnreadableRuntime(StringView path, StringView what, StringView remedy) {
  return Failure(path, " is ", what, ", so it has native frames only", remedy.empty() ? "" : "; ",
                 remedy);
}

// Each folder defines one of these.
#define PMUAGENT_DECLARE_RUNTIME(name) RuntimeKind name##_runtime();
PA_FOR_EACH_RUNTIME(PMUAGENT_DECLARE_RUNTIME, PMUAGENT_DECLARE_RUNTIME)

}  // namespace pmuagent
