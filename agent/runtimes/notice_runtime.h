// The agent's half of a runtime whose BPF half sends a pa_code_notice for each new piece of code.
// It has the sandbox read that code's names from the process, while the process still runs.
#pragma once

#include <map>

#include "agent/process/process_memory.h"
#include "agent/runtimes/described_code.h"
#include "pmuagent/code_notices.h"

namespace pmuagent {

class NoticeRuntime : public Runtime {
 public:
  // It runs in the sandbox.
  using Describer = CodeDescription (*)(ParserContext& context, ProcessMemory& memory,
                                        const pa_code_notice& notice);

  // `language` is for warnings, and `module` for the frames that get no name.
  NoticeRuntime(const ProcFs& proc, TargetReader& reader, Describer describe, std::string language,
                std::string module)
      : proc_(proc),
        reader_(reader),
        describe_(describe),
        language_(std::move(language)),
        module_(std::move(module)) {}

  void OnMessage(StringView message) override;
  void AfterMessages() override;
  RuntimeFrame NameOf(uint64_t frame) const override;
  void EndWindow(std::vector<std::string>& warnings) override;
  bool ForgetUnused() override;

 private:
  void Describe(uint32_t pid, const std::vector<pa_code_notice>& notices);

  const ProcFs& proc_;
  TargetReader& reader_;
  const Describer describe_;
  const std::string language_;
  const std::string module_;
  std::map<uint32_t, std::map<uint64_t, pa_code_notice>> waiting_;  // By pid and id.
  DescribedCode code_;
  bool ran_out_of_room_ = false;
  bool left_a_notice_ = false;
};

}  // namespace pmuagent
