#include "agent/collect/perf_data/reader.h"

#include <absl/strings/match.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/collect/perf/throttles.h"
#include "agent/collect/perf_data/record_stream.h"
#include "agent/collect/perf_data/sample_stacks.h"
#include "agent/collect/symbolize/profile_builder.h"

namespace pmuagent {
namespace {

constexpr StringView kBigEndianMagic = "2ELIFREP";
constexpr size_t kMostWaitingBytes = 256 << 20;
constexpr size_t kMostDeferredBytes = 64 << 20;
constexpr uint32_t kRecordDeferredCallChain = 22;

class PerfDataReader {
 public:
  PerfDataReader(uint64_t written_ns, uint64_t step_ns)
      : step_ns_(step_ns), files_(header_, written_ns) {
    sums_.has_timeline = step_ns != 0;
  }

  absl::StatusOr<LoadedProfile> Read(const Fd& file, std::string start) && {
    ASSIGN_OR_RETURN(RecordStream stream, RecordStream::Open(file, std::move(start), header_));
    if (header_.is_part_of_folder())
      return absl::UnimplementedError(
          "it is a part of a `perf record --threads` folder; join that first with `perf inject -i "
          "FOLDER -o FILE`");
    for (StringView record = stream.Next(); !record.empty(); record = stream.Next())
      RETURN_IF_ERROR(Queue(record));
    RETURN_IF_ERROR(ApplyUpTo(UINT64_MAX));
    RETURN_IF_ERROR(GiveUpDeferred(0));
    if (header_.has_only_counts())
      return absl::UnimplementedError(
          "it is from `perf stat record`, and has no samples; read it with `perf stat report`");
    if (header_.events().empty()) return UsageError("it is perf.data that describes no event");
    AddWarnings(stream);
    return Finish();
  }

 private:
  // What a sample adds to the sums, whatever its stack.
  struct Weighed {
    struct Part {
      EvselId event;
      RawSums::Context context;
      uint64_t value;
    };
    pa_task task;
    uint32_t cpu;
    std::vector<Part> parts;
  };

  // A sample that waits for the user part of its call chain.
  struct Deferred {
    std::string record;
    Weighed weighed;
  };

  // Each CPU's records are in order, but perf empties the CPUs' rings in turn. A record is never
  // older than all those of the round before the last, so these can be sorted and applied.
  absl::Status Queue(StringView record) {
    if (ByteReader(record).Read<perf_event_header>().type == kRecordFinishedRound)
      return ApplyUpTo(std::exchange(last_round_ns_, latest_ns_));
    const uint64_t time_ns = TimeOfRecord(record, header_);
    if (time_ns == 0 || time_ns == UINT64_MAX) return Apply(record);
    latest_ns_ = std::max(latest_ns_, time_ns);
    waiting_bytes_ += record.size() + kBytesPerWaitingRecord;
    waiting_.emplace(time_ns, record);
    return waiting_bytes_ > kMostWaitingBytes ? ApplyUpTo(waiting_.begin()->first)
                                              : absl::OkStatus();
  }

  absl::Status ApplyUpTo(uint64_t time_ns) {
    while (!waiting_.empty() && waiting_.begin()->first <= time_ns) {
      const auto oldest = waiting_.extract(waiting_.begin());
      waiting_bytes_ -= oldest.mapped().size() + kBytesPerWaitingRecord;
      RETURN_IF_ERROR(Apply(oldest.mapped()));
    }
    return absl::OkStatus();
  }

  absl::Status Apply(StringView record) {
    ByteReader reader(record);
    switch (reader.Read<perf_event_header>().type) {
      case PERF_RECORD_SAMPLE: {
        const std::optional<PerfSample> sample = ParseSample(record, header_);
        unreadable_samples_ += sample ? 0 : 1;
        return sample ? AddSample(*sample, record) : absl::OkStatus();
      }
      case kRecordDeferredCallChain: {
        const auto [cookie, count] = reader.Read<std::array<uint64_t, 2>>();
        return FinishDeferred(
            cookie, reader.Bytes(std::min<uint64_t>(count, UINT16_MAX) * sizeof(uint64_t)));
      }
      case PERF_RECORD_LOST:
        lost_records_ += reader.Read<std::array<uint64_t, 2>>().back();
        return absl::OkStatus();
      case PERF_RECORD_LOST_SAMPLES:
        if (const auto event = EventOfRecord(record, header_))
          lost_samples_[*event] += reader.Read<uint64_t>();
        return absl::OkStatus();
      case PERF_RECORD_THROTTLE:
      case PERF_RECORD_UNTHROTTLE:
        if (const auto throttle = ThrottleRecord::Parse(record)) NoteThrottle(*throttle);
        return absl::OkStatus();
      default:
        return tasks_.Apply(record, budget_);
    }
  }

  absl::Status AddSample(const PerfSample& sample, StringView record) {
    const Process& process = tasks_.ProcessOf(sample.pid);
    Weighed weighed = Weigh(sample, process);
    const uint64_t cookie = DeferredCookieOf(sample);
    if (cookie == 0) return AddToSums(weighed, stacks_.StackOf(sample, process));
    deferred_bytes_ += record.size() + kBytesPerWaitingRecord;
    deferred_.emplace(cookie, Deferred{std::string(record), std::move(weighed)});
    return GiveUpDeferred(kMostDeferredBytes);
  }

  absl::Status FinishDeferred(uint64_t cookie, StringView user_chain) {
    while (const auto waiting = deferred_.extract(cookie)) {
      const auto& [record, weighed] = waiting.mapped();
      deferred_bytes_ -= record.size() + kBytesPerWaitingRecord;
      const PerfSample sample = ParseSample(record, header_).value_or(PerfSample{});
      RETURN_IF_ERROR(AddToSums(
          weighed, stacks_.StackOfDeferred(sample, user_chain, tasks_.ProcessOf(sample.pid))));
    }
    return absl::OkStatus();
  }

  // A thread that exits, or is still in the kernel at the end, never gives its user frames.
  absl::Status GiveUpDeferred(size_t bytes_to_keep) {
    while (deferred_bytes_ > bytes_to_keep)
      RETURN_IF_ERROR(FinishDeferred(deferred_.begin()->first, ""));
    return absl::OkStatus();
  }

  Weighed Weigh(const PerfSample& sample, const Process& process) {
    if (sample.time_ns != 0) {
      first_sample_ns_ = std::min(first_sample_ns_, sample.time_ns);
      last_sample_ns_ = std::max(last_sample_ns_, sample.time_ns);
    }
    Weighed weighed{tasks_.TaskOf(sample), sample.cpu};
    const uint32_t step =
        step_ns_ != 0 && sample.time_ns != 0 ? (sample.time_ns - first_sample_ns_) / step_ns_ : 0;
    const uint32_t access = AddAccess(sample, process);
    if (sample.readings.empty())
      weighed.parts.push_back({sample.event, {access, step}, sample.period});
    for (const auto& [id, value] : sample.readings) {
      const std::optional<uint32_t> event = header_.IndexOfId(id);
      if (!event) continue;
      // An inherited event has one id, and a count for each thread.
      const bool is_per_thread = header_.events()[*event].attr.inherit != 0;
      const uint64_t gain =
          value - std::exchange(readings_[{id, is_per_thread ? sample.tid : 0}], value);
      if (gain != 0)
        weighed.parts.push_back(
            {*event, {*event == sample.event ? access : kNoContext, step}, gain});
    }
    return weighed;
  }

  absl::Status AddToSums(const Weighed& weighed, const RawSums::RawStack& whole) {
    const uint32_t stacks_before = sums_.stacks.size();
    const auto [task, stack] = sums_.PlaceOf(weighed.task, whole);
    for (const auto& [event, context, value] : weighed.parts)
      sums_.Add({task, stack, weighed.cpu, event, {value, 1}}, context);
    const size_t entries = sums_.sums.all().size() + sums_.tasks.size() + sums_.frames.size();
    constexpr size_t kBytesPerEntry = 256;
    constexpr size_t kBytesPerSpeltFrame = 32;
    return budget_.Spend((entries - std::exchange(entries_paid_for_, entries)) * kBytesPerEntry +
                         (sums_.stacks.size() - stacks_before) * whole.frames.size() *
                             kBytesPerSpeltFrame);
  }

  uint32_t AddAccess(const PerfSample& sample, const Process& process) {
    if (sample.data_address < kCacheLineBytes) return kNoContext;
    const DataPlace place = FindDataPlace(
        process, sample.data_address, RecordedTasks::kNow, [&](const MappedFile& code) {
          return code.file_id != 0 ? files_.SegmentsOf(code.file_id) : std::vector<LoadSegment>{};
        });
    return sums_.accesses.Add(place, place.code != nullptr ? place.code->file_id : 0,
                              sample.data_address / kCacheLineBytes * kCacheLineBytes,
                              uint64_t{1} << sample.data_address % kCacheLineBytes, sample.is_load);
  }

  void AddWarnings(const RecordStream& stream) {
    std::vector<std::string>& warnings = window_.run.warnings;
    if (!stream.damage().empty())
      warnings.push_back("a perf.data file is read only as far as it goes, because " +
                         stream.damage());
    if (unreadable_samples_ != 0)
      warnings.push_back(absl::StrCat(
          unreadable_samples_, " samples of a perf.data file are damaged, and are left out"));
    uint64_t lost = 0;
    for (const auto& [event, count] : lost_samples_) lost += count;
    // Newer versions of perf report the same loss in both ways.
    if (lost = std::max(lost, lost_records_); lost != 0)
      warnings.push_back(absl::StrCat("perf lost ", lost,
                                      " samples or other records, so the totals are too low; "
                                      "record with a lower -F or a larger -m"));
    if (stream.had_trace())
      warnings.emplace_back(
          "a hardware trace in a perf.data file is left out; `perf inject --itrace` makes samples "
          "of it");
    if (stacks_.met_foreign_stack())
      warnings.emplace_back(
          "stacks of another architecture are not unwound; report on a machine like the one that "
          "recorded them");
  }

  void CloseWindow() {
    Profile& run = window_.run;
    run.events = header_.DescribeEvents();
    run.target = header_.Target();
    run.sampling = header_.DescribeSampling();
    if (!header_.host().kernel.empty()) run.hosts = {header_.host()};
    if (last_sample_ns_ != 0) {
      run.step_ns = step_ns_;
      run.duration_ns = last_sample_ns_ - first_sample_ns_;
      run.start_ns =
          header_.wall_offset_ns() != 0 ? first_sample_ns_ + header_.wall_offset_ns() : 0;
      run.end_ns = run.start_ns != 0 ? run.start_ns + run.duration_ns : 0;
    }
    for (const uint32_t id : sums_.Files())
      window_.files[id] = std::make_shared<TargetFile>(files_.Describe(id));
    if (std::ranges::count(sums_.frames.all(), PA_KIND_KERNEL, pa_frame_kind_of) != 0)
      window_.kernel = kernel_.Names(header_, run.warnings);
  }

  absl::StatusOr<LoadedProfile> Finish() {
    CloseWindow();
    LoadedProfile loaded{BuildProfile(std::move(window_), files_)};
    Profile& profile = loaded.profile;
    for (uint32_t module = 0; module < profile.modules.size(); ++module)
      loaded.unnamed.push_back({module});
    RETURN_IF_ERROR(TotalForeignEvents(profile));
    for (Event& event : profile.events) {
      event.lost_samples = lost_samples_[event.id];
      AddThrottles(event, profile);
    }
    std::erase_if(profile.events, [&](const Event& event) {
      return header_.events()[event.id].IsDummy() && event.samples == 0;
    });
    return loaded;
  }

  // The kernel starts a counter again at the next tick at which its task runs.
  void NoteThrottle(const ThrottleRecord& record) {
    constexpr uint64_t kLongestTickNs = 10 * kNsPerMs;
    Throttles& throttles = throttles_[header_.IndexOfId(record.kernel_id).value_or(0)];
    uint64_t& since_ns = throttles.since_ns[record.kernel_id];
    if (record.ends && since_ns != 0)
      throttles.stopped_ns += std::min(record.time_ns - since_ns, kLongestTickNs);
    throttles.count += record.ends ? 0 : 1;
    since_ns = record.ends ? 0 : record.time_ns;
  }

  // A stopped counter has missed at least its mean rate for that time.
  void AddThrottles(Event& event, Profile& profile) {
    const Throttles& throttles = throttles_[event.id];
    event.throttles = throttles.count;
    if (event.throttles == 0 || event.meaning == Meaning::kClock) return;
    const double share = static_cast<double>(throttles.stopped_ns) /
                         static_cast<double>(throttles.since_ns.size() * (profile.duration_ns + 1));
    event.in_doubt =
        static_cast<uint64_t>(std::min(share, 1.0) * static_cast<double>(event.scaled_total));
    profile.warnings.push_back(absl::StrCat(
        "the kernel throttled perf's ", event.name, " ", event.throttles,
        " times, and it did not count meanwhile, so ",
        event.IsSkewed() ? "its counts and ratios are left empty" : "its total is a little low",
        "; record with a lower -F"));
  }

  static constexpr size_t kBytesPerWaitingRecord = 96;

  const uint64_t step_ns_;
  RawWindow window_;
  RawSums& sums_ = window_.sums;
  LoadBudget budget_;
  PerfHeader header_;
  RecordedFiles files_;
  RecordedKernel kernel_;
  RecordedTasks tasks_{files_, kernel_, window_};
  SampleStacks stacks_{header_, files_, kernel_, window_};

  std::multimap<uint64_t, std::string> waiting_;  // By time.
  size_t waiting_bytes_ = 0;
  uint64_t latest_ns_ = 0;
  uint64_t last_round_ns_ = 0;  // The latest time at the end of the last round.

  std::multimap<uint64_t, Deferred> deferred_;  // By cookie.
  size_t deferred_bytes_ = 0;

  size_t entries_paid_for_ = 0;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, uint64_t> readings_;
  uint64_t first_sample_ns_ = UINT64_MAX;
  uint64_t last_sample_ns_ = 0;
  uint64_t unreadable_samples_ = 0;
  uint64_t lost_records_ = 0;
  std::map<uint32_t, uint64_t> lost_samples_;  // By event.
  struct Throttles {
    uint64_t count = 0;
    uint64_t stopped_ns = 0;
    std::map<uint64_t, uint64_t> since_ns;  // By the kernel's id of a counter; 0 while it runs.
  };
  std::map<uint32_t, Throttles> throttles_;
};

}  // namespace

bool IsPerfData(StringView start) {
  return absl::StartsWith(start, kPerfDataMagic) || absl::StartsWith(start, kBigEndianMagic);
}

absl::StatusOr<LoadedProfile> ReadPerfData(const Fd& file, std::string start, uint64_t step_ns) {
  if (absl::StartsWith(start, kBigEndianMagic))
    return absl::UnimplementedError(
        "it is perf.data of a big-endian machine; fold the output of `perf script` first");
  const struct stat status = StatusOf(file);
  return PerfDataReader(S_ISREG(status.st_mode) ? ToNs(status.st_mtim) : UINT64_MAX, step_ns)
      .Read(file, std::move(start));
}

}  // namespace pmuagent
