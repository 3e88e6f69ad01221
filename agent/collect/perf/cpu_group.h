// Opens, reads and closes the perf events of one group on one CPU. It runs on the collecting
// thread.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"
#include "agent/collect/perf/options.h"
#include "agent/collect/perf/overflow_handler.h"
#include "agent/collect/perf/period_controller.h"
#include "agent/plan/events/evsel.h"
#include "agent/profile/model/profile.h"

namespace pmuagent {

// One group on one CPU. It can be opened and closed several times, and keeps its books throughout.
class CpuGroup {
 public:
  struct MemberTotals {
    Books books;
    uint64_t exact_lost = 0;
  };

  struct Totals {
    std::vector<MemberTotals> members;
    uint64_t missed_ns = 0;
    uint64_t wall_ns = 0;
    uint64_t enabled_ns = 0;
    uint64_t running_ns = 0;
  };

  struct Window {
    std::vector<MemberTotals> members;
    uint64_t running_ns = 0;
    uint64_t expected_ns = 0;
  };

  // `sampling` may change, and is then followed by Resample.
  CpuGroup(const Group& group, int cpu, const Sampling& sampling, OverflowHandler& handler)
      : group_(group),
        cpu_(cpu),
        sampling_(sampling),
        handler_(handler),
        of_closed_events_{std::vector<MemberTotals>(group.members.size())},
        reported_(of_closed_events_) {}

  // Opens it disabled. It stays closed, with no error, if the CPU is not there.
  absl::Status Open(const OverflowLimit& limit);
  void Close();
  bool is_open() const { return !events_.empty(); }
  const std::vector<Fd>& events() const { return events_; }
  // The event whose overflows are a member's: its own, its timer or its twin.
  const Fd& SamplerOf(size_t member) const;

  // Its counts are meant to stand for the time from Begin to End, and for `missed_ns` before that.
  void Begin(uint64_t missed_ns);
  void End(uint64_t now_ns);
  void SetEnabled(bool enabled);
  // Its own clocks miss the time in which it waits for its turn.
  void NoteGap() { has_gaps_ = true; }

  // These set the periods of the members that sample at a frequency, by what each has counted since
  // the last call.
  void PaceSoftware(uint64_t elapsed_ns);
  void PaceHardware(uint64_t elapsed_ns, LimitWatch& watch);
  // Lengthens the periods that a flood or a lower limit has left too short, and restarts the
  // counters that were throttled. One whose fixed period is too short is restarted only with
  // `restarts_all`, so that the kernel's limit keeps its force.
  void KeepCounting(const OverflowLimit& limit, bool restarts_all);
  void Resample();

  // What has been added since the last call.
  Window TakeWindow();

 private:
  struct Pacing {
    uint64_t count = 0;
    uint64_t period = 1;  // Unless `hardware` has it.
    uint64_t rate = 0;    // A second, at its recent peak.
    std::optional<PeriodController> hardware;
  };

  Totals ReadTotals() const;
  void SetArmed(bool armed);
  bool IsPaced(size_t member) const;
  void ChangePeriod(size_t member, uint64_t period);
  void Restart(size_t member);
  uint64_t CountOf(size_t member) const;
  double ProgressOf(size_t member, uint64_t count) const;
  Pace PaceOf(size_t member, const OverflowLimit& limit) const;

  const Group& group_;
  const int cpu_;
  const Sampling& sampling_;
  OverflowHandler& handler_;
  std::vector<Fd> events_;
  std::map<size_t, Fd> samplers_;  // By member; see HasTimer and HasTwin.
  std::vector<Fd> links_;
  std::vector<Pacing> pacing_;
  bool enabled_ = false;

  Totals of_closed_events_;  // Without what the open events have counted.
  Totals reported_;
  bool has_gaps_ = false;
  uint64_t began_ns_ = 0;
};

}  // namespace pmuagent
