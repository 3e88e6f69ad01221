// The scripted PMU of tests/guest/pmu: overflows are NMIs, and the workloads know their own counts.
#pragma once

#include <array>
#include <filesystem>
#include <fstream>

#include "tests/live/harness.h"

namespace pmuagent::live {

inline constexpr char kParameters[] = "/sys/module/scripted_pmu/parameters/";
inline constexpr char kLimitFile[] = "/proc/sys/kernel/perf_event_max_sample_rate";

inline void WriteSetting(const std::string& path, int value) {
  std::ofstream file(path);
  ASSERT_TRUE(file << value << std::flush) << path;
}

inline void Set(const std::string& parameter, int value) {
  WriteSetting(kParameters + parameter, value);
}

// The kernel's limit is as after a boot, so it falls during the next run.
inline void ResetLimit() {
  Set("forget_handler_times", 1);
  WriteSetting(kLimitFile, 100'000);
}

inline void SetSecondCpuOnline(bool online) {
  const char* path = "/sys/devices/system/cpu/cpu1/online";
  if (std::filesystem::exists(path)) WriteSetting(path, online);
}

// Cycles and instructions then follow the emulated CPU, for any program.
inline void RunFreely() {
  SetSecondCpuOnline(false);
  Set("free_running", 1);
}

// Each test starts with all CPUs, the NMI watchdog, and the kernel's defaults.
class ScriptedPmu : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(kParameters))
      GTEST_SKIP() << "needs the scripted PMU's guest: scripts/test guests";
    for (const char* parameter :
         {"ibs", "wants_exclude_guest", "silent_sources", "reserved_counters", "working_counters",
          "miscount_percent", "free_running", "hot_code", "busy_ring", "busy_map_percent",
          "hide_switches", "hide_switches_in", "watchdog"})
      Set(parameter, 0);
    // A CPU that came online with the watchdog on would get the kernel's event as well as ours.
    SetSecondCpuOnline(true);
    Set("watchdog", 1);
    ResetLimit();
  }
};

inline double TruthOf(const std::string& name, const Result& result) {
  const std::string label = "truth " + name + " ";
  const size_t place = result.err.find(label);
  if (place == std::string::npos) throw std::runtime_error("no " + label + "in " + result.err);
  return std::stod(result.err.substr(place + label.size()));
}

// Expects the fractions that scripted.c gives its three functions, in rows by symbol. Returns the
// largest error.
inline double ExpectTruePipelines(const Recording& run, double tolerance) {
  const std::array names = {"frontend_bound", "bad_speculation", "backend_bound", "retiring",
                            "smt_contention"};
  const std::map<std::string, std::array<double, 5>> truth = {
      {"starved", {0.55, 0.1, 0.1, 0.2, 0.05}},
      {"guessing", {0.1, 0.5, 0.1, 0.2, 0.1}},
      {"waiting", {0.05, 0.05, 0.8, 0.1, 0}}};
  size_t checked = 0;
  double worst = 0;
  for (const json& row : run["rows"]) {
    const std::string function = row["keys"]["symbol"];
    for (size_t index = 0; index < names.size() && truth.contains(function); ++index, ++checked) {
      const double shown = row["metrics"][names[index]];
      EXPECT_NEAR(shown, truth.at(function)[index], tolerance) << function << " " << names[index];
      worst = std::max(worst, std::abs(shown - truth.at(function)[index]));
    }
  }
  EXPECT_EQ(checked, 15);
  return worst;
}

}  // namespace pmuagent::live
