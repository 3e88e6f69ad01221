#include "agent/elf/debuginfod.h"

#include <fcntl.h>

#include <cstdlib>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"
#include "agent/base/http_client.h"
#include "agent/base/log.h"
#include "agent/elf/debug_file_access.h"

namespace pmuagent {
namespace {

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

std::vector<std::string> Servers() {
  return absl::StrSplit(Variable("DEBUGINFOD_URLS"), absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
}

std::string CacheFolder() {
  if (std::string own = Variable("DEBUGINFOD_CACHE_PATH"); !own.empty()) return own;
  const std::string all = Variable("XDG_CACHE_HOME");
  return (!all.empty() ? all : Variable("HOME") + "/.cache") + "/debuginfod_client";
}

std::vector<std::string> Headers() {
  std::vector<std::string> lines =
      absl::StrSplit(ReadFile(Variable("DEBUGINFOD_HEADERS_FILE")).value_or(""),
                     absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  return lines;
}

bool Fetch(const std::string& build_id, const Fd& file) {
  HttpClient client;
  for (const std::string& server : Servers()) {
    if (ftruncate(file.get(), 0) != 0 || lseek(file.get(), 0, SEEK_SET) != 0) return false;
    const StringView root = absl::StripSuffix(absl::StripSuffix(server, "/"), "/buildid");
    const absl::StatusOr<HttpReply> reply =
        client.Send({.url = absl::StrCat(root, "/buildid/", build_id, "/debuginfo"),
                     .headers = Headers(),
                     .timeout_s = 0,
                     .is_download = true,
                     .most_reply_bytes = kMaxDebugFileBytes,
                     .reply_fd = file.get()});
    if (reply.ok() && reply->status == 200 && !reply->is_cut) return true;
    LogDebug(absl::StrCat(
        "no debug file for ", build_id, ": ",
        reply.ok() ? absl::StrCat("status ", reply->status) : reply.status().message()));
  }
  return false;
}

}  // namespace

absl::Status CheckDebuginfod() {
  if (Servers().empty())
    return UsageError("--debuginfod has no server to ask; set DEBUGINFOD_URLS");
  return HttpClient::CheckAvailable("--debuginfod");
}

std::vector<Fd> DownloadDebugFile(const std::string& build_id) {
  std::vector<Fd> files;
  // It becomes part of a path and of a URL, and it comes from a target or a profile.
  if (build_id.empty() || !std::ranges::all_of(build_id, absl::ascii_isxdigit) ||
      !CheckDebuginfod().ok())
    return files;
  const std::string folder = absl::StrCat(CacheFolder(), "/", build_id);
  const std::string path = folder + "/debuginfo";
  // Other clients leave an empty file for what they did not find.
  if (StatusOf(OpenRegularFile(path)).st_size == 0) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    std::string partial = path + ".XXXXXX";
    const Fd file(mkostemp(partial.data(), O_CLOEXEC));
    if (!file.valid()) {
      LogWarning(absl::StrCat("cannot write to ", CacheFolder(), ", so no debug file is fetched; ",
                              "set DEBUGINFOD_CACHE_PATH"));
    } else if (!Fetch(build_id, file) || rename(partial.c_str(), path.c_str()) != 0) {
      unlink(partial.c_str());
      rmdir(folder.c_str());
    }
  }
  if (Fd file = OpenRegularFile(path); StatusOf(file).st_size != 0)
    files.push_back(std::move(file));
  return files;
}

}  // namespace pmuagent
