#include "agent/symbols/perf_map.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr off_t kMaxFileBytes = 64 << 20;
constexpr size_t kBlockBytes = 1 << 20;

uint64_t StartOnWallClock(const std::string& folder) {
  const std::string stat = ReadFile(folder + "/stat").value_or("");
  // The name in parentheses may hold anything, so fields are counted from its end.
  const std::vector<StringView> fields =
      absl::StrSplit(StringView(stat).substr(stat.rfind(')') + 1), ' ');
  uint64_t ticks = 0;
  if (fields.size() <= 20 || !absl::SimpleAtoi(fields[20], &ticks)) return UINT64_MAX;
  return ReadClockNs(CLOCK_REALTIME) - ReadClockNs(CLOCK_BOOTTIME) +
         ticks * (kNsPerSecond / sysconf(_SC_CLK_TCK));
}

StringView TakeWord(StringView& text) {
  const StringView word = text.substr(0, text.find_first_of(" \t"));
  text = absl::StripLeadingAsciiWhitespace(text.substr(word.size()));
  return word;
}

}  // namespace

void JitSymbols::Parse(StringView text) {
  for (StringView line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    uint64_t start = 0;
    uint64_t size = 0;
    if (!absl::SimpleHexAtoi(TakeWord(line), &start) ||
        !absl::SimpleHexAtoi(TakeWord(line), &size) || start + size <= start || line.empty()) {
      continue;
    }
    auto old = by_end_.upper_bound(start);
    while (old != by_end_.end() && old->second.start < start + size) old = by_end_.erase(old);
    by_end_[start + size] = {start, std::string(line.substr(0, 4096))};
  }
}

const std::string* JitSymbols::Find(uint64_t address) const {
  const auto symbol = by_end_.upper_bound(address);
  return symbol != by_end_.end() && symbol->second.start <= address ? &symbol->second.name
                                                                    : nullptr;
}

PerfMap::PerfMap(const ProcFs& proc, uint32_t pid) {
  const std::optional<std::string> folder = proc.LiveFolder(pid);
  const std::vector<std::string> pids = proc.StatusField(pid, "NSpid");
  const std::vector<std::string> users = proc.StatusField(pid, "Uid");
  if (!folder || pids.empty() || users.empty() || !absl::SimpleAtoi(users.back(), &owner_)) return;
  root_ = Fd(open((*folder + "/root").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  path_ = absl::StrCat("/tmp/perf-", pids.back(), ".map");
  started_ns_ = StartOnWallClock(proc.Folder(pid));
}

// A link could lead to someone's private file, and an old file is that of an earlier process.
void PerfMap::Open() {
  constexpr uint64_t kClockSlackNs = 20 * kNsPerMs;
  Fd file = OpenRegularFileInRoot(root_, path_, O_NOFOLLOW);
  struct stat status {};
  if (fstat(file.get(), &status) == 0 && (status.st_uid == owner_ || status.st_uid == 0) &&
      status.st_nlink == 1 && ToNs(status.st_mtim) + kClockSlackNs >= started_ns_) {
    file_ = std::move(file);
  }
}

void PerfMap::Update(uint64_t& budget_bytes) {
  if (!file_.valid() && root_.valid()) Open();
  struct stat status {};
  if (fstat(file_.get(), &status) != 0) return;
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size < read_bytes_) read_bytes_ = 0;  // The JVM writes the whole file anew.
  if (status.st_size > kMaxFileBytes || size - read_bytes_ > budget_bytes) {
    // What we could not read may have replaced any name that we have.
    symbols_ = {};
    root_ = Fd();
    file_ = Fd();
    return;
  }
  while (read_bytes_ < size) {
    const std::string block = ReadAt(file_, read_bytes_, std::min(kBlockBytes, size - read_bytes_));
    const size_t whole_lines = block.rfind('\n') + 1;
    if (whole_lines == 0) return;
    symbols_.Parse(StringView(block).substr(0, whole_lines));
    read_bytes_ += whole_lines;
    budget_bytes -= whole_lines;
  }
}

}  // namespace pmuagent
