#include "agent/target/process/proc_fs.h"

#include <sys/sysmacros.h>

#include <cinttypes>
#include <cstdio>
#include <map>
#include <set>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"

namespace pmuagent {

std::vector<MappedRange> ParseMappedRanges(StringView maps) {
  std::vector<MappedRange> ranges;
  for (const StringView text : absl::StrSplit(maps, '\n')) {
    const std::string line(text);
    MappedRange range;
    unsigned major = 0;
    unsigned minor = 0;
    std::array<char, 4> access{};
    int path_start = 0;
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %4c %" SCNx64 " %x:%x %" SCNu64 " %n",
                    &range.start, &range.end, access.data(), &range.offset, &major, &minor,
                    &range.inode, &path_start) == 7) {
      range.is_writable = access[1] == 'w';
      range.is_code = access[2] == 'x';
      range.is_shared = access[3] == 's';
      range.device = makedev(major, minor);
      range.path = line.substr(path_start);
      ranges.push_back(std::move(range));
    }
  }
  return ranges;
}

std::vector<MappedRange> ParseExecutableRanges(StringView maps) {
  std::vector<MappedRange> ranges = ParseMappedRanges(maps);
  std::erase_if(ranges, [](const MappedRange& range) { return !range.is_code; });
  return ranges;
}

absl::StatusOr<ProcFs> ProcFs::OfThisNamespace() {
  ProcFs usual("/proc");
  // This field has one id for each namespace from that of the mount down to ours.
  if (usual.StatusField(getpid(), "NSpid").size() <= 1 &&
      ReadLink("/proc/self") == absl::StrCat(getpid())) {
    return usual;
  }
  absl::StatusOr<Fd> mount = MountPrivately("proc");
  if (!mount.ok() || !ReadLink("/proc/self")) {
    return Failure("/proc does not show this pid namespace; mount it again, as unshare's ",
                   "--mount-proc does");
  }
  ProcFs own(mount->Path());
  own.private_mount_ = std::make_shared<Fd>(*std::move(mount));
  return own;
}

std::optional<std::string> ProcFs::LiveFolder(uint32_t pid) const {
  const auto runs = [](const std::string& folder) {
    return ReadLink(folder + "/root") || errno != ENOENT;
  };
  if (runs(Folder(pid))) return Folder(pid);
  for (const std::string& tid : ListDirectory(Folder(pid) + "/task")) {
    std::string folder = absl::StrCat(root_, "/", tid);
    if (runs(folder)) return folder;
  }
  return std::nullopt;
}

namespace {

std::vector<uint32_t> IdsIn(const std::string& folder) {
  std::vector<uint32_t> ids;
  for (const std::string& name : ListDirectory(folder)) {
    if (uint32_t id = 0; absl::SimpleAtoi(name, &id)) ids.push_back(id);
  }
  return ids;
}

}  // namespace

std::vector<uint32_t> ProcFs::Processes() const { return IdsIn(root_); }

std::vector<uint32_t> ProcFs::ThreadsOf(uint32_t pid) const { return IdsIn(Folder(pid) + "/task"); }

std::vector<uint32_t> ProcFs::DescendantsOf(const std::vector<uint32_t>& pids) const {
  std::map<uint32_t, uint32_t> parents;
  std::multimap<uint32_t, uint32_t> children;
  for (const uint32_t pid : pids.empty() ? pids : Processes()) {
    for (const std::string& parent : StatusField(pid, "PPid"))
      children.emplace(parents[pid] = std::stoi(parent), pid);
  }
  // The agent, its helpers and the shells that wait for it are left out.
  std::set<uint32_t> ancestors;
  for (uint32_t pid = getpid(); ancestors.insert(pid).second;) pid = parents[pid];
  std::set<uint32_t> seen(pids.begin(), pids.end());
  seen.insert(getpid());
  std::vector<uint32_t> found;
  for (std::vector<uint32_t> waiting = pids; !waiting.empty();) {
    const auto [first, last] = children.equal_range(waiting.back());
    waiting.pop_back();
    for (auto child = first; child != last; ++child) {
      if (seen.insert(child->second).second) waiting.push_back(found.emplace_back(child->second));
    }
  }
  std::erase_if(found, [&](uint32_t pid) { return ancestors.contains(pid); });
  return found;
}

uint64_t ProcFs::InitialStackPointer(uint32_t pid) const {
  constexpr size_t kFieldsAfterName = 26;
  const std::string stat = ReadFile(LiveFolder(pid).value_or(Folder(pid)) + "/stat").value_or("");
  const std::vector<StringView> fields =
      absl::StrSplit(StringView(stat.data() + stat.rfind(')') + 1), ' ');
  uint64_t address = 0;
  return fields.size() > kFieldsAfterName && absl::SimpleAtoi(fields[kFieldsAfterName], &address)
             ? address
             : 0;
}

std::vector<std::string> ProcFs::StatusField(uint32_t pid, StringView name) const {
  const std::string status = ReadFile(Folder(pid) + "/status").value_or("");
  for (StringView line : absl::StrSplit(status, '\n')) {
    if (absl::ConsumePrefix(&line, name) && absl::ConsumePrefix(&line, ":")) {
      return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    }
  }
  return {};
}

}  // namespace pmuagent
