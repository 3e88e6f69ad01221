// The agent's half of a runtime that names its frames from descriptions of its code. It comes in
// two forms, one for each kind of notice in pmuagent/code_notices.h. The unwinder's thread calls it
// through RuntimeSet, and a Describer runs in the sandbox.
#pragma once

#include <map>

#include "agent/target/runtimes/code_sightings.h"

namespace pmuagent {

class DescribedRuntime : public Runtime {
 public:
  struct Traits {
    const char* language = "";
    const char* module = "";   // For the frames whose description names none.
    const char* runtime = "";  // As in Module.
    bool is_interpreted = false;
  };

  explicit DescribedRuntime(const Traits& traits) : traits_(traits) {}

  RuntimeFrame NameOf(uint64_t frame) const override;
  void EndWindow(std::vector<std::string>& warnings) override;
  bool ForgetUnused() override;

 protected:
  // False if the code is known, or if there is no room for it.
  bool WantsDescription(uint64_t id, uint64_t image);
  void Add(uint64_t id, uint64_t image, CodeDescription description);
  const DescribedCode& code() const { return code_; }

 private:
  const Traits traits_;
  DescribedCode code_;
  bool ran_out_of_room_ = false;
  bool left_a_notice_ = false;
};

// It has the sandbox read the names of each piece of code from the process, while that still runs.
class CodeNoticeRuntime : public DescribedRuntime {
 public:
  // It runs in the sandbox.
  using Describer = CodeDescription (*)(ParserContext& context, ProcessMemory& memory,
                                        const pa_code_notice& notice);

  CodeNoticeRuntime(const Traits& traits, const ProcFs& proc, TargetReader& reader,
                    Describer describe)
      : DescribedRuntime(traits), proc_(proc), reader_(reader), describe_(describe) {}

  void OnMessage(StringView message) override;
  void OnLateMessage(StringView message) override;
  uint64_t LateFrame(uint64_t frame, uint64_t sampled_ns) const override {
    return sightings_.FrameToRecord(frame, sampled_ns);
  }
  RuntimeFrame NameOf(uint64_t frame) const override {
    return DescribedRuntime::NameOf(sightings_.FrameToName(frame));
  }
  void AfterMessages() override;
  void EndWindow(std::vector<std::string>& warnings) override {
    DescribedRuntime::EndWindow(warnings);
    sightings_.EndWindow();
  }
  std::vector<uint64_t> TakeIdsToRetry() override { return std::exchange(to_retry_, {}); }

 private:
  void OnNotice(const pa_code_notice& notice);
  const Fd& MemoryOf(uint32_t pid, uint64_t image);
  void RetrySoon(uint64_t id);
  void Describe(uint32_t pid, const std::vector<pa_code_notice>& notices);

  const ProcFs& proc_;
  TargetReader& reader_;
  const Describer describe_;
  std::map<uint32_t, std::map<uint64_t, pa_code_notice>> waiting_;  // By pid and id.
  absl::flat_hash_map<uint64_t, uint32_t> failures_;                // By id.
  std::vector<uint64_t> to_retry_;
  std::map<uint64_t, Fd> memories_;  // By pa_task::image.
  CodeSightings sightings_;
};

// Its notices bring the names with them.
class FunctionNoticeRuntime : public DescribedRuntime {
 public:
  using DescribedRuntime::DescribedRuntime;

  void OnMessage(StringView message) override;
  RuntimeFrame NameOf(uint64_t frame) const override;
};

// The file of code that was compiled from a string and given no name.
inline constexpr char kNamelessFile[] = "<eval>";

}  // namespace pmuagent
