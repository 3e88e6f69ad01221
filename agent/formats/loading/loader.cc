#include "agent/formats/loading/loader.h"

#include <fcntl.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <mutex>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/gzip.h"
#include "agent/base/text.h"
#include "agent/collect/perf_data/reader.h"
#include "agent/formats/codecs/folded_reader.h"
#include "agent/formats/codecs/gperftools_reader.h"
#include "agent/formats/codecs/other_formats.h"
#include "agent/formats/codecs/pack_reader.h"
#include "agent/formats/codecs/perf_script_reader.h"
#include "agent/formats/codecs/pprof_reader.h"
#include "agent/formats/codecs/pprof_text_reader.h"
#include "agent/formats/codecs/window_name.h"
#include "agent/formats/loading/local_binaries.h"
#include "agent/profile/model/merge.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/private_text.h"

namespace pmuagent {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMostThreads = 8;
constexpr std::array<StringView, 7> kEndings = {".pb",       ".pprof",  ".prof",     ".pgo",
                                                "perf.data", ".folded", ".collapsed"};

// Every pprof file has a NUL, the length of its empty first string. A file that was truncated
// before the NUL still has other control characters in its first bytes.
bool IsText(StringView bytes) {
  const StringView head = bytes.substr(0, 8);
  return bytes.find('\0') == StringView::npos &&
         std::none_of(head.begin(), head.end(), [](char byte) {
           return absl::ascii_iscntrl(byte) && !absl::ascii_isspace(byte);
         });
}

absl::StatusOr<LoadedProfile> ReadUnpacked(StringView bytes, uint64_t step_ns) {
  const auto unsupported = [](StringView message) { return absl::UnimplementedError(message); };
  if (bytes.empty()) return UsageError("it is empty");
  if (IsGperftoolsProfile(bytes)) return ReadGperftoolsProfile(bytes);
  if (IsPerfData(bytes)) return ReadPerfData(MemoryFile(bytes), "", step_ns);
  if (IsPack(bytes))
    return unsupported("it is a pack of windows, which must be a plain file; name the .pack file");
  if (IsPprofText(bytes)) return ReadPprofText(bytes);
  RETURN_IF_ERROR(RefuseOtherFormat(bytes));
  if (IsPerfScript(bytes)) return ReadPerfScript(bytes, step_ns);
  if (!IsText(bytes)) return ReadPprof(bytes);
  absl::StatusOr<LoadedProfile> folded = ReadFolded(bytes);
  if (folded.ok() || !HasFramesOfPerfScript(bytes)) return folded;
  return unsupported(
      "it is the output of `perf script` with too few fields to weigh its samples; run that with "
      "no -F");
}

absl::Status Refuse(const std::string& path, const absl::Status& cause) {
  const StringView remedy =
      absl::IsUnimplemented(cause) ? ""
      : absl::IsOutOfRange(cause)
          ? "; split it, or leave it out"
          : "; get a whole copy of a pprof, perf.data or folded file, or leave it out";
  return UsageError("cannot read ", path, ": ", cause.message(), remedy);
}

// perf.data is read as it comes, so it may be of any size.
absl::StatusOr<LoadedProfile> ReadProfileFile(const Fd& file, uint64_t step_ns = 0) {
  constexpr size_t kMagicBytes = 8;
  std::optional<std::string> start = ReadUpTo(file, kMagicBytes);
  if (start && IsPerfData(*start)) return ReadPerfData(file, *std::move(start), step_ns);
  const size_t most_bytes =
      start && IsGzipped(*start) ? std::min<size_t>(MostBytesOfPprof(), UINT32_MAX) : kMaxFileBytes;
  absl::Status too_large = absl::OutOfRangeError(
      absl::StrCat("it is larger than the limit of ", most_bytes >> 20, " MiB"));
  if (static_cast<size_t>(StatusOf(file).st_size) > most_bytes) return too_large;
  std::optional<std::string> bytes = start ? ReadUpTo(file, most_bytes + 1) : std::nullopt;
  if (!start || !bytes) return UsageError(std::strerror(errno));
  if (start->size() + bytes->size() > most_bytes) return too_large;
  return ReadProfile(bytes->insert(0, *start), step_ns);
}

// Any thread may call it, unlike the readers of some other formats.
absl::StatusOr<LoadedProfile> ReadGzippedPprof(const Fd& file) {
  ASSIGN_OR_RETURN(const std::string bytes, UnpackProfile(ReadAt(file, 0, StatusOf(file).st_size)));
  return ReadPprof(bytes);
}

// Hidden files are those that are still being written.
absl::StatusOr<std::vector<std::string>> ProfilesBelow(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = absl::AsciiStrToLower(entry->path().filename().string());
    const auto ends_in = [&](StringView ending) {
      return absl::EndsWith(absl::StripSuffix(name, ".gz"), ending);
    };
    if (name.starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (std::error_code gone; (std::ranges::any_of(kEndings, ends_in) ||
                                      StartOfWindowFile(entry->path().filename())) &&
                                     entry->is_regular_file(gone)) {
      paths.push_back(entry->path());
    }
  }
  if (error)
    return UsageError("cannot list ", folder, ": ", error.message(), "; check its permissions");
  if (paths.empty())
    return UsageError("there is no profile in ", folder, "; their names must end in ",
                      absl::StrJoin(kEndings, ", "), ", with or without .gz");
  std::sort(paths.begin(), paths.end());
  return paths;
}

class Loader {
 public:
  explicit Loader(const LoadOptions& options) : options_(options) {}

  absl::Status AddPath(const std::string& path) {
    if (std::error_code error; !fs::is_directory(path, error)) return AddFile(path, false);
    ASSIGN_OR_RETURN(const std::vector<std::string> files, ProfilesBelow(path));
    for (const std::string& file : files) RETURN_IF_ERROR(AddFile(file, true));
    if (!std::exchange(has_window_gone_, false)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<std::string> files_now, ProfilesBelow(path));
    for (const std::string& file : files_now) {
      if (file.ends_with(kPackEnding) && !std::ranges::binary_search(files, file))
        RETURN_IF_ERROR(AddFile(file, true));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<MergedFiles> Finish() && {
    RETURN_IF_ERROR(FinishAllBut(0));
    if (merged_.empty()) {
      RETURN_IF_ERROR(first_damage_);
      if (has_unselected_)
        return UsageError("no sample has the labels ", options_.selector.ToString(),
                          "; without it, `--sort service_name,host` shows what there is");
      return UsageError("no profile is from that time; ",
                        latest_ns_ == 0 ? "these do not say when they were taken"
                                        : absl::StrCat("they run from ", FormatTimeNs(earliest_ns_),
                                                       " to ", FormatTimeNs(latest_ns_)));
    }
    Profile profile = std::move(merger_).Finish();
    if (damaged_windows_ != 0) {
      const StringView cause = first_damage_.message();
      profile.warnings.push_back(
          Printable(absl::StrCat("windows that are damaged and left out: ", damaged_windows_, "; ",
                                 cause.substr(0, cause.rfind("; ")), "; --strict fails instead")));
    }
    if (undated_ != 0)
      profile.warnings.push_back(absl::StrCat(
          undated_,
          " profiles do not say when they were taken, so the time filter leaves them out"));
    if (profile.samples.empty() && !options_.filter.keeps_all())
      profile.warnings.emplace_back(
          "no sample passes the filters; `--sort comm,cgroup` without them shows what there is");
    // An event's rate is unknown if that of any part is.
    for (Event& event : profile.events) {
      if (untimed_.contains(event.name)) event.duration_ns = 0;
    }
    MergedFiles result{std::move(profile), std::move(merged_), std::move(runs_)};
    for (const auto& [file, was_listed] : was_listed_) result.inputs.insert(file);
    return result;
  }

 private:
  struct Origin {
    std::string path;
    bool was_listed;  // It is from a folder, and the user has not named it.
    struct stat status;
    uint64_t start_in_pack_ns = 0;
  };
  using Read = std::function<absl::StatusOr<LoadedProfile>()>;

  absl::Status AddFile(const std::string& path, bool was_listed) {
    constexpr off_t kLargestReadInParallel = 8 << 20;
    Fd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid()) {
      if (errno == ENOENT && was_listed) {
        has_window_gone_ = true;  // The daemon has removed it, or has packed it.
        return absl::OkStatus();
      }
      return UsageError("cannot read ", path, ": ", std::strerror(errno),
                        errno == ENOENT ? "; name a profile, or record one with -o FILE.pb.gz"
                                        : "; check its permissions");
    }
    // Folders may overlap each other, and the files that are named beside them.
    const struct stat status = StatusOf(file);
    const auto [first, is_new] =
        was_listed_.try_emplace({status.st_dev, status.st_ino}, was_listed);
    if (!is_new && (was_listed || first->second)) return absl::OkStatus();
    if (was_listed && IsWindowOfAnotherTime(path, file)) return absl::OkStatus();
    if (IsPack(ReadAt(file, 0, kPackHeaderBytes))) return AddPack(path, was_listed, file);
    const Origin origin{path, was_listed, StatusOf(file)};
    const std::optional<uint64_t> start_ns = StartOfWindowFile(std::string(BaseName(path)));
    if (start_ns && !IsFirstCopy(path, *start_ns, false)) return absl::OkStatus();
    if (!path.ends_with(".pb.gz") || origin.status.st_size > kLargestReadInParallel) {
      RETURN_IF_ERROR(FinishAllBut(0));
      absl::StatusOr<LoadedProfile> loaded = ReadProfileFile(file, options_.step_ns);
      return Merge(origin, loaded);
    }
    const auto shared = std::make_shared<Fd>(std::move(file));
    return AddInParallel(
        origin, [shared] { return ReadGzippedPprof(*shared); },
        [shared] { return ReadProfileFile(*shared); });
  }

  absl::Status AddPack(const std::string& path, bool was_listed, const Fd& file) {
    Origin origin{path, was_listed, StatusOf(file)};
    const std::string bytes =
        ReadAt(file, 0, std::min<size_t>(origin.status.st_size, kMaxFileBytes));
    absl::StatusOr<PackReader> pack = PackReader::Open(bytes);
    if (!pack.ok()) return AddInParallel(origin, [status = pack.status()] { return status; });
    for (const uint64_t start_ns : pack->starts()) {
      origin.start_in_pack_ns = start_ns;
      absl::StatusOr<std::string> pprof = pack->Next();
      if (!IsFirstCopy(path, start_ns, true)) continue;
      RETURN_IF_ERROR(AddInParallel(origin, [pprof = std::move(pprof)] {
        return pprof.ok() ? ReadPprof(*pprof) : pprof.status();
      }));
    }
    return absl::OkStatus();
  }

  // While the daemon packs a window, the folder has it twice.
  bool IsFirstCopy(const std::string& path, uint64_t start_ns, bool is_packed) {
    const auto [first, is_new] =
        is_packed_.try_emplace({fs::path(path).parent_path(), start_ns}, is_packed);
    return is_new || first->second == is_packed;
  }

  // Files are read at once but merged in turn, so that the result is always the same. Each thread
  // frees what it has read, since freeing another's memory would contend for its arena.
  absl::Status AddInParallel(const Origin& origin, Read read, Read read_again_in_turn = nullptr) {
    static const size_t threads = std::min(std::thread::hardware_concurrency() + 1, kMostThreads);
    std::promise<void> done;
    std::future<void> turn = std::exchange(last_done_, done.get_future());
    running_.push_back(
        std::async([this, origin, read = std::move(read), again = std::move(read_again_in_turn),
                    turn = std::move(turn), done = std::move(done)]() mutable {
          absl::StatusOr<LoadedProfile> loaded;
          // The next file's turn comes as this is destroyed, which is before the profile is.
          const std::promise<void> ends_turn = std::move(done);
          loaded = read();
          if (turn.valid()) turn.wait();
          if (!loaded.ok() && again) loaded = again();
          return Merge(origin, loaded);
        }));
    return FinishAllBut(threads);
  }

  absl::Status FinishAllBut(size_t count) {
    for (; running_.size() > count; running_.pop_front()) RETURN_IF_ERROR(running_.front().get());
    return absl::OkStatus();
  }

  absl::Status Merge(const Origin& origin, absl::StatusOr<LoadedProfile>& loaded) {
    const std::string& path = origin.path;
    if (!loaded.ok()) {
      absl::Status refusal = Refuse(path, loaded.status());
      if (!origin.was_listed || options_.strict || !StartOfWindowFile(std::string(BaseName(path))))
        return refusal;
      ++damaged_windows_;
      first_damage_.Update(refusal);
      return absl::OkStatus();
    }
    Profile& profile = loaded->profile;
    if (!IsInTime(profile) || !SelectByLabels(profile)) return absl::OkStatus();
    NameFromLocalFiles(*loaded, options_.naming, local_names_);
    if (const absl::Status cut = CutTo(options_.stretch, profile); !cut.ok())
      return UsageError("cannot cut ", path, ": ", cut.message());
    options_.filter.Apply(profile);
    if (!options_.keeps_arguments) profile.target.command_line.clear();
    if (options_.keeps_run_totals)
      std::ranges::move(TotalsOfRuns(profile), std::back_inserter(runs_));
    if (options_.merge_threads) {
      for (Task& task : profile.tasks) task.comm = WithoutThreadNumber(task.comm);
    }
    for (const Event& event : profile.events) {
      if (event.Counted() && event.duration_ns == 0) untimed_.insert(event.name);
    }
    merged_.emplace(origin.status.st_dev, origin.status.st_ino, origin.start_in_pack_ns);
    const absl::Status added = merger_.Add(profile);
    return added.ok() ? added : UsageError("cannot add ", path, ": ", added.message());
  }

  // Returns whether any task is left. A profile of one host has that host's labels too.
  bool SelectByLabels(Profile& profile) {
    const LabelSelector& selector = options_.selector;
    if (selector.is_empty() && options_.sorted_labels.empty()) return true;
    for (Task& task : profile.tasks) {
      if (profile.hosts.size() != 1) break;
      task.labels.insert(
          {{"host", profile.hosts.front().name}, {"cpu_model", profile.hosts.front().cpu_model}});
    }
    if (selector.is_empty()) return true;
    std::vector<bool> is_selected;
    is_selected.reserve(profile.tasks.size());
    for (const Task& task : profile.tasks) is_selected.push_back(selector.Matches(task.labels));
    RemoveSamples(profile, [&](const Sample& sample) { return !is_selected[sample.task]; });
    KeepSelectedRuns(is_selected, profile);
    profile.exact.reset();  // They have no labels.
    has_unselected_ |= profile.samples.empty();
    return !profile.samples.empty();
  }

  // A spool holds thousands. Each is named by its start and was written after its end.
  bool IsWindowOfAnotherTime(const std::string& path, const Fd& file) {
    constexpr uint64_t kClockSlackNs = 60 * kNsPerSecond;
    const std::optional<uint64_t> start_ns = StartOfWindowFile(std::string(BaseName(path)));
    const uint64_t written_ns = ToNs(StatusOf(file).st_mtim);
    if (!start_ns || written_ns < *start_ns ||
        options_.times.Overlaps(*start_ns, written_ns + kClockSlackNs))
      return false;
    NoteTimes(*start_ns, *start_ns);
    return true;
  }

  void NoteTimes(uint64_t start_ns, uint64_t end_ns) {
    const std::lock_guard lock(times_mutex_);
    earliest_ns_ = std::min(earliest_ns_, start_ns);
    latest_ns_ = std::max(latest_ns_, end_ns);
  }

  bool IsInTime(const Profile& profile) {
    if (options_.times.is_everything()) return true;
    if (profile.start_ns == 0) {
      ++undated_;
      return false;
    }
    NoteTimes(profile.start_ns, profile.end_ns);
    return options_.times.Takes(profile.start_ns, profile.end_ns);
  }

  const LoadOptions& options_;
  Merger merger_;
  decltype(MergedFiles::files) merged_;
  std::map<std::pair<std::string, uint64_t>, bool> is_packed_;  // By a window's folder and start.
  std::vector<RunTotals> runs_;
  std::map<std::pair<dev_t, ino_t>, bool> was_listed_;  // Of each file that has been opened.
  bool has_window_gone_ = false;
  bool has_unselected_ = false;
  size_t undated_ = 0;
  size_t damaged_windows_ = 0;
  absl::Status first_damage_;
  LocalNames local_names_;
  std::set<std::string> untimed_;
  uint64_t earliest_ns_ = UINT64_MAX;
  uint64_t latest_ns_ = 0;
  std::mutex times_mutex_;  // For the two above.
  std::future<void> last_done_;
  std::deque<std::future<absl::Status>> running_;  // It is last, so it waits while the rest exists.
};

}  // namespace

absl::StatusOr<LoadedProfile> ReadProfile(StringView bytes, uint64_t step_ns) {
  if (!IsGzipped(bytes)) return ReadUnpacked(bytes, step_ns);
  ASSIGN_OR_RETURN(const std::string unpacked, UnpackProfile(bytes));
  return ReadUnpacked(unpacked, step_ns);
}

absl::StatusOr<MergedFiles> LoadProfiles(const std::vector<std::string>& paths,
                                         const LoadOptions& options) {
  mallopt(M_ARENA_MAX, kMostThreads + 1);  // Or the threads would wait for each other in malloc.
  Loader loader(options);
  for (const std::string& path : paths) RETURN_IF_ERROR(loader.AddPath(path));
  return std::move(loader).Finish();
}

}  // namespace pmuagent
