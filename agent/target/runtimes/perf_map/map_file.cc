#include "agent/target/runtimes/perf_map/map_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/target/process/mapped_files.h"
#include "agent/target/runtimes/perf_map/jitdump.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMaxPerfMapBytes = 64 << 20;
constexpr uint64_t kMaxJitdumpBytes = 1 << 30;  // Most of it is machine code.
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
  place.jitdump_name = absl::StrCat("jit-", pids.back(), ".dump");
  place.started_ns = StartOnWallClock(proc.Folder(pid));
  place.perf_map_switch =
      FindPerfMapSwitch(ParseExecutableRanges(ReadFile(*folder + "/maps").value_or("")));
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

// A child of fork has its parent's file mapped too, and goes on without it.
SharedFd FindJitdump(const ProcFs& proc, uint32_t pid, const std::string& name) {
  const std::string maps = ReadFile(proc.LiveFolder(pid).value_or("") + "/maps").value_or("");
  for (const MappedRange& range : ParseExecutableRanges(maps)) {
    if (BaseName(PathOf(range)) == name) return OpenMappedFile(proc, {pid}, true, {range}).file;
  }
  return nullptr;
}

struct Block {
  PerfMap::Progress progress;
  std::vector<JitCode> code;

  auto Members() { return std::tie(progress, code); }
};

// These two run in the sandbox.
Block ReadNextRecords(ParserContext& context, const PerfMap::Progress& before) {
  const Fd file = context.TakeFile();
  const uint64_t size = StatusOf(file).st_size;
  const uint64_t start = before.read_bytes;
  Block block{before};
  block.progress.read_bytes +=
      ParseJitdump(ReadAt(file, start, std::min(kBlockBytes, size - std::min(size, start))),
                   start == 0, block.code);
  return block;
}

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
  // Of a line that is longer than a block, the start is taken and the rest is skipped.
  const size_t last_newline = text.rfind('\n');
  const size_t end = last_newline == std::string::npos && text.size() == kBlockBytes
                         ? text.size()
                         : last_newline + 1;
  StringView lines = StringView(text).substr(0, end);
  if (start != 0 && !before.fingerprint.ends_with('\n'))
    lines.remove_prefix(std::min(lines.find('\n'), lines.size()));
  return {{start + end, fingerprint(start + end)}, ParsePerfMap(lines)};
}

}  // namespace

std::vector<JitCode> ParsePerfMap(StringView text) {
  std::vector<JitCode> lines;
  for (StringView line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    uint64_t start = 0;
    uint64_t size = 0;
    if (absl::SimpleHexAtoi(TakeWord(line), &start) && absl::SimpleHexAtoi(TakeWord(line), &size) &&
        !line.empty())
      lines.push_back({start, size, std::string(line.substr(0, kMaxJitNameBytes))});
  }
  return lines;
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

// Reading a process's mappings is slow, so it looks less and less often.
void PerfMap::LookForJitdump() {
  constexpr uint64_t kMostLooksSkipped = 256;
  if (!std::has_single_bit(++looks_without_file_) && looks_without_file_ % kMostLooksSkipped != 0)
    return;
  const auto find = [proc = proc_, pid = pid_, name = place_.jitdump_name] {
    return FindJitdump(proc, pid, name);
  };
  if (!HasEnded()) file_ = reader_.Open(process(), find).value_or(nullptr);
  is_jitdump_ = file_ != nullptr;
}

void PerfMap::GiveUp() {
  needed_bytes_ = std::max<size_t>(1, symbols_.memory_bytes());
  symbols_ = {};
  progress_ = {};
}

void PerfMap::Update(uint64_t now_ns, size_t most_bytes, uint64_t until_ns) {
  // What was in the file before the first sample cannot have replaced the code of one.
  if (std::exchange(behind_since_ns_, std::nullopt) == 0) now_ns = 0;
  if (!place_.root) return;
  if (!file_) LookForJitdump();
  const auto found = reader_.Open(process(), [place = place_, known = file_, stays = is_jitdump_] {
    return stays ? std::pair(known, StatusOf(*known)) : FindFile(place, known);
  });
  if (!found || !found->first) return;
  const auto size = static_cast<uint64_t>(found->second.st_size);
  const bool has_shrunk = size < std::exchange(file_bytes_, size);
  if (std::exchange(file_, found->first) != found->first || has_shrunk) {
    progress_ = {};
    TryAgain();
  }
  const uint64_t modified_ns = ToNs(found->second.st_mtim);
  if (gave_up() ||
      (std::exchange(modified_ns_, modified_ns) == modified_ns && size == progress_.read_bytes))
    return;
  const uint64_t most_file_bytes = is_jitdump_ ? kMaxJitdumpBytes : kMaxPerfMapBytes;
  if (size > most_file_bytes) {
    GiveUp();
    needed_bytes_ = SIZE_MAX;
  }
  for (uint64_t blocks = 0; !gave_up() && blocks <= 2 * most_file_bytes / kBlockBytes; ++blocks) {
    absl::StatusOr<Block> block = reader_.Parse(is_jitdump_ ? ReadNextRecords : ReadNextBlock,
                                                progress_, process(), file_.get());
    if (!block.ok()) break;
    for (JitCode& code : block->code) symbols_.Add(std::move(code), now_ns);
    const uint64_t before = std::exchange(progress_, std::move(block->progress)).read_bytes;
    if (symbols_.memory_bytes() > most_bytes) GiveUp();
    if (progress_.read_bytes == before || progress_.read_bytes >= size) break;
    if (!gave_up() && MonotonicNs() > until_ns) {
      behind_since_ns_ = now_ns;
      break;
    }
  }
}

}  // namespace pmuagent
