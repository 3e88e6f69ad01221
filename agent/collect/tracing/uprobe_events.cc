#include "agent/collect/tracing/uprobe_events.h"

#include <fcntl.h>
#include <re2/re2.h>

#include <random>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

uint64_t NowInSeconds() { return ReadClockNs(CLOCK_REALTIME) / kNsPerSecond; }

}  // namespace

// The kernel may free a closed event a moment later.
UprobeEvents::~UprobeEvents() {
  const uint64_t deadline_ns = MonotonicNs() + kNsPerSecond;
  for (const std::string& name : names_) {
    while (!Write("-:" + name) && errno == EBUSY && MonotonicNs() < deadline_ns) usleep(5000);
  }
}

bool UprobeEvents::Write(const std::string& line) const {
  return WriteAll(definitions_.get(), line + "\n");
}

absl::Status UprobeEvents::Open() {
  tracefs_ = MountPrivately("tracefs", true).value_or(Fd());
  if (!tracefs_.valid()) tracefs_ = Fd(open("/sys/kernel/tracing", O_PATH | O_CLOEXEC));
  definitions_ = Fd(openat(tracefs_.get(), "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!definitions_.valid()) {
    return Failure("not permitted to define uprobes in tracefs: ", std::strerror(errno),
                   "; run as root, or with CAP_SYS_ADMIN and CAP_DAC_OVERRIDE");
  }
  group_ = absl::StrFormat("pmuagent_%d_%x", NowInSeconds(), std::random_device()());
  RemoveThoseOfKilledAgents();
  return absl::OkStatus();
}

// Such a definition does nothing, but it holds its file. The kernel refuses to remove one that is
// in use, and a young one may be just about to be used.
void UprobeEvents::RemoveThoseOfKilledAgents() const {
  static const RE2 ours(R"((?m)^p:(pmuagent_(\d+)_\w+/\w+) )");
  const std::string all = ReadFile(tracefs_.Path() + "/uprobe_events").value_or("");
  re2::StringPiece rest(all);
  std::string name;
  for (uint64_t defined_s = 0; RE2::FindAndConsume(&rest, ours, &name, &defined_s);) {
    if (defined_s + 60 < NowInSeconds()) Write("-:" + name);
  }
}

absl::StatusOr<uint64_t> UprobeEvents::Define(const TargetFile& file,
                                              const std::vector<ProbeSite>& sites) {
  if (!definitions_.valid()) RETURN_IF_ERROR(Open());
  const std::string& name = names_.emplace_back(absl::StrCat(group_, "/p", names_.size()));
  for (const ProbeSite& site : sites) {
    if (!Write(absl::StrFormat("p:%s %s:0x%x(0x%x)", name, file.file->Path(), site.offset,
                               site.semaphore_offset)) &&
        errno != EEXIST)
      return SystemFailure("define a probe in " + file.path, errno);
  }
  uint64_t id = 0;
  if (absl::SimpleAtoi(ReadValue(tracefs_.Path() + "/events/" + name + "/id").value_or(""), &id))
    return id;
  return SystemFailure("define a probe in " + file.path, errno);
}

}  // namespace pmuagent
