#include "agent/target/elf/debuginfod.h"

#include <fcntl.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/http_client.h"
#include "agent/base/log.h"
#include "agent/base/task_thread.h"
#include "agent/target/elf/debug_file_access.h"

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

struct Wanted {
  std::string cache;
  std::string build_id;
  const char* kind;  // `debuginfo` or `executable`
  uint64_t most_bytes = kMaxDebugFileBytes;

  std::string folder() const { return absl::StrCat(cache, "/", build_id); }
  std::string path() const { return absl::StrCat(folder(), "/", kind); }
};

bool FetchInto(const Wanted& wanted, const Fd& file) {
  HttpClient client;
  for (const std::string& server : Servers()) {
    if (ftruncate(file.get(), 0) != 0 || lseek(file.get(), 0, SEEK_SET) != 0) return false;
    const StringView root = absl::StripSuffix(absl::StripSuffix(server, "/"), "/buildid");
    const absl::StatusOr<HttpReply> reply =
        client.Send({.url = absl::StrCat(root, "/buildid/", wanted.build_id, "/", wanted.kind),
                     .headers = Headers(),
                     .timeout_s = 0,
                     .is_download = true,
                     .most_reply_bytes = wanted.most_bytes,
                     .reply_fd = file.get()});
    if (reply.ok() && reply->status == 200 && !reply->is_cut) return true;
    LogDebug(absl::StrCat("no ", wanted.kind, " for ", wanted.build_id, ": ",
                          !reply.ok()     ? std::string(reply.status().message())
                          : reply->is_cut ? "it is too large"
                                          : absl::StrCat("status ", reply->status)));
  }
  return false;
}

bool Fetch(const Wanted& wanted) {
  std::error_code error;
  std::filesystem::create_directories(wanted.folder(), error);
  std::string partial = wanted.path() + ".XXXXXX";
  const Fd file(mkostemp(partial.data(), O_CLOEXEC));
  if (!file.valid()) {
    LogWarning(absl::StrCat("cannot write to ", wanted.cache,
                            ", so no debug file is fetched; check its permissions"));
    return false;
  }
  if (FetchInto(wanted, file) && rename(partial.c_str(), wanted.path().c_str()) == 0) return true;
  unlink(partial.c_str());
  rmdir(wanted.folder().c_str());
  return false;
}

// Other clients leave an empty file for what they did not find.
Fd OpenCached(const Wanted& wanted) {
  Fd file = OpenRegularFile(wanted.path());
  return StatusOf(file).st_size != 0 ? std::move(file) : Fd();
}

// A build id becomes part of a path and of a URL, and it comes from a target or a profile.
bool CanAskFor(const std::string& build_id) {
  return !build_id.empty() && std::ranges::all_of(build_id, absl::ascii_isxdigit) &&
         CheckDebuginfod().ok();
}

Fd Download(const Wanted& wanted) {
  if (!OpenCached(wanted).valid()) Fetch(wanted);
  return OpenCached(wanted);
}

// A folder's time is that of its last use. One without a whole file is from a daemon that was
// killed.
void ShrinkCache(const std::string& cache, uint64_t most_bytes) {
  std::multimap<uint64_t, std::pair<std::string, uint64_t>, std::greater<>> newest_first;
  for (const std::string& name : ListDirectory(cache)) {
    const Wanted entry{cache, name, "debuginfo"};
    struct stat folder {};
    stat(entry.folder().c_str(), &folder);
    newest_first.insert(
        {ToNs(folder.st_mtim), {entry.folder(), StatusOf(OpenCached(entry)).st_size}});
  }
  uint64_t bytes = 0;
  std::error_code ignored;
  for (const auto& [time_ns, entry] : newest_first) {
    if ((bytes += entry.second) > most_bytes || entry.second == 0)
      std::filesystem::remove_all(entry.first, ignored);
  }
}

class BackgroundFetcher {
 public:
  void Configure(const std::string& cache, uint64_t most_bytes) {
    const std::lock_guard lock(mutex_);
    cache_ = cache;
    most_bytes_ = most_bytes;
    thread_.Post([=] { ShrinkCache(cache, most_bytes); });
  }

  Fd OpenOrAskFor(const std::string& build_id) {
    constexpr size_t kMostAsked = 4096;
    const std::lock_guard lock(mutex_);
    const Wanted wanted{cache_, build_id, "debuginfo",
                        std::min<uint64_t>(most_bytes_, kMaxDebugFileBytes)};
    if (Fd file = OpenCached(wanted); file.valid()) {
      utimensat(AT_FDCWD, wanted.folder().c_str(), nullptr, 0);
      return file;
    }
    // A file that is missing, or that has had to make room, is asked for again after an hour.
    const uint64_t now = MonotonicNs();
    std::erase_if(asked_ns_,
                  [&](const auto& asked) { return asked.second + 3600 * kNsPerSecond < now; });
    if (asked_ns_.size() == kMostAsked || !asked_ns_.try_emplace(build_id, now).second) return {};
    thread_.Post([this, wanted, most_bytes = most_bytes_] {
      if (!Fetch(wanted)) return;
      ShrinkCache(wanted.cache, most_bytes);
      ++fetched_;
    });
    return {};
  }

  uint64_t fetched() const { return fetched_; }

 private:
  std::mutex mutex_;
  std::string cache_;
  uint64_t most_bytes_ = 0;
  std::map<std::string, uint64_t> asked_ns_;
  std::atomic<uint64_t> fetched_ = 0;
  TaskThread thread_{"pmuagent-fetch"};
};

// It is never destroyed, so that the daemon's end waits for no download.
std::atomic<BackgroundFetcher*> background_fetcher = nullptr;

}  // namespace

absl::Status CheckDebuginfod() {
  if (Servers().empty())
    return UsageError("--debuginfod has no server to ask; set DEBUGINFOD_URLS");
  return HttpClient::CheckAvailable("--debuginfod");
}

std::vector<Fd> DownloadDebugFile(const std::string& build_id) {
  std::vector<Fd> files;
  if (!CanAskFor(build_id)) return files;
  BackgroundFetcher* fetcher = background_fetcher;
  Fd file = fetcher != nullptr ? fetcher->OpenOrAskFor(build_id)
                               : Download({CacheFolder(), build_id, "debuginfo"});
  if (file.valid()) files.push_back(std::move(file));
  return files;
}

Fd DownloadExecutable(const std::string& build_id) {
  return CanAskFor(build_id) ? Download({CacheFolder(), build_id, "executable"}) : Fd();
}

void FetchDebugFilesInBackground(const std::string& folder, uint64_t most_bytes) {
  static auto* const fetcher = new BackgroundFetcher;
  fetcher->Configure(folder, most_bytes);
  background_fetcher = fetcher;
}

uint64_t DebugFilesFetched() {
  const BackgroundFetcher* fetcher = background_fetcher;
  return fetcher != nullptr ? fetcher->fetched() : 0;
}

}  // namespace pmuagent
