#include "agent/runtimes/perf_map/map_file.h"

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

PerfMap::Place FindPlace(const ProcFs& proc, uint32_t pid) {
  PerfMap::Place place;
  const std::optional<std::string> folder = proc.LiveFolder(pid);
  const std::vector<std::string> pids = proc.StatusField(pid, "NSpid");
  const std::vector<std::string> users = proc.StatusField(pid, "Uid");
  if (!folder || pids.empty() || users.empty() || !absl::SimpleAtoi(users.back(), &place.owner))
    return place;
  place.root =
      std::make_shared<Fd>(open((*folder + "/root").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  place.path = absl::StrCat("/tmp/perf-", pids.back(), ".map");
  place.started_ns = StartOnWallClock(proc.Folder(pid));
  return place;
}

// Returns the file that is at the place now, which is `known` unless that has been replaced. A link
// could lead to someone's private file, and an old file is that of an earlier process.
std::pair<SharedFd, struct stat> FindFile(const PerfMap::Place& place, const SharedFd& known) {
  constexpr uint64_t kClockSlackNs = 20 * kNsPerMs;
  struct stat of_known {};
  if (known) of_known = StatusOf(*known);
  if (of_known.st_nlink != 0) return {known, of_known};
  Fd file = OpenRegularFileInRoot(*place.root, place.path, O_NOFOLLOW);
  const struct stat status = StatusOf(file);
  if (file.valid() && (status.st_uid == place.owner || status.st_uid == 0) &&
      status.st_nlink == 1 && ToNs(status.st_mtim) + kClockSlackNs >= place.started_ns)
    return {ShareTargetFd(std::move(file)), status};
  return {known, of_known};
}

struct Block {
  PerfMap::Progress progress;
  std::vector<PerfMapLine> lines;

  auto Members() { return std::tie(progress, lines); }
};

// Runs in the sandbox.
Block ReadNextBlock(ParserContext& context, const PerfMap::Progress& before) {
  const Fd file = context.TakeFile();
  const auto fingerprint = [&](uint64_t end) {
    const uint64_t bytes = std::min<uint64_t>(end, 256);
    return ReadAt(file, 0, bytes) + ReadAt(file, end - bytes, bytes);
  };
  // The JVM writes the whole file anew.
  const uint64_t start =
      fingerprint(before.read_bytes) == before.fingerprint ? before.read_bytes : 0;
  const uint64_t size = StatusOf(file).st_size;
  const std::string text = ReadAt(file, start, std::min(kBlockBytes, size - std::min(size, start)));
  const size_t whole_lines = text.rfind('\n') + 1;
  return {{start + whole_lines, fingerprint(start + whole_lines)},
          ParsePerfMap(StringView(text).substr(0, whole_lines))};
}

}  // namespace

std::vector<PerfMapLine> ParsePerfMap(StringView text) {
  std::vector<PerfMapLine> lines;
  for (StringView line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    uint64_t start = 0;
    uint64_t size = 0;
    if (absl::SimpleHexAtoi(TakeWord(line), &start) && absl::SimpleHexAtoi(TakeWord(line), &size) &&
        !line.empty())
      lines.push_back({start, size, std::string(line.substr(0, 4096))});
  }
  return lines;
}

void JitSymbols::Add(PerfMapLine line, uint64_t now_ns) {
  constexpr size_t kBytesPerSymbol = 112;
  const uint64_t end = line.start + line.size;
  if (end <= line.start) return;
  Symbol symbol{line.start, std::move(line.name), 0};
  for (auto old = by_end_.upper_bound(symbol.start);
       old != by_end_.end() && old->second.start < end; old = by_end_.erase(old)) {
    symbol.replaced_other_ns =
        std::max(symbol.replaced_other_ns,
                 old->second.name == symbol.name ? old->second.replaced_other_ns : now_ns);
    memory_bytes_ -= kBytesPerSymbol + old->second.name.size();
  }
  memory_bytes_ += kBytesPerSymbol + symbol.name.size();
  by_end_[end] = std::move(symbol);
}

const JitSymbols::Symbol* JitSymbols::Find(uint64_t address) const {
  const auto symbol = by_end_.upper_bound(address);
  return symbol != by_end_.end() && symbol->second.start <= address ? &symbol->second : nullptr;
}

PerfMap::PerfMap(const ProcFs& proc, TargetReader& reader, uint32_t pid)
    : proc_(proc),
      reader_(reader),
      pid_(pid),
      place_(
          reader.Open(process(), [proc, pid] { return FindPlace(proc, pid); }).value_or(Place{})) {}

// Another process that has its pid began at another time.
bool PerfMap::HasEnded() const {
  const auto start = [folder = proc_.Folder(pid_)] { return StartOnWallClock(folder); };
  return !proc_.LiveFolder(pid_) ||
         reader_.Open(process(), start).value_or(0) > place_.started_ns + kNsPerSecond;
}

void PerfMap::Update(uint64_t now_ns, size_t most_bytes) {
  if (gave_up_ || !place_.root) return;
  const auto found =
      reader_.Open(process(), [place = place_, known = file_] { return FindFile(place, known); });
  if (!found || !found->first) return;
  if (std::exchange(file_, found->first) != found->first) progress_ = {};
  const auto size = static_cast<uint64_t>(found->second.st_size);
  const uint64_t modified_ns = ToNs(found->second.st_mtim);
  if (std::exchange(modified_ns_, modified_ns) == modified_ns && size == progress_.read_bytes)
    return;
  gave_up_ = size > kMaxFileBytes;
  for (uint64_t blocks = 0; !gave_up_ && blocks <= 2 * kMaxFileBytes / kBlockBytes; ++blocks) {
    absl::StatusOr<Block> block = reader_.Parse(ReadNextBlock, progress_, process(), file_.get());
    if (!block.ok()) break;
    for (PerfMapLine& line : block->lines) symbols_.Add(std::move(line), now_ns);
    gave_up_ = symbols_.memory_bytes() > most_bytes;
    const uint64_t before = std::exchange(progress_, std::move(block->progress)).read_bytes;
    if (progress_.read_bytes == before || progress_.read_bytes >= size) break;
  }
  if (gave_up_) symbols_ = {};
}

}  // namespace pmuagent
