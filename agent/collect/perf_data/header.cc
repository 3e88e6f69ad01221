#include "agent/collect/perf_data/header.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/planner.h"
#include "agent/profile/model/reading.h"
#include "agent/profile/model/sampling_ways.h"

namespace pmuagent {
namespace {

// The numbers of perf's optional sections.
enum Feature {
  kBuildIds = 2,
  kHostName = 3,
  kKernelRelease = 4,
  kArchitecture = 6,
  kCpuCount = 7,
  kCpuModel = 8,
  kCommandLine = 11,
  kEventDescriptions = 12,
  kPmuTypes = 16,
  kGroups = 17,
  kStat = 19,
  kFolderFormat = 24,
  kCpuPmuCapabilities = 28,
  kClockData = 29,
  kHybridCpus = 30,
  kPmuCapabilities = 31
};

constexpr size_t kMostListEntries = 4096;

// A length, and then a string that is padded with NULs.
std::string ReadText(ByteReader& reader) {
  constexpr size_t kLongestText = 4096;
  const StringView padded = reader.Bytes(reader.Read<uint32_t>());
  return Printable(padded.substr(0, std::min(padded.find('\0'), kLongestText)));
}

void ForEachEntry(ByteReader& reader, const std::function<void()>& read) {
  for (size_t left = std::min<size_t>(reader.Read<uint32_t>(), kMostListEntries);
       left > 0 && reader.ok(); --left)
    read();
}

Capabilities ReadCapabilities(ByteReader& reader) {
  Capabilities capabilities;
  ForEachEntry(reader, [&] {
    std::string name = ReadText(reader);
    std::string value = ReadText(reader);
    if (reader.ok()) capabilities.Add(std::move(name), std::move(value));
  });
  return capabilities;
}

std::string NameByEncoding(const perf_event_attr& attr) {
  const bool has_pmu_in_config = attr.type == PERF_TYPE_HARDWARE || attr.type == PERF_TYPE_HW_CACHE;
  Evsel evsel{.exclude_user = attr.exclude_user != 0,
              .exclude_kernel = attr.exclude_kernel != 0,
              .exclude_hv = attr.exclude_hv != 0,
              .precise_ip = static_cast<int>(attr.precise_ip)};
  for (const GenericEvent& event : ListGenericEvents()) {
    if (event.type == attr.type &&
        event.config == (has_pmu_in_config ? attr.config & PERF_HW_EVENT_MASK : attr.config))
      return NameWithModifiers(event.name, evsel);
  }
  return NameWithModifiers(attr.type == PERF_TYPE_RAW
                               ? absl::StrFormat("r%x", attr.config)
                               : absl::StrFormat("type%d/config=%#x/", attr.type, attr.config),
                           evsel);
}

}  // namespace

bool PerfHeader::AddEvent(StringView attr, StringView ids) {
  if (events_.size() == kMaxEvsels) return false;
  PerfEvent& event = events_.emplace_back();
  attr.copy(reinterpret_cast<char*>(&event.attr), sizeof(event.attr));
  for (ByteReader reader(ids); reader.remaining() >= sizeof(uint64_t);)
    indexes_by_id_[reader.Read<uint64_t>()] = events_.size() - 1;
  return true;
}

void PerfHeader::AddFeature(uint64_t number, StringView content) {
  ByteReader reader(content);
  switch (number) {
    case kBuildIds:
      while (reader.remaining() >= sizeof(perf_event_header)) {
        const size_t size = ByteReader(content, reader.position()).Read<perf_event_header>().size;
        AddBuildId(reader.Bytes(std::max(size, sizeof(perf_event_header))));
      }
      return;
    case kHostName:
      host_.name = ReadText(reader);
      return;
    case kKernelRelease:
      host_.kernel = ReadText(reader);
      return;
    case kArchitecture:
      host_.architecture = ReadText(reader);
      return;
    case kCpuCount:
      if (const auto counts = reader.Read<std::array<uint32_t, 2>>();
          counts[0] == counts[1] && counts[0] != 0)
        host_.cpus = counts[0] == 1 ? "0" : absl::StrCat("0-", counts[0] - 1);
      return;
    case kCpuModel:
      host_.cpu_model = ReadText(reader);
      return;
    case kCommandLine:
      command_.clear();
      return ForEachEntry(reader, [&] { command_.push_back(ReadText(reader)); });
    case kEventDescriptions:
      return ReadEventDescriptions(reader);
    case kPmuTypes:
      return ForEachEntry(reader, [&] {
        const auto type = reader.Read<uint32_t>();
        PmuNamed(pmu_names_[type] = ReadText(reader));
      });
    case kGroups:
      return ReadGroups(reader);
    case kStat:
      has_only_counts_ = true;
      break;
    case kFolderFormat:
      is_part_of_folder_ = true;
      return;
    case kCpuPmuCapabilities:
      PmuNamed("cpu").capabilities = ReadCapabilities(reader);
      return;
    case kClockData: {
      const auto [version_and_clock, wall_ns, clock_ns] = reader.Read<std::array<uint64_t, 3>>();
      wall_offset_ns_ = wall_ns - clock_ns;
      return;
    }
    case kHybridCpus:
      return ForEachEntry(reader, [&] {
        HostPmu& pmu = PmuNamed(ReadText(reader));
        pmu.cpus = ReadText(reader);
      });
    case kPmuCapabilities:
      return ForEachEntry(reader, [&] {
        Capabilities capabilities = ReadCapabilities(reader);
        PmuNamed(ReadText(reader)).capabilities = std::move(capabilities);
      });
    default:
      return;
  }
}

// Beyond the limit, further PMUs share the last entry.
HostPmu& PerfHeader::PmuNamed(const std::string& name) {
  constexpr size_t kMostPmus = 1024;
  const auto known = std::ranges::find(host_.pmus, name, &HostPmu::name);
  if (known != host_.pmus.end()) return *known;
  return host_.pmus.size() < kMostPmus ? host_.pmus.emplace_back(HostPmu{name, "not recorded"})
                                       : host_.pmus.back();
}

// They come in the order of the events.
void PerfHeader::ReadEventDescriptions(ByteReader& reader) {
  const auto [count, attr_bytes] = reader.Read<std::array<uint32_t, 2>>();
  for (size_t index = 0; index < std::min<size_t>(count, events_.size()); ++index) {
    reader.Bytes(attr_bytes);
    const auto id_count = reader.Read<uint32_t>();
    std::string name = ReadText(reader);
    ByteReader ids(reader.Bytes(uint64_t{id_count} * sizeof(uint64_t)));
    if (!reader.ok()) return;
    events_[IndexOfId(ids.Read<uint64_t>()).value_or(index)].name = std::move(name);
  }
}

void PerfHeader::ReadGroups(ByteReader& reader) {
  ForEachEntry(reader, [&] {
    ReadText(reader);
    const auto [leader, members] = reader.Read<std::array<uint32_t, 2>>();
    for (size_t index = leader; index < std::min(events_.size(), size_t{leader} + members); ++index)
      events_[index].leader = leader;
  });
}

void PerfHeader::AddBuildId(StringView record) {
  constexpr uint16_t kHasSize = 1 << 15;
  constexpr size_t kUsualBytes = 20;
  ByteReader reader(record);
  const auto header = reader.Read<perf_event_header>();
  reader.Read<uint32_t>();  // The pid of a guest machine.
  const StringView field = reader.Bytes(24);
  const std::string path(reader.CString());
  if (!reader.ok()) return;
  StringView id = field.substr(0, kUsualBytes);
  if ((header.misc & kHasSize) != 0) {
    id = id.substr(0, static_cast<uint8_t>(field[kUsualBytes]));
  } else {
    // Older versions pad a shorter id with zeroes.
    while (absl::ConsumeSuffix(&id, StringView("\0\0\0\0", 4))) continue;
  }
  build_ids_[path] = absl::BytesToHexString(id);
}

void PerfHeader::UpdateEvent(StringView record) {
  constexpr uint64_t kName = 2;
  ByteReader reader(record, sizeof(perf_event_header));
  const auto [what, id] = reader.Read<std::array<uint64_t, 2>>();
  const std::optional<uint32_t> index = IndexOfId(id);
  if (what == kName && index) events_[*index].name = Printable(reader.CString().substr(0, 256));
}

std::optional<uint32_t> PerfHeader::IndexOfId(uint64_t id) const {
  const auto index = indexes_by_id_.find(id);
  return index == indexes_by_id_.end() ? std::nullopt : std::optional(index->second);
}

std::string PerfHeader::BuildIdOf(const std::string& path) const {
  const auto id = build_ids_.find(path);
  return id == build_ids_.end() ? "" : id->second;
}

std::string PerfHeader::PmuNameOf(const perf_event_attr& attr) const {
  const bool is_generic = attr.type == PERF_TYPE_HARDWARE || attr.type == PERF_TYPE_HW_CACHE;
  const uint32_t in_config = attr.config >> PERF_PMU_TYPE_SHIFT;
  const uint32_t type = !is_generic      ? attr.type
                        : in_config != 0 ? in_config
                                         : uint32_t{PERF_TYPE_RAW};
  if (pmu_names_.contains(type)) return pmu_names_.at(type);
  return type == PERF_TYPE_SOFTWARE     ? "software"
         : type == PERF_TYPE_TRACEPOINT ? "tracepoint"
                                        : "cpu";
}

std::vector<Event> PerfHeader::DescribeEvents() const {
  std::vector<Event> described;
  std::set<std::string> names;
  std::map<std::string, EvselId> first_on_a_pmu;
  for (const auto& [attr, given_name, leader] : events_) {
    const std::string base = given_name.empty() ? NameByEncoding(attr) : given_name;
    std::string name = base;
    if (!names.insert(name).second) {
      for (size_t copy = std::ranges::count(described, base, &Event::requested) + 1;
           !names.insert(name).second; ++copy)
        name = absl::StrCat(base, "#", copy);
    }
    const bool is_clock =
        attr.type == PERF_TYPE_SOFTWARE && attr.config <= PERF_COUNT_SW_TASK_CLOCK;
    Event& event =
        described.emplace_back(ForeignEvent(described.size(), name, is_clock ? "ns" : ""));
    event.requested = base;
    event.group = leader.value_or(event.id);
    event.pmu = PmuNameOf(attr);
    event.meaning = is_clock ? Meaning::kClock
                             : MeaningOf(attr.type, attr.config, base.substr(0, base.find(':')));
    event.precise_ip = static_cast<int>(attr.precise_ip);
    event.excludes_guests = attr.exclude_guest != 0;
    // `cpu_core/cycles/` and `cpu_atom/cycles/` add up to one column.
    if (StringView rest = name; absl::ConsumePrefix(&rest, event.pmu + "/"))
      event.origin = first_on_a_pmu.try_emplace(std::string(rest), event.id).first->second;
  }
  return described;
}

Subject PerfHeader::Target() const {
  if (command_.empty()) return {.description = "a recording by perf"};
  // perf sets this flag only when it records nothing but a command that it starts.
  const bool is_of_command = std::ranges::any_of(
      events_, [](const PerfEvent& event) { return event.attr.enable_on_exec != 0; });
  const std::string line = "perf " + absl::StrJoin(command_.begin() + 1, command_.end(), " ");
  Subject subject{is_of_command ? Subject::kRuns : Subject::kTargetOfTool,
                  command_.size() > 1 && command_[1] == "record" ? "perf record" : "perf"};
  subject.KeepCommandLine(Printable(line.substr(0, 160)));
  return subject;
}

std::string PerfHeader::DescribeSampling() const {
  SamplingWays ways;
  for (const PerfEvent& event : events_) {
    const perf_event_attr& attr = event.attr;
    if (!event.IsDummy() && attr.sample_period != 0)
      ways.Add(attr.sample_freq, attr.freq != 0 ? 0 : attr.sample_period);
  }
  return ways.Describe();
}

}  // namespace pmuagent
