#include "agent/plan/events/typical_pmus.h"

#include <linux/perf_event.h>

#include <absl/strings/str_format.h>

namespace pmuagent {
namespace {

void AddFormats(std::initializer_list<std::pair<const char*, const char*>> formats, Pmu& pmu) {
  for (const auto& [name, text] : formats)
    pmu.formats[name] = TermFormat::Parse(text).value_or(TermFormat{});
}

void AddIntelTopdownEvents(Core core, Pmu& pmu) {
  constexpr std::array kMetrics = {"retiring",  "bad-spec",      "fe-bound",  "be-bound",
                                   "heavy-ops", "br-mispredict", "fetch-lat", "mem-bound"};
  if (core != Core::kIceLake && core != Core::kGoldenCove) return;
  pmu.aliases.push_back({"slots", "event=0,umask=4"});
  for (size_t index = 0; index < (core == Core::kIceLake ? 4 : kMetrics.size()); ++index)
    pmu.aliases.push_back({absl::StrCat("topdown-", kMetrics[index]),
                           absl::StrFormat("event=0,umask=%#x", 0x80 + index)});
}

void AddIntelMemoryEvents(const CpuId& id, Pmu& pmu) {
  const Core core = id.CoreOn(pmu.name);
  const bool is_atom = core == Core::kGracemont || core == Core::kCrestmont;
  pmu.aliases.push_back(
      {"mem-loads", is_atom ? "event=0xd0,umask=5,ldlat=3" : "event=0xcd,umask=1,ldlat=3"});
  pmu.aliases.push_back({"mem-stores", is_atom                     ? "event=0xd0,umask=6"
                                       : core == Core::kGoldenCove ? "event=0xcd,umask=2"
                                                                   : "event=0xd0,umask=0x82"});
}

}  // namespace

std::vector<Pmu> TypicalCorePmus(const CpuId& id, const CpuMap& cpus) {
  // The kernel numbers most PMUs as they register, so any number above its fixed ones will do.
  constexpr uint32_t kSomeDynamicType = 10;
  Pmu pmu{.name = "cpu", .type = PERF_TYPE_RAW, .kind = PmuKind::kCore, .cpus = cpus};
  if (id.vendor == Vendor::kArm) {
    pmu.name = "armv8_pmuv3_0";
    pmu.type = kSomeDynamicType;
    AddFormats({{"event", "config:0-15"}}, pmu);
    return {pmu};
  }
  AddFormats({{"event", id.vendor == Vendor::kAmd ? "config:0-7,32-35" : "config:0-7"},
              {"umask", "config:8-15"},
              {"edge", "config:18"},
              {"inv", "config:23"},
              {"cmask", "config:24-31"}},
             pmu);
  if (id.vendor == Vendor::kAmd) return {pmu};
  AddFormats({{"any", "config:21"},
              {"offcore_rsp", "config1:0-63"},
              {"ldlat", "config1:0-15"},
              {"frontend", "config1:0-23"}},
             pmu);
  Pmu atom = pmu;
  AddIntelTopdownEvents(id.CoreOn(pmu.name), pmu);
  AddIntelMemoryEvents(id, pmu);
  if (!id.is_hybrid()) return {pmu};
  pmu.name = "cpu_core";
  atom.name = "cpu_atom";
  atom.type = kSomeDynamicType;
  AddIntelMemoryEvents(id, atom);
  return {pmu, atom};
}

}  // namespace pmuagent
