#include "agent/report/local_binaries.h"

#include <map>

#include <absl/strings/str_join.h>

#include "agent/base/files.h"
#include "agent/base/text.h"

namespace pmuagent {

std::optional<Binary> OpenIfSameBuild(const std::string& path, const Module& module,
                                      uint64_t inode) {
  std::unique_ptr<ElfFile> elf = ElfFile::Open(OpenRegularFile(path));
  if (!elf) return std::nullopt;
  const bool same = module.build_id.empty() ? inode != 0 && StatusOf(elf->fd()).st_ino == inode
                                            : elf->build_id() == module.build_id;
  if (!same) return std::nullopt;
  return Binary(path, std::move(elf));
}

std::vector<Call> PrintableCalls(const CodeName& name) {
  std::vector<Call> calls;
  for (const NamedCall& call : name)
    calls.push_back({Printable(call.function), Printable(call.file), call.line});
  if (calls.empty()) calls.emplace_back();
  return calls;
}

void NameFromLocalFiles(LoadedProfile& loaded, const NamingOptions& options) {
  constexpr size_t kMostNamedInWarning = 3;
  Profile& profile = loaded.profile;
  // Our own files have had all the names that their host could give.
  if (options.debuginfod && loaded.unnamed.empty()) {
    for (uint32_t module = 0; module < profile.modules.size(); ++module)
      loaded.unnamed.push_back({module});
  }
  if (loaded.unnamed.empty()) return;
  std::map<uint32_t, std::vector<Location*>> by_module;
  for (Location& location : profile.locations) {
    if (location.calls.front().function.empty()) by_module[location.module].push_back(&location);
  }
  std::vector<std::string> missing;
  for (const UnnamedModule& unnamed : loaded.unnamed) {
    Module& module = profile.modules[unnamed.module];
    const std::vector<Location*>& locations = by_module[unnamed.module];
    if (locations.empty() || !module.path.starts_with('/')) continue;
    const std::optional<Binary> binary = OpenIfSameBuild(module.path, module, unnamed.inode);
    if (!binary) {
      if (missing.size() < kMostNamedInWarning) missing.push_back(module.path);
      continue;
    }
    module.build_id = binary->elf()->build_id();
    std::vector<uint64_t> offsets;
    offsets.reserve(locations.size());
    for (const Location* location : locations) offsets.push_back(location->address);
    const std::vector<CodeName> names = NameOffsets(*binary, offsets, options);
    for (size_t index = 0; index < names.size(); ++index) {
      locations[index]->calls = PrintableCalls(names[index]);
      if (!locations[index]->calls.front().function.empty())
        locations[index]->offset_in_function = 0;
    }
  }
  if (missing.empty()) return;
  profile.warnings.push_back(
      absl::StrCat("some frames have no names, because the builds that ran are not here: ",
                   absl::StrJoin(missing, ", "), "; report where the profile was taken"));
}

}  // namespace pmuagent
