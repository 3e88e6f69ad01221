#include "agent/runtimes/notice_runtime.h"

namespace pmuagent {
namespace {

struct DescribeJob {
  NoticeRuntime::Describer describe = nullptr;
  std::vector<pa_code_notice> notices;

  auto Members() { return std::tie(describe, notices); }
};

std::vector<CodeDescription> DescribeInSandbox(ParserContext& context, const DescribeJob& job) {
  ProcessMemory memory(context.TakeFile());
  std::vector<CodeDescription> descriptions;
  descriptions.reserve(job.notices.size());
  for (const pa_code_notice& notice : job.notices)
    descriptions.push_back(job.describe(context, memory, notice));
  return descriptions;
}

}  // namespace

void NoticeRuntime::OnMessage(StringView message) {
  const auto notice = ByteReader(message).Read<pa_code_notice>();
  if (message.size() != sizeof(notice) || code_.Touch(notice.id)) return;
  if (code_.HasRoom(notice.image)) {
    waiting_[notice.pid].emplace(notice.id, notice);
  } else {
    ran_out_of_room_ = left_a_notice_ = true;
  }
}

void NoticeRuntime::AfterMessages() {
  constexpr size_t kMostNoticesInAJob = 64;
  for (const auto& [pid, notices] : std::exchange(waiting_, {})) {
    std::vector<pa_code_notice> some;
    for (const auto& [id, notice] : notices) {
      some.push_back(notice);
      if (some.size() == kMostNoticesInAJob) Describe(pid, std::exchange(some, {}));
    }
    if (!some.empty()) Describe(pid, some);
  }
}

void NoticeRuntime::Describe(uint32_t pid, const std::vector<pa_code_notice>& notices) {
  auto descriptions =
      ParseMemory(reader_, proc_, pid, DescribeInSandbox, DescribeJob{describe_, notices})
          .value_or(std::vector<CodeDescription>{});
  descriptions.resize(notices.size());
  for (size_t index = 0; index < notices.size(); ++index) {
    code_.Add(notices[index].id, notices[index].image, std::move(descriptions[index]));
    left_a_notice_ |= !code_.Touch(notices[index].id);
  }
}

RuntimeFrame NoticeRuntime::NameOf(uint64_t frame) const {
  RuntimeFrame named = code_.NameOf(frame);
  if (named.module.empty()) named.module = module_;
  return named;
}

void NoticeRuntime::EndWindow(std::vector<std::string>& warnings) {
  if (std::exchange(ran_out_of_room_, false))
    warnings.push_back(
        absl::StrCat("some ", language_, " frames have no names, because too many functions ran"));
}

bool NoticeRuntime::ForgetUnused() {
  const bool has_marked = code_.Age();
  return std::exchange(left_a_notice_, false) || has_marked;
}

}  // namespace pmuagent
