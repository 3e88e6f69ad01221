#include "agent/collect/symbolize/profile_builder.h"

#include <algorithm>
#include <span>

#include "agent/base/text.h"
#include "agent/collect/symbolize/data_names.h"
#include "agent/collect/symbolize/inlined_calls.h"
#include "agent/collect/symbolize/own_frames.h"
#include "agent/collect/symbolize/printable_calls.h"
#include "agent/collect/symbolize/sample_contexts.h"
#include "agent/profile/model/names.h"
#include "agent/profile/model/precise_leaf.h"
#include "agent/profile/model/private_text.h"

namespace pmuagent {
namespace {

class LocationNamer {
 public:
  LocationNamer(const RawWindow& window, Namer& namer, Profile& profile)
      : window_(window), namer_(namer), profile_(profile) {}

  // `frames` are sorted, so those of one file stand together. Each becomes the next location.
  void NameAll(std::span<const uint64_t> frames) {
    while (!frames.empty()) {
      const uint32_t kind = pa_frame_kind_of(frames.front());
      const uint32_t file = pa_frame_file(frames.front());
      const auto end = std::find_if(frames.begin(), frames.end(), [&](uint64_t frame) {
        return pa_frame_kind_of(frame) != kind ||
               (kind == PA_KIND_FILE && pa_frame_file(frame) != file);
      });
      const std::span<const uint64_t> run(frames.begin(), end);
      if (kind == PA_KIND_KERNEL) {
        NameKernelFrames(run);
      } else if (kind == PA_KIND_FILE) {
        NameFileFrames(file, run);
      } else {
        NameRuntimeFrames(run);
      }
      frames = frames.subspan(run.size());
    }
    if (!stalled_path_.empty()) {
      profile_.warnings.push_back(
          Printable(absl::StrCat("some frames have no names, because files such as ", stalled_path_,
                                 " did not answer; check their file system")));
    }
  }

 private:
  Location& Add(const Module& module, uint64_t address, const CodeName& name) {
    const uint32_t index = modules_.Intern({module.path, module.build_id, module.inode});
    if (index == profile_.modules.size())
      profile_.modules.emplace_back(module).path = Printable(module.path);
    return profile_.locations.emplace_back(
        Location{.module = index, .address = address, .calls = PrintableCalls(name)});
  }

  void NameFileFrames(uint32_t id, std::span<const uint64_t> frames) {
    const TargetFile unknown{.path = "unknown"};
    const TargetFile& file = window_.files.contains(id) ? *window_.files.at(id) : unknown;
    std::vector<uint64_t> offsets;
    for (const uint64_t frame : frames) offsets.push_back(frame & PA_FRAME_OFFSET_MASK);
    absl::StatusOr<std::vector<NamedOffset>> named = namer_.Name(file, offsets);
    if (!named.ok()) {
      stalled_path_ = file.path;
      named = std::vector<NamedOffset>(offsets.size());
    }
    Module module{file.path, file.version.build_id};
    if (module.build_id.empty()) module.inode = file.version.status.st_ino;
    for (size_t index = 0; index < offsets.size(); ++index) {
      const auto& [name, offset_in_function] = (*named)[index];
      Add(module, offsets[index], name).offset_in_function = offset_in_function;
    }
  }

  void NameRuntimeFrames(std::span<const uint64_t> frames) {
    for (const uint64_t frame : frames) {
      const RuntimeFrame& named = window_.runtime_frames.at(frame);
      Add({named.module, "", named.runtime, named.is_interpreted}, named.address, named.name);
    }
  }

  void NameKernelFrames(std::span<const uint64_t> frames) {
    const KernelNames& symbols = window_.kernel;
    if (symbols.hidden()) {
      profile_.warnings.emplace_back(
          "kernel frames have no names, because /proc/kallsyms hides its addresses; grant "
          "CAP_SYSLOG and set kernel.kptr_restrict to at most 1");
    }
    for (const uint64_t address : frames) {
      const KernelName name = symbols.Find(address);
      // What the kernel hides, a profile must not give away.
      Add({.path = name.module, .is_kernel_image = name.is_in_image},
          symbols.hidden() ? 0 : address, {{name.function}})
          .in_kernel = true;
    }
  }

  const RawWindow& window_;
  Namer& namer_;
  Profile& profile_;
  Interner<std::tuple<std::string, std::string, uint64_t>> modules_;
  std::string stalled_path_;
};

void AddStacks(RawWindow& window, Namer& namer, Profile& profile) {
  const Interner<uint64_t>& frames = window.sums.frames;
  std::vector<uint64_t> distinct = frames.all();
  std::erase(distinct, PA_FRAME_PRECISE_FOLLOWS);
  std::ranges::sort(distinct);
  std::vector<uint32_t> ranks(frames.size());
  for (uint32_t rank = 0; rank < distinct.size(); ++rank) ranks[frames.Find(distinct[rank])] = rank;
  std::vector<std::pair<uint32_t, uint32_t>> precise_leaves;  // A stack and a frame's number.
  profile.stacks = std::move(window.sums.stacks).TakeAll();
  for (uint32_t index = 0; index < profile.stacks.size(); ++index) {
    std::vector<uint32_t> locations = profile.stacks[index].locations.Unpack();
    if (locations.size() >= 2 && frames[locations[1]] == PA_FRAME_PRECISE_FOLLOWS) {
      precise_leaves.emplace_back(index, locations[0]);
      locations.erase(locations.begin(), locations.begin() + 2);
    }
    for (uint32_t& location : locations) location = ranks[location];
    profile.stacks[index].locations = locations;
  }
  LocationNamer(window, namer, profile).NameAll(distinct);
  for (const auto& [stack, number] : precise_leaves)
    PlacePreciseLeaf(profile, ranks[number], profile.stacks[stack]);
  DropCallsInlinedIntoLoops(profile);
  MakeFramesOfInlinedCalls(
      [&](uint32_t location) {
        return location < distinct.size() && window.runtime_frames.contains(distinct[location]);
      },
      profile);
}

std::string CgroupPath(const RawWindow& window, uint64_t id) {
  const auto path = window.cgroup_paths.find(id);
  return path == window.cgroup_paths.end() ? "" : Printable(path->second);
}

std::vector<ExactCount> ExactCountsOf(const RawWindow& window,
                                      const std::map<EvselId, uint64_t>& lost) {
  absl::flat_hash_map<std::pair<Task, EvselId>, uint64_t> sums;
  for (const auto& [id, process] : window.sums.exact) {
    const std::string comm = id == RawSums::kOtherProcesses ? "[other]" : Printable(process.comm);
    for (const auto& [key, value] : process.counts) {
      const auto& [cgroup, cpu, evsel] = key;
      sums[{{id.first, 0, comm, CgroupPath(window, cgroup)}, evsel}] +=
          window.scaling.Apply(value, cpu, evsel);
    }
  }
  for (const auto& [evsel, value] : lost) {
    if (value != 0) sums[{{0, 0, kLost, kLost}, evsel}] = value;
  }
  std::vector<ExactCount> counts;
  counts.reserve(sums.size());
  for (const auto& [key, value] : sums) counts.push_back({key.first, key.second, value});
  return counts;
}

}  // namespace

Profile BuildProfile(RawWindow window, Namer& namer) {
  Profile profile = window.run;
  AddStacks(window, namer, profile);
  TellNamesakesApart(profile.locations, true);
  AddDataContexts(window, namer, profile);
  namer.EndWindow();
  for (uint32_t index = 0; index < window.sums.tasks.size(); ++index) {
    const auto& [pid, tid, comm, cgroup] = window.sums.tasks[index];
    profile.tasks.push_back({pid, tid, Printable(comm), CgroupPath(window, cgroup)});
  }
  profile.samples = std::move(window.sums.sums).TakeAll();
  for (Sample& sample : profile.samples)
    sample.weight.value = window.scaling.Apply(sample.weight.value, sample.cpu, sample.evsel);
  AddTimesAndWakers(window, profile);
  SeparateProfiler(window, profile);
  HideKernelLayout(profile);
  for (Event& event : profile.events) {
    if (event.pmu == kAllocatorPmu)
      event.description = "bytes of malloc's heap, and not of a runtime's own or of mmap";
  }
  if (window.exact_lost) profile.exact = ExactCountsOf(window, *window.exact_lost);
  return profile;
}

}  // namespace pmuagent
