#include "agent/plan/events/libpfm_events.h"

#include <algorithm>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <perfmon/pfmlib_perf_event.h>

#include "agent/base/lazy_library.h"
#include "agent/base/log.h"

namespace pmuagent {
namespace {

// Loaded on request, because its tables would add 2 MB to every recording.
void* LibpfmLibrary() {
  static void* const library = LoadLibrary("libpfm.so.4");
  return library;
}

#define LIBPFM(function) FUNCTION_IN(LibpfmLibrary(), function)

bool StartLibpfm() {
  static const bool started = [] {
    if (LibpfmLibrary() == nullptr) {
      LogWarning("some of the CPU's event names are unknown without libpfm.so.4; install it");
      return false;
    }
    // Lets a described machine use its own table. The variable must not reach COMMAND.
    setenv("LIBPFM_ENCODE_INACTIVE", "1", 1);
    const bool ok = LIBPFM(pfm_initialize)() == PFM_SUCCESS;
    unsetenv("LIBPFM_ENCODE_INACTIVE");
    return ok;
  }();
  return started;
}

// libpfm4 asks the CPU that it runs on, so a machine given by --sysfs is known by its caps alone.
StringView TableOfDescribedPmu(const Pmu& pmu) {
  const std::string model = pmu.capabilities.Find("pmu_name").value_or("");
  if (model == "alderlake_hybrid") return pmu.name == "cpu_atom" ? "adl_grt" : "adl_glc";
  for (const auto& [name, table] : {std::pair{"sandybridge", "snb"},
                                    {"ivybridge", "ivb"},
                                    {"haswell", "hsw"},
                                    {"broadwell", "bdw"},
                                    {"skylake", "skl"},
                                    {"icelake", "icl"},
                                    {"sapphire_rapids", "spr"}}) {
    if (model == name) return table;
  }
  return "";
}

struct Table {
  pfm_pmu_info_t info;
  const Pmu* described;  // Null on the host.
};

std::vector<Table> TablesOf(const Machine& machine) {
  std::vector<Table> tables;
  if (!StartLibpfm()) return tables;
  for (int id = PFM_PMU_NONE; id < PFM_PMU_MAX; ++id) {
    pfm_pmu_info_t info{};
    info.size = sizeof(info);
    if (LIBPFM(pfm_get_pmu_info)(static_cast<pfm_pmu_t>(id), &info) != PFM_SUCCESS ||
        info.type == PFM_PMU_TYPE_OS_GENERIC) {
      continue;
    }
    if (machine.has_our_cpu()) {
      if (info.is_present != 0) tables.push_back({info, nullptr});
      continue;
    }
    for (const Pmu* core : machine.CorePmus()) {
      if (TableOfDescribedPmu(*core) == info.name) tables.push_back({info, core});
    }
  }
  return tables;
}

const Pmu* PmuOf(const Machine& machine, const Table& table, uint32_t type) {
  if (table.described != nullptr) return table.described;
  for (const Pmu& pmu : machine.pmus()) {
    if (pmu.type == type) return &pmu;
  }
  return type == PERF_TYPE_RAW ? machine.CorePmus().front() : nullptr;
}

void AddNames(const pfm_event_info_t& event, std::vector<std::string>& names) {
  const size_t before = names.size();
  for (int index = 0; index < event.nattrs; ++index) {
    pfm_event_attr_info_t attribute{};
    attribute.size = sizeof(attribute);
    if (LIBPFM(pfm_get_event_attr_info)(event.idx, index, PFM_OS_NONE, &attribute) == PFM_SUCCESS &&
        attribute.type == PFM_ATTR_UMASK) {
      names.push_back(absl::AsciiStrToLower(absl::StrCat(event.name, ".", attribute.name)));
    }
  }
  if (names.size() == before) names.push_back(absl::AsciiStrToLower(event.name));
}

}  // namespace

std::vector<LibpfmEncoding> EncodeWithLibpfm(const Machine& machine, const std::string& name) {
  // Intel names these after its fixed counters, and libpfm4 only by what they equal.
  for (const auto& [fixed, equal] : {std::pair{"inst_retired.any", "inst_retired.any_p"},
                                     {"cpu_clk_unhalted.thread", "unhalted_core_cycles"},
                                     {"cpu_clk_unhalted.ref_tsc", "unhalted_reference_cycles"}}) {
    if (absl::EqualsIgnoreCase(name, fixed)) return EncodeWithLibpfm(machine, equal);
  }
  std::vector<LibpfmEncoding> encodings;
  for (const Table& table : TablesOf(machine)) {
    const std::string prefix = absl::StrCat(table.info.name, "::");
    const bool names_table = absl::StrContains(name, "::");
    if (names_table && !absl::StartsWithIgnoreCase(name, prefix)) continue;
    perf_event_attr attr{};
    pfm_perf_encode_arg_t request{};
    request.attr = &attr;
    request.size = sizeof(request);
    if (LIBPFM(pfm_get_os_event_encoding)((names_table ? name : prefix + name).c_str(),
                                          PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
                                          &request) != PFM_SUCCESS) {
      continue;
    }
    const Pmu* pmu = PmuOf(machine, table, attr.type);
    // Intel's architectural table repeats some names of the model's own.
    if (pmu == nullptr || std::any_of(encodings.begin(), encodings.end(),
                                      [&](const auto& earlier) { return earlier.pmu == pmu; })) {
      continue;
    }
    encodings.push_back({pmu, attr.config, attr.config1});
  }
  return encodings;
}

std::vector<std::string> ListLibpfmEvents(const Machine& machine) {
  std::vector<std::string> names;
  for (const Table& table : TablesOf(machine)) {
    for (int index = table.info.first_event; index >= 0;
         index = LIBPFM(pfm_get_event_next)(index)) {
      pfm_event_info_t event{};
      event.size = sizeof(event);
      if (LIBPFM(pfm_get_event_info)(index, PFM_OS_NONE, &event) == PFM_SUCCESS)
        AddNames(event, names);
    }
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace pmuagent
