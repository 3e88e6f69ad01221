#include "agent/collect/selftest/checks.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "agent/base/files.h"
#include "agent/collect/kernel/bpf_object.h"
#include "agent/collect/perf/cpu_binding.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/target/process/proc_fs.h"

namespace pmuagent::selftest {
namespace {

using Result = absl::StatusOr<Verdict>;

constexpr Sampling kUsualRate{.frequency = 499};
constexpr Sampling kRateOfACommand{.frequency = 1999};

double Divide(double part, double whole) { return whole == 0 ? 0 : part / whole; }
std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

Verdict ShareNear(double got, double expected, double points, StringView of_what) {
  return {std::abs(got - expected) <= points / 100,
          absl::StrCat(Percent(expected), " ", of_what, ", within ", points, " points"),
          Percent(got)};
}

Verdict ShareAtLeast(double got, double least, StringView of_what) {
  return {got >= least, absl::StrCat("at least ", Percent(least), " ", of_what), Percent(got)};
}

// The verifier judges only the code that a run's settings leave reachable.
Result ProgramsLoad(const Place& /*place*/) {
  for (const bool with_everything : {true, false}) {
    const uint32_t on = with_everything ? 1 : 0;
    RecordOptions options{.stacks = {.wakers = with_everything,
                                     .keep_tid = with_everything,
                                     .frame_pointers_only = !with_everything},
                          .capacities = {.is_frugal = with_everything},
                          .has_windows = with_everything};
    if (with_everything)
      options.target = {.pids = {1}, .tids = {1}, .comm = "*", .cgroup = "/", .command = true};
    const BpfNeeds needs{.settings = {.evsel_count = 2,
                                      .counts_exactly = on,
                                      .carries_counts = on,
                                      .follows_waits = on,
                                      .traced_function_count = on,
                                      .call_member_count = on * PA_MAX_CALL_MEMBERS},
                         .every_program = true};
    RETURN_IF_ERROR(BpfObject::Load(options, needs).status());
  }
  return Verdict{true, "the kernel accepts every BPF program", "it does"};
}

Verdict SharesOfTime(const Trial& trial) {
  const Event& event = trial.events().front();
  const auto& cpu_ns = trial.truth().cpu_ns;
  return ShareNear(Divide(trial.In(event, "selftest_shorter"), trial.All(event)),
                   Divide(cpu_ns[0], cpu_ns[0] + cpu_ns[1]), 5, "in the shorter of two loops");
}

Result ClockShares(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, "cpu-clock", kUsualRate, UnequalLoops));
  return SharesOfTime(trial);
}

Result PageFaultCount(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, "page-faults", {.period = 1}, PageFaults));
  const double faults = trial.In(trial.events().front(), "selftest_touch");
  const Books& books = trial.events().front().books;
  // The function's own code and stack may fault too.
  const bool is_right = faults >= kTouchedPages && faults <= kTouchedPages + 3;
  return Verdict{is_right, absl::StrCat(kTouchedPages, " faults in one function"),
                 is_right ? absl::StrCat(faults)
                          : absl::StrCat(faults, " of ", books.attributed, " attributed; lost ",
                                         books.lost, ", unsampled ", books.unsampled)};
}

Result WholeStacks(const Place& place, const std::string& event) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, event, kUsualRate, DeepStack));
  const double whole = trial.Sum(trial.events().front(), [&](const Stack& stack) {
    return stack.complete() && trial.FramesOf("selftest_descend", stack) == kDepth;
  });
  // With page table isolation, a few samples come where a system call's caller cannot be known.
  const Event& sampled = trial.events().front();
  const double unknowable =
      Divide(trial.profile().agent.samples_cut_in_kernel_entry, sampled.samples);
  return ShareAtLeast(Divide(whole, trial.All(sampled)), 0.97 - std::min(unknowable, 0.25),
                      absl::StrCat("on whole stacks with all ", kDepth, " calls"));
}

// `truth` is what the workload knows itself to have counted.
Verdict BooksOf(const Trial& trial, double truth) {
  const Books& books = trial.events().front().books;
  const double share = Divide(books.attributed, truth);
  const bool adds_up = books.Balance() && trial.All(trial.events().front()) >= books.attributed;
  return {adds_up && books.lost == 0 && std::abs(share - 1) <= 0.1,
          absl::StrFormat("the parts add up to the total, none is lost, and %.4g is attributed, "
                          "within 10%%",
                          truth),
          absl::StrFormat("total %d, attributed %d, idle %d, filtered %d, lost %d, unsampled %d",
                          books.total, books.attributed, books.idle, books.filtered, books.lost,
                          books.unsampled)};
}

Result ClockBooks(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, "cpu-clock", kUsualRate, UnequalLoops));
  return BooksOf(trial, trial.truth().all_cpu_ns);
}

// The samples are the longest of the workload's gaps, apart from the few in which it was preempted.
Result SampleCost(const Place& place, const std::string& event) {
  constexpr double kMostMicroseconds = 200;
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, event, {.frequency = 999}, WatchForGaps));
  std::vector<uint32_t> gaps(trial.truth().gaps_ns.begin(),
                             trial.truth().gaps_ns.begin() + trial.truth().gap_count);
  std::sort(gaps.rbegin(), gaps.rend());
  const uint64_t samples = trial.events().front().samples;
  const double microseconds = samples / 2 < gaps.size() ? gaps[samples / 2] / 1e3 : 0;
  return Verdict{samples != 0 && microseconds <= kMostMicroseconds,
                 absl::StrCat("under ", kMostMicroseconds, " us for a sample ", kDepth,
                              " calls deep, which is 2% of a CPU at 99 Hz"),
                 samples == 0 ? "no samples" : absl::StrFormat("%.1f us", microseconds)};
}

// This asks the counter alone, with no sampling. The difference of two lengths leaves out the cost
// of reading it, and the median leaves out the runs that were interrupted.
Result InstructionCount(const Place& place) {
  constexpr uint64_t kTurns = 50'000;
  const CpuBinding binding(place.cpu);
  ASSIGN_OR_RETURN(const Fd counter, OpenCounterOf(0, place, "instructions:u"));
  const auto count = [&](uint64_t turns) {
    const uint64_t before = ReadPerfEvent(counter).value_or(Reading{}).count;
    selftest_shorter(turns);
    return static_cast<int64_t>(ReadPerfEvent(counter).value_or(Reading{}).count - before);
  };
  std::array<int64_t, 31> differences{};
  for (int64_t& difference : differences) difference = count(2 * kTurns) - count(kTurns);
  std::sort(differences.begin(), differences.end());
  const int64_t median = differences[differences.size() / 2];
  const auto expected = static_cast<int64_t>(kTurns * kInstructionsInATurn);
  return Verdict{std::abs(median - expected) <= 10,
                 absl::StrCat(expected, " instructions in a loop, within 10"),
                 absl::StrCat(median)};
}

double InstructionsOf(const Trial& trial) {
  return static_cast<double>(kInstructionsInATurn *
                             (trial.truth().turns[0] + trial.truth().turns[1]));
}

Result InstructionShares(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::RunForSamples(place, "{instructions,cycles}:u",
                                                           kUsualRate, UnequalLoops));
  const Event& event = trial.events().front();
  const auto& turns = trial.truth().turns;
  return ShareNear(Divide(trial.In(event, "selftest_shorter"), trial.All(event)),
                   Divide(turns[0], turns[0] + turns[1]), 4, "in the shorter of two loops");
}

Result PmuBooks(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial,
                   Trial::RunForSamples(place, "instructions:uD", kUsualRate, UnequalLoops));
  return BooksOf(trial, InstructionsOf(trial));
}

Result MissesLandOn(const Place& place, const std::string& event, Workload workload,
                    const std::string& function) {
  ASSIGN_OR_RETURN(const Trial trial,
                   Trial::RunForSamples(place, event + ":u", kUsualRate, workload));
  const Event& misses = trial.events().front();
  return ShareAtLeast(Divide(trial.In(misses, function), trial.All(misses)), 0.9,
                      absl::StrCat("in ", function, ", which takes half of the time"));
}

Result BurstShares(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, "cycles:u", kRateOfACommand, Bursts));
  const Event& event = trial.events().front();
  const auto& turns = trial.truth().turns;
  return ShareNear(Divide(trial.In(event, "selftest_calm"), trial.All(event)),
                   Divide(turns[0], turns[0] + turns[1]), 4,
                   "in the function that runs between bursts");
}

// A period that has followed an idle CPU down would be throttled when the CPU wakes. The workload's
// own counter takes no samples, so nothing stops it.
Result WakingCpu(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial,
                   Trial::Run(place, "cycles:u", kRateOfACommand, Waking, "cycles:u"));
  return ShareNear(Divide(trial.All(trial.events().front()), trial.reference_count()), 1, 5,
                   "of the cycles of a program that works for 10 ms at a time");
}

Result Multiplexing(const Place& place) {
  const std::vector<std::string> events(24, "instructions:u");
  ASSIGN_OR_RETURN(const Trial trial, Trial::RunForSamples(place, absl::StrJoin(events, ","),
                                                           {.frequency = 99}, UnequalLoops));
  double least = INFINITY;
  double most = 0;
  double coverage = 0;
  for (const Event& event : trial.events()) {
    const double share = trial.All(event) / InstructionsOf(trial);
    least = std::min(least, share);
    most = std::max(most, share);
    coverage += event.coverage / static_cast<double>(events.size());
  }
  if (coverage > 0.99)
    return absl::UnavailableError(
        absl::StrCat("the PMU counts ", events.size(), " events at once"));
  return Verdict{least >= 0.75 && most <= 1.25,
                 absl::StrCat(events.size(),
                              " events that take turns are each scaled to 100% of "
                              "the instructions, within 25 points"),
                 absl::StrCat(Percent(least), " to ", Percent(most), ", at a coverage of ",
                              Percent(coverage))};
}

Result PreciseShares(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial, Trial::Run(place, "cycles:P", kUsualRate, UnequalLoops));
  const Event& event = trial.events().front();
  if (event.precise_ip == 0) return absl::UnavailableError("this PMU has no precise sampling");
  Verdict verdict = SharesOfTime(trial);
  const double whole = Divide(trial.Sum(event, std::mem_fn(&Stack::complete)), trial.All(event));
  verdict.passed &= whole >= 0.97;
  verdict.expected += ", and 97% on whole stacks";
  absl::StrAppend(&verdict.got, ", and ", Percent(whole), ", at precision ", event.precise_ip);
  return verdict;
}

uint64_t OffsetInOurFile(const char* code) {
  const auto address = reinterpret_cast<uint64_t>(code);
  for (const MappedRange& range : ParseExecutableRanges(ReadFile("/proc/self/maps").value_or(""))) {
    if (address >= range.start && address < range.end) return address - range.start + range.offset;
  }
  return 0;
}

Result PreciseLeaf(const Place& place) {
  ASSIGN_OR_RETURN(const Trial trial,
                   Trial::RunForSamples(place, "branches:upp", kUsualRate, LongLoop));
  const Event& event = trial.events().front();
  // Before Ice Lake, Intel's driver accepts any event as precise, and most then give no samples.
  if (event.precise_ip == 0 || event.samples == 0)
    return absl::UnavailableError("this PMU has no precise sampling of branches");
  const uint64_t start = OffsetInOurFile(selftest_branch_start);
  const uint64_t end = OffsetInOurFile(selftest_branch_end);
  const double on_branch = trial.Sum(event, [&](const Stack& stack) {
    const uint64_t leaf =
        stack.locations.empty() ? 0 : trial.profile().locations[stack.locations.back()].address;
    return leaf >= start && leaf < end;
  });
  return ShareAtLeast(Divide(on_branch, trial.All(event)), 0.9,
                      "on the one branch of a loop of 64 instructions");
}

constexpr Check kChecks[] = {
    {"programs", false, ProgramsLoad},
    {"clock-shares", false, ClockShares},
    {"page-faults", false, PageFaultCount},
    {"stacks", false, [](const Place& place) { return WholeStacks(place, "cpu-clock"); }},
    {"totals", false, ClockBooks},
    {"sample-cost", false, [](const Place& place) { return SampleCost(place, "cpu-clock"); }},
    {"instruction-count", true, InstructionCount},
    {"instruction-shares", true, InstructionShares},
    {"cache-misses", true,
     [](const Place& place) {
       return MissesLandOn(place, "cache-misses", CacheMisses, "selftest_missing");
     }},
    {"branch-misses", true,
     [](const Place& place) {
       return MissesLandOn(place, "branch-misses", BranchMisses, "selftest_unpredictable");
     }},
    {"bursts", true, BurstShares},
    {"waking", true, WakingCpu},
    {"multiplexing", true, Multiplexing},
    {"precise-shares", true, PreciseShares},
    {"precise-leaf", true, PreciseLeaf},
    {"nmi-stacks", true, [](const Place& place) { return WholeStacks(place, "cycles"); }},
    {"pmu-totals", true, PmuBooks},
    {"nmi-cost", true, [](const Place& place) { return SampleCost(place, "cycles"); }},
};

}  // namespace

std::span<const Check> AllChecks() { return kChecks; }

}  // namespace pmuagent::selftest
