#include "agent/formats/loading/local_binaries.h"

#include <future>
#include <map>
#include <thread>

#include <absl/strings/str_join.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/collect/symbolize/local_build.h"
#include "agent/collect/symbolize/printable_calls.h"
#include "agent/target/elf/debug_files.h"
#include "agent/target/elf/debuginfod.h"

namespace pmuagent {

namespace {

// A stored profile must open even if a binary that it names is on a dead NFS or FUSE mount.
bool Answers(const std::string& path, LocalNames& known) {
  constexpr size_t kMostStalls = 3;
  const auto [entry, is_new] = known.answers.try_emplace(path, false);
  if (!is_new || known.stalls == kMostStalls) return entry->second;
  std::packaged_task<void()> read([path] { ReadAt(OpenRegularFile(path), 0, 1); });
  const std::future<void> done = read.get_future();
  std::thread(std::move(read)).detach();
  entry->second = done.wait_for(std::chrono::seconds(2)) == std::future_status::ready;
  known.stalls += entry->second ? 0 : 1;
  return entry->second;
}

std::optional<Binary> OpenBuild(const Module& module, bool may_download) {
  std::optional<Binary> local = OpenLocalBuild(module.path, module.build_id, module.inode);
  if (local || !may_download) return local;
  const Fd file = DownloadExecutable(module.build_id);
  return file.valid() ? OpenLocalBuild(file.Path(), module.build_id) : std::nullopt;
}

}  // namespace

void NameFromLocalFiles(LoadedProfile& loaded, const NamingOptions& options, LocalNames& known) {
  constexpr size_t kMostNamedInWarning = 3;
  Profile& profile = loaded.profile;
  if (loaded.unnamed.empty()) return;
  std::map<uint32_t, std::vector<Location*>> by_module;
  for (Location& location : profile.locations) {
    if (location.calls.front().function.empty()) by_module[location.module].push_back(&location);
  }
  std::vector<std::string> missing;
  std::string stalled;
  for (const UnnamedModule& unnamed : loaded.unnamed) {
    Module& module = profile.modules[unnamed.module];
    const std::vector<Location*>& locations = by_module[unnamed.module];
    if (locations.empty() || (!module.path.starts_with('/') && module.path != "[vdso]")) continue;
    if (!Answers(module.path, known)) {
      stalled = module.path;
      continue;
    }
    const std::pair build(module.path, module.build_id);
    if (unnamed.was_searched && known.without_debug_file.contains(build)) continue;
    const std::optional<Binary> binary = OpenBuild(module, options.debuginfod);
    // The host that recorded this has looked already, but a debug file may have come since.
    if (unnamed.was_searched && !options.debuginfod && (!binary || !FindDebugFile(*binary))) {
      known.without_debug_file.insert(build);
      continue;
    }
    if (!binary) {
      if (missing.size() < kMostNamedInWarning && module.path.starts_with('/'))
        missing.push_back(module.path);
      continue;
    }
    module.build_id = binary->elf()->build_id();
    std::map<uint64_t, CodeName>& names = known.names[{module.build_id, module.inode}];
    std::vector<uint64_t> offsets;
    for (const Location* location : locations) {
      if (names.try_emplace(location->address).second) offsets.push_back(location->address);
    }
    std::vector<CodeName> found =
        offsets.empty() ? std::vector<CodeName>{} : NameOffsets(*binary, offsets, options);
    for (size_t index = 0; index < found.size(); ++index)
      names[offsets[index]] = std::move(found[index]);
    for (Location* location : locations) {
      location->calls = PrintableCalls(names[location->address]);
      if (!location->calls.front().function.empty()) location->offset_in_function = 0;
    }
  }
  if (!stalled.empty())
    profile.warnings.push_back(absl::StrCat(
        "files such as ", stalled,
        " were not searched for names, because a file system did not answer; check the mounts"));
  if (missing.empty()) return;
  profile.warnings.push_back(
      absl::StrCat("some frames have no names, because the builds that ran are not here: ",
                   absl::StrJoin(missing, ", "),
                   "; report where the profile was taken, or serve them through --debuginfod"));
}

}  // namespace pmuagent
