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

constexpr uint64_t kMaxFileBytes = 64 << 20;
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

void JitSymbols::Parse(StringView text, uint64_t round) {
  constexpr size_t kBytesPerSymbol = 112;
  for (StringView line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    uint64_t start = 0;
    uint64_t size = 0;
    if (!absl::SimpleHexAtoi(TakeWord(line), &start) ||
        !absl::SimpleHexAtoi(TakeWord(line), &size) || start + size <= start || line.empty()) {
      continue;
    }
    Symbol symbol{start, std::string(line.substr(0, 4096)), 0};
    for (auto old = by_end_.upper_bound(start);
         old != by_end_.end() && old->second.start < start + size; old = by_end_.erase(old)) {
      symbol.changed_in = std::max(
          symbol.changed_in, old->second.name == symbol.name ? old->second.changed_in : round);
      memory_bytes_ -= kBytesPerSymbol + old->second.name.size();
    }
    memory_bytes_ += kBytesPerSymbol + symbol.name.size();
    by_end_[start + size] = std::move(symbol);
  }
}

const JitSymbols::Symbol* JitSymbols::Find(uint64_t address) const {
  const auto symbol = by_end_.upper_bound(address);
  return symbol != by_end_.end() && symbol->second.start <= address ? &symbol->second : nullptr;
}

// Another process that has its pid began at another time.
bool PerfMap::HasEnded(const ProcFs& proc) const {
  return !proc.LiveFolder(pid_) || StartOnWallClock(proc.Folder(pid_)) > started_ns_ + kNsPerSecond;
}

PerfMap::PerfMap(const ProcFs& proc, uint32_t pid) : pid_(pid) {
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
  const struct stat status = StatusOf(file);
  if (file.valid() && (status.st_uid == owner_ || status.st_uid == 0) && status.st_nlink == 1 &&
      ToNs(status.st_mtim) + kClockSlackNs >= started_ns_) {
    file_ = std::move(file);
    read_bytes_ = 0;
  }
}

// The two ends of what has been read.
std::string PerfMap::Fingerprint() const {
  const uint64_t bytes = std::min<uint64_t>(read_bytes_, 256);
  return ReadAt(file_, 0, bytes) + ReadAt(file_, read_bytes_ - bytes, bytes);
}

void PerfMap::Update(uint64_t round, size_t most_bytes) {
  if (gave_up_) return;
  if (StatusOf(file_).st_nlink == 0) Open();           // Not there yet, or replaced.
  if (Fingerprint() != fingerprint_) read_bytes_ = 0;  // The JVM writes the whole file anew.
  const uint64_t size = StatusOf(file_).st_size;
  gave_up_ = size > kMaxFileBytes;
  while (!gave_up_ && read_bytes_ < size) {
    const std::string block = ReadAt(file_, read_bytes_, std::min(kBlockBytes, size - read_bytes_));
    const size_t whole_lines = block.rfind('\n') + 1;
    if (whole_lines == 0) break;
    symbols_.Parse(StringView(block).substr(0, whole_lines), round);
    read_bytes_ += whole_lines;
    gave_up_ = symbols_.memory_bytes() > most_bytes;
  }
  fingerprint_ = Fingerprint();
  if (gave_up_) symbols_ = {};
}

}  // namespace pmuagent
