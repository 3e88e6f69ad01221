#include "agent/collect/profile_builder.h"

#include <algorithm>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/profile/names.h"
#include "agent/profile/precise_leaf.h"
#include "agent/unwind/cfi_table.h"

namespace pmuagent {
namespace {

class LocationNamer {
 public:
  LocationNamer(const NameSources& sources, Profile& profile)
      : sources_(sources), profile_(profile) {}

  // `frames` are sorted, so those of one file stand together. Each becomes the next location.
  void NameAll(std::span<const uint64_t> frames) {
    while (!frames.empty()) {
      const uint64_t source = pa_frame_source(frames.front());
      const auto end = std::find_if(frames.begin(), frames.end(), [&](uint64_t frame) {
        return pa_frame_source(frame) != source;
      });
      const std::span<const uint64_t> run(frames.begin(), end);
      if (source == PA_FRAME_KERNEL) {
        NameKernelFrames(run);
      } else if (source == PA_FRAME_ANONYMOUS) {
        for (const uint64_t frame : run) {
          const JitNames::Frame named = sources_.jit.NameOf(frame);
          Add({"[anon]"}, named.address, {{named.function}});
        }
      } else if (source == PA_FRAME_PYTHON) {
        for (const uint64_t frame : run)
          Add({kInterpretedModule}, frame & PA_PYTHON_INSTRUCTION_MASK,
              sources_.python.NameOf(frame));
      } else {
        NameFileFrames(*sources_.binaries.Find(source), run);
      }
      frames = frames.subspan(run.size());
    }
  }

 private:
  Location& Add(const Module& module, uint64_t address, const CodeName& name) {
    const uint32_t index = modules_.Intern({module.path, module.build_id});
    if (index == profile_.modules.size())
      profile_.modules.push_back({Printable(module.path), module.build_id});
    Location& location =
        profile_.locations.emplace_back(Location{.module = index, .address = address});
    for (const NamedCall& call : name)
      location.calls.push_back({Printable(call.function), Printable(call.file), call.line});
    if (location.calls.empty()) location.calls.emplace_back();
    return location;
  }

  void NameFileFrames(const Binary& binary, std::span<const uint64_t> frames) {
    std::vector<uint64_t> offsets;
    for (const uint64_t frame : frames) offsets.push_back(frame & PA_FRAME_OFFSET_MASK);
    const std::vector<CodeName> names = NameOffsets(binary, offsets, sources_.options);
    const Module module{binary.path(), binary.elf() != nullptr ? binary.elf()->build_id() : ""};
    const bool any_unnamed =
        std::find_if(names.begin(), names.end(), std::mem_fn(&CodeName::empty)) != names.end();
    const ElfFile* elf = binary.elf();
    const std::optional<CfiTable> cfi = any_unnamed && elf != nullptr && elf->is_64_bit()
                                            ? CfiTable::OfEhFrame(*elf)
                                            : std::nullopt;
    for (size_t index = 0; index < offsets.size(); ++index) {
      Location& location = Add(module, offsets[index], names[index]);
      if (!cfi || !names[index].empty()) continue;
      const uint64_t address = elf->AddressOfOffset(offsets[index]).value_or(0);
      location.offset_in_function = address - cfi->FunctionAt(address).value_or(address);
    }
  }

  void NameKernelFrames(std::span<const uint64_t> frames) {
    const KernelNames& symbols = sources_.kernel;
    if (symbols.hidden()) {
      profile_.warnings.emplace_back(
          "kernel frames have no names, because /proc/kallsyms hides its addresses; grant "
          "CAP_SYSLOG and set kernel.kptr_restrict to at most 1");
    }
    for (const uint64_t address : frames) {
      const KernelName name = symbols.Find(address);
      // What the kernel hides, a profile must not give away.
      Add({name.module}, symbols.hidden() ? 0 : address, {{name.function}}).in_kernel = true;
    }
  }

  const NameSources& sources_;
  Profile& profile_;
  Interner<std::pair<std::string, std::string>> modules_;
};

// A kernel caller's address is that of the return, which may already be the next function's.
uint64_t FrameToName(std::span<const uint64_t> frames, size_t depth) {
  return frames[depth] - (depth > 0 && (frames[depth] & PA_FRAME_KERNEL) != 0 ? 1 : 0);
}

void AddStacks(const RawProfile& raw, const NameSources& sources, Profile& profile) {
  // Frames are numbered as they come, and again once they are sorted.
  absl::flat_hash_map<uint64_t, uint32_t> numbers;
  const auto number_of = [&](uint64_t frame) {
    return numbers.try_emplace(frame, numbers.size()).first->second;
  };
  std::vector<std::pair<uint32_t, uint32_t>> precise_leaves;  // A stack and a frame's number.
  for (uint32_t index = 0; index < raw.stacks.size(); ++index) {
    std::span<const uint64_t> frames = raw.stacks[index].first;
    if (frames.size() >= 2 && frames[frames.size() - 2] == PA_FRAME_PRECISE_FOLLOWS) {
      precise_leaves.emplace_back(index, number_of(frames.back()));
      frames = frames.first(frames.size() - 2);
    }
    Stack& stack = profile.stacks.emplace_back(
        Stack{std::vector<uint32_t>(frames.size()), raw.stacks[index].second});
    for (size_t depth = 0; depth < frames.size(); ++depth)
      stack.locations[frames.size() - 1 - depth] = number_of(FrameToName(frames, depth));
  }
  std::vector<std::pair<uint64_t, uint32_t>> sorted(numbers.begin(), numbers.end());
  std::sort(sorted.begin(), sorted.end());
  std::vector<uint64_t> distinct;
  std::vector<uint32_t> ranks(sorted.size());
  for (const auto& [frame, number] : sorted) {
    ranks[number] = distinct.size();
    distinct.push_back(frame);
  }
  for (Stack& stack : profile.stacks) {
    for (uint32_t& location : stack.locations) location = ranks[location];
  }
  LocationNamer(sources, profile).NameAll(distinct);
  for (const auto& [stack, number] : precise_leaves)
    PlacePreciseLeaf(profile, ranks[number], profile.stacks[stack]);
}

}  // namespace

void SettleSamples(const RawProfile& raw, const ScaleFactors& factors, bool is_window,
                   std::vector<Event>& events) {
  std::map<EvselId, Weight> received;
  for (const auto& [key, weight] : raw.sums) received[std::get<3>(key)] += weight;
  for (Event& event : events) {
    const uint64_t open_waits = raw.open_waits[event.id].value;
    event.books += {.total = open_waits, .attributed = open_waits};
    event.scaled_total += open_waits;
    event.samples = received[event.id].samples;
    for (const auto& [key, weight] : raw.without_room) {
      if (key.second != event.id) continue;
      event.books += {.attributed = -weight.value, .lost = weight.value};
      event.scaled_lost += ScaleUp(weight.value, FactorOf(factors, key.first, event.id));
    }
    if (!is_window) continue;
    // The books are read a moment after the drain. A sample from between is the next window's.
    const uint64_t on_its_way = event.books.attributed - received[event.id].value;
    event.books += {.attributed = -on_its_way, .unsampled = static_cast<int64_t>(on_its_way)};
  }
}

void BuildProfile(const RawProfile& raw, const ScaleFactors& factors, const NameSources& sources,
                  Profile& profile) {
  AddStacks(raw, sources, profile);
  for (uint32_t index = 0; index < raw.tasks.size(); ++index) {
    const auto& [pid, tid, comm, cgroup] = raw.tasks[index];
    profile.tasks.push_back(
        {pid, tid, Printable(comm),
         sources.cgroups != nullptr ? Printable(sources.cgroups->PathOf(cgroup)) : ""});
  }
  for (const auto& [key, weight] : raw.sums) {
    const auto& [task, stack, cpu, evsel] = key;
    profile.samples.push_back(
        {task,
         stack,
         cpu,
         evsel,
         {ScaleUp(weight.value, FactorOf(factors, cpu, evsel)), weight.samples}});
  }
}

void AddExactCounts(const RawProfile& raw, const ScaleFactors& factors,
                    const std::map<EvselId, uint64_t>& lost, Cgroups& cgroups, Profile& profile) {
  absl::flat_hash_map<std::pair<Task, EvselId>, uint64_t> sums;
  for (const auto& [id, process] : raw.exact) {
    const std::string comm =
        id == RawProfile::kOtherProcesses ? "[other]" : Printable(process.comm);
    for (const auto& [key, value] : process.counts) {
      const auto& [cgroup, cpu, evsel] = key;
      sums[{{id.first, 0, comm, Printable(cgroups.PathOf(cgroup))}, evsel}] +=
          ScaleUp(value, FactorOf(factors, cpu, evsel));
    }
  }
  for (const auto& [evsel, value] : lost) {
    if (value != 0) sums[{{0, 0, kLost, kLost}, evsel}] = value;
  }
  profile.exact.emplace();
  for (const auto& [key, value] : sums) profile.exact->push_back({key.first, key.second, value});
}

void TrimHookFrames(const std::set<EvselId>& events, Profile& profile) {
  constexpr size_t kMostFrames = 8;
  const auto is_machinery = [&](uint32_t index) {
    const Location& location = profile.locations[index];
    const std::string& name = location.calls.front().function;
    return location.in_kernel &&
           (name.starts_with("bpf_trace_run") || name.starts_with("__bpf_trace_") ||
            name.starts_with("__traceiter_") || name.starts_with("perf_trace_"));
  };
  absl::flat_hash_map<uint32_t, uint32_t> trimmed;
  for (Sample& sample : profile.samples) {
    if (!events.contains(sample.evsel)) continue;
    const auto [entry, added] = trimmed.try_emplace(sample.stack, profile.stacks.size());
    if (added) {
      Stack stack = profile.stacks[sample.stack];
      std::vector<uint32_t>& locations = stack.locations;
      const auto leaves =
          locations.end() - static_cast<ptrdiff_t>(std::min(locations.size(), kMostFrames));
      locations.erase(std::find_if(leaves, locations.end(), is_machinery), locations.end());
      profile.stacks.push_back(std::move(stack));
    }
    sample.stack = entry->second;
  }
}

}  // namespace pmuagent
