// The maps' memory and the time of a drain on hosts of many CPUs. It is simulated: the maps are
// real, and are filled from here with samples that are all different: those of a second, or until
// BPF would ask for a drain.
#include <sys/mman.h>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <bpf/bpf.h>

#include "agent/base/files.h"
#include "agent/collect/kernel/sum_tables.h"
#include "agent/collect/window/raw_sums.h"

namespace pmuagent {
namespace {

constexpr uint32_t kFrames = 30;
constexpr uint32_t kEvents = 2;

struct OwnMaps {
  std::map<std::string, int> by_name;
  uint64_t bytes = 0;
};

OwnMaps FindOwnMaps() {
  OwnMaps maps;
  for (const std::string& name : ListDirectory("/proc/self/fd")) {
    int fd = 0;
    bpf_map_info info{};
    uint32_t size = sizeof(info);
    if (ReadLink("/proc/self/fd/" + name) != "anon_inode:bpf-map" || !absl::SimpleAtoi(name, &fd) ||
        bpf_obj_get_info_by_fd(fd, &info, &size) != 0)
      continue;
    maps.by_name[absl::EndsWith(info.name, ".bss") ? "state" : info.name] = fd;
    const std::string text = ReadFile("/proc/self/fdinfo/" + name).value_or("");
    for (StringView line : absl::StrSplit(text, '\n')) {
      if (uint64_t bytes = 0;
          absl::ConsumePrefix(&line, "memlock:") && absl::SimpleAtoi(line, &bytes))
        maps.bytes += bytes;
    }
  }
  return maps;
}

void Fill(const OwnMaps& maps, uint32_t cpus, uint32_t samples) {
  const auto map = [&](const char* name, size_t bytes) {
    return SharedMemory::Map(maps.by_name.at(name), bytes, PROT_READ | PROT_WRITE).value();
  };
  const SharedMemory stacks = map("stack_words_0", size_t{samples} * (kFrames + 1) * 8);
  const std::span<uint64_t> words = stacks.As<uint64_t>();
  for (uint32_t sample = 0; sample < samples; ++sample) {
    const uint64_t first = uint64_t{sample} * (kFrames + 1);
    words[first] = std::bit_cast<uint64_t>(pa_stack_header{kFrames, PA_WHOLE});
    for (uint64_t word = first + 1; word <= first + kFrames; ++word)
      words[word] = pa_file_frame(2, word);
    const pa_sum_key key{static_cast<uint16_t>(sample % cpus),
                         static_cast<uint16_t>(sample / cpus % kEvents),
                         0,
                         {.pid = sample % 1000 + 1},
                         sample + 1};
    const pa_sum sum{1, 1};
    bpf_map_update_elem(maps.by_name.at("stacks_0"), &key.stack_id, &first, BPF_ANY);
    bpf_map_update_elem(maps.by_name.at("sums_0"), &key, &sum, BPF_ANY);
  }
  const SharedMemory state = map("state", sizeof(pa_state));
  pa_buffer_use& use = state.As<pa_state>().front().use[0];
  use.sums = samples;
  use.stack_words = uint64_t{samples} * (kFrames + 1);
}

void Measure(uint32_t cpus, uint32_t frequency) {
  const uint32_t samples = cpus * kEvents * frequency;
  const std::unique_ptr<BpfObject> bpf = BpfObject::Load({}, {.settings = {.evsel_count = kEvents},
                                                              .samples_per_second = samples,
                                                              .cpu_count = cpus})
                                             .value();
  const OwnMaps maps = FindOwnMaps();
  Fill(maps, cpus, std::min(samples, bpf->settings().sum_capacity / 2));
  RawSums raw;
  const uint64_t start_ns = MonotonicNs();
  const DrainedSums drained = DrainSumTables(*bpf).value();
  for (const DrainedSums::Entry& entry : drained.entries) {
    const std::span<const uint64_t> frames = drained.FramesOf(entry);
    const auto [task, stack] =
        raw.PlaceOf(entry.key.task, {{frames.begin(), frames.end()}, PA_WHOLE});
    raw.Add({task, stack, entry.key.cpu, entry.key.evsel, {entry.sum.value, entry.sum.samples}},
            {});
  }
  absl::PrintF("| %d | %d | %.0f | %d | %.1f |\n", cpus, frequency,
               static_cast<double>(maps.bytes) / 1e6, raw.sums.all().size(),
               static_cast<double>(MonotonicNs() - start_ns) / 1e6);
}

}  // namespace
}  // namespace pmuagent

int main() {  // NOLINT(bugprone-exception-escape): a failure should end it.
  absl::PrintF(
      "\nOne drain of two events, simulated\n\n| CPUs | Hz | MB of maps | Sums | ms |\n| "
      "--- | --- | --- | --- | --- |\n");
  for (const auto& [cpus, frequency] : {std::pair{26, 19}, {256, 19}, {256, 99}})
    pmuagent::Measure(cpus, frequency);
}
