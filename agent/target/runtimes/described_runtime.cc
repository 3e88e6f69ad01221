#include "agent/target/runtimes/described_runtime.h"

#include "agent/base/clock.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

// A process whose code takes longer to describe is paused, since all others wait meanwhile.
constexpr uint64_t kLongestDescribingNs = 2 * kNsPerSecond;

struct DescribeJob {
  CodeNoticeRuntime::Describer describe = nullptr;
  std::vector<pa_code_notice> notices;

  auto Members() { return std::tie(describe, notices); }
};

std::vector<CodeDescription> DescribeInSandbox(ParserContext& context, const DescribeJob& job) {
  ProcessMemory memory(context.TakeFile());
  std::vector<CodeDescription> descriptions;
  descriptions.reserve(job.notices.size());
  const uint64_t until_ns = MonotonicNs() + kLongestDescribingNs;
  for (const pa_code_notice& notice : job.notices) {
    if (MonotonicNs() < until_ns) descriptions.push_back(job.describe(context, memory, notice));
  }
  return descriptions;
}

}  // namespace

bool DescribedRuntime::WantsDescription(uint64_t id, uint64_t image) {
  if (code_.Touch(id)) return false;
  if (!code_.HasRoom(image)) ran_out_of_room_ = left_a_notice_ = true;
  return code_.HasRoom(image);
}

void DescribedRuntime::Add(uint64_t id, uint64_t image, CodeDescription description) {
  code_.Add(id, image, std::move(description));
  left_a_notice_ |= !code_.Touch(id);
}

RuntimeFrame DescribedRuntime::NameOf(uint64_t frame) const {
  RuntimeFrame named = code_.NameOf(frame);
  if (named.module.empty()) named.module = traits_.module;
  named.runtime = traits_.runtime;
  named.is_interpreted = traits_.is_interpreted;
  return named;
}

void DescribedRuntime::EndWindow(std::vector<std::string>& warnings) {
  if (!std::exchange(ran_out_of_room_, false)) return;
  warnings.push_back(absl::StrCat("some ", traits_.language,
                                  " frames have no names, because too many functions ran"));
}

bool DescribedRuntime::ForgetUnused() {
  const bool has_marked = code_.Age();
  return std::exchange(left_a_notice_, false) || has_marked;
}

void CodeNoticeRuntime::OnNotice(const pa_code_notice& notice) {
  if (WantsDescription(notice.id, notice.image)) waiting_[notice.pid].emplace(notice.id, notice);
}

void CodeNoticeRuntime::OnMessage(StringView message) {
  if (message.size() == sizeof(pa_code_notice))
    OnNotice(ByteReader(message).Read<pa_code_notice>());
}

void CodeNoticeRuntime::OnLateMessage(StringView message) {
  OnNotice(sightings_.Add(ByteReader(message).Read<pa_code_notice>(), MonotonicNs()));
}

void CodeNoticeRuntime::AfterMessages() {
  constexpr size_t kMostNoticesInAJob = 64;
  for (const auto& [pid, notices] : std::exchange(waiting_, {})) {
    uint64_t until_ns = MonotonicNs() + kLongestDescribingNs;
    std::vector<pa_code_notice> some;
    for (const auto& [id, notice] : notices) {
      some.push_back(notice);
      if (some.size() < kMostNoticesInAJob && id != notices.rbegin()->first) continue;
      Describe(pid, std::exchange(some, {}));
      if (MonotonicNs() < until_ns) continue;
      reader_.Pause({Blocker::kProcess, pid});
      until_ns = UINT64_MAX;
    }
  }
  sightings_.FindReplacedFunctions(code());
}

// A descriptor stays with the program that it was opened for, and keeps none of its pages alive.
const Fd& CodeNoticeRuntime::MemoryOf(uint32_t pid, uint64_t image) {
  constexpr size_t kMostOpen = 8;
  if (!memories_.contains(image) && memories_.size() == kMostOpen) memories_.clear();
  Fd& memory = memories_[image];
  if (!memory.valid()) memory = OpenMemory(reader_, proc_, pid);
  return memory;
}

void CodeNoticeRuntime::Describe(uint32_t pid, const std::vector<pa_code_notice>& notices) {
  auto descriptions = ParseMemory(reader_, MemoryOf(pid, notices.front().image), pid,
                                  DescribeInSandbox, DescribeJob{describe_, notices})
                          .value_or(std::vector<CodeDescription>{});
  descriptions.resize(notices.size());
  for (size_t index = 0; index < notices.size(); ++index) {
    if (descriptions[index].scopes.empty()) RetrySoon(notices[index].id);
    Add(notices[index].id, notices[index].image, std::move(descriptions[index]));
  }
}

// A class that is loaded again at the same address has the same id, and may stay longer this time.
void CodeNoticeRuntime::RetrySoon(uint64_t id) {
  constexpr uint32_t kMostAttempts = 64;
  constexpr size_t kMostIds = 4096;
  if (failures_.size() == kMostIds) failures_.clear();
  if (++failures_[id] < kMostAttempts) to_retry_.push_back(id);
}

void FunctionNoticeRuntime::OnMessage(StringView message) {
  const auto notice = ByteReader(message).Read<pa_function_notice>();
  if (message.size() != sizeof(notice) || !WantsDescription(notice.id, notice.image)) return;
  // The name of an anonymous class goes on after a null byte.
  const auto text = [&](pa_name_part part) {
    const pa_name& name = notice.names[part];
    return std::string(name.text,
                       strnlen(name.text, std::min<size_t>(name.bytes, sizeof(name.text))));
  };
  const std::string owner = text(PA_NAME_OF_OWNER);
  const std::string file = WithoutSecretsOfUrls(text(PA_NAME_OF_FILE));
  std::string name = text(PA_NAME_OF_FUNCTION);
  if (name.empty() && file.empty()) return;
  if (name.empty()) name = "<script>";
  if (!owner.empty()) name = absl::StrCat(owner, "::", name);
  Add(notice.id, notice.image,
      {"", {{name, file, static_cast<uint32_t>(notice.start_line), true}}, {{}}});
}

RuntimeFrame FunctionNoticeRuntime::NameOf(uint64_t frame) const {
  RuntimeFrame named = DescribedRuntime::NameOf(frame);
  if (!named.name.empty()) named.name.back().line = named.address;
  return named;
}

}  // namespace pmuagent
