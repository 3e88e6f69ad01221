#include "agent/profile/model/private_text.h"

#include <sys/stat.h>
#include <unistd.h>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

// FNV-1a, since it has to be the same in every run.
uint32_t HashOf(StringView text) {
  uint32_t hash = 2166136261U;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 16777619U;
  return hash;
}

}  // namespace

bool IsOthersPrivateHome(const std::string& home) {
  uid_t user = 0;
  if (!absl::SimpleAtoi(absl::NullSafeStringView(std::getenv("SUDO_UID")), &user)) user = geteuid();
  struct stat status {};
  return stat(home.c_str(), &status) == 0 && status.st_uid != user &&
         (status.st_mode & S_IXOTH) == 0;
}

void HidePrivateFolders(Profile& profile,
                        const std::function<bool(const std::string&)>& is_private) {
  std::map<std::string, bool> known;
  const auto hide = [&](std::string& path) {
    constexpr std::string_view kHomes = "/home/";
    if (!path.starts_with(kHomes) && !path.starts_with("/root/")) return;
    const auto [home, is_new] =
        known.try_emplace(path.substr(0, path.find('/', path[1] == 'h' ? kHomes.size() : 1)));
    if (is_new) home->second = is_private(home->first);
    if (!home->second) return;
    const StringView folder = StringView(path).substr(0, path.rfind('/'));
    path = absl::StrFormat("/private-%08x/%s", HashOf(folder), BaseName(path));
  };
  for (Module& module : profile.modules) hide(module.path);
  for (Location& location : profile.locations) {
    for (Call& call : location.calls) hide(call.file);
  }
}

// The kernel's own code moves by whole huge pages, and other code by pages.
void HideKernelLayout(Profile& profile) {
  constexpr uint64_t kBase = 0xffffffff80000000;
  for (Location& location : profile.locations) {
    if (!location.in_kernel || location.address == 0) continue;
    const bool is_of_image = profile.modules[location.module].is_kernel_image &&
                             !location.calls.front().function.empty();
    location.address = kBase + location.address % (is_of_image ? 2 << 20 : 4096);
  }
}

}  // namespace pmuagent
