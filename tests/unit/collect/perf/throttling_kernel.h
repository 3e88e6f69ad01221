// A model of one CPU's counters under the kernel's throttle, written from kernel/events/core.c. The
// period controller and BPF's own accounting run against it, joined as CpuGroup joins them.
#pragma once

#include <cmath>
#include <vector>

#include "agent/collect/perf/period_controller.h"
#include "pmuagent/overflows.h"

namespace pmuagent {

// A phase of a load. An idle CPU counts nothing, and takes no ticks.
struct Phase {
  double ns = 0;
  std::vector<double> rates;  // A second, for each counter; none while it is idle.
  size_t function = 0;
};

class ThrottlingKernel {
 public:
  struct Host {
    uint64_t tick_ns = 4 * kNsPerMs;
    uint64_t limit = 100'000;
    double handler_ns = 10'000;
    double agent_latency_ns = 200'000;
    bool stops_whole_groups = false;
  };

  struct Counter {
    PeriodController controller;
    pa_counter books{};
    double count = 0;
    double period_left = 0;
    uint64_t interrupts = 0;
    double count_at_look = 0;

    uint64_t samples = 0;
    std::array<double, 2> truth{};  // By function.
    std::array<double, 2> attributed{};

    double all_truth() const { return truth[0] + truth[1]; }
    double all_attributed() const { return attributed[0] + attributed[1]; }
  };

  ThrottlingKernel(const Host& host, const std::vector<Evsel>& evsels, uint64_t frequency)
      : host_(host), pace_{frequency, {host.limit, host.tick_ns}}, next_tick_ns_(host.tick_ns) {
    SetLimit(host.limit);
    for (const Evsel& evsel : evsels) {
      Counter& counter = counters_.emplace_back(Counter{PeriodController(evsel, pace_)});
      Restart(counter);
      LimitFloods(counter);
    }
  }

  // As a write to the sysctl does.
  void SetLimit(uint64_t limit) {
    host_.limit = limit;
    per_tick_ = (limit + Hz() - 1) / Hz();
    allowed_ns_ = 0.25e9 / static_cast<double>(limit);
  }

  void Run(Phase phase) {
    while (phase.ns > 0) {
      double step = std::min({phase.ns, next_look_ns_ - now_ns_, answer_ns_ - now_ns_});
      if (!phase.rates.empty()) step = std::min(step, next_tick_ns_ - now_ns_);
      for (size_t index = 0; index < phase.rates.size(); ++index) {
        if (counters_[index].interrupts != PA_THROTTLED && phase.rates[index] > 0)
          step = std::min(step, counters_[index].period_left / phase.rates[index] * 1e9);
      }
      Advance(std::max(step, 0.0), phase);
      for (Counter& counter : counters_) {
        if (counter.period_left < 0.5 && counter.interrupts != PA_THROTTLED)
          Overflow(counter, phase.function);
      }
      for (; next_tick_ns_ <= now_ns_; next_tick_ns_ += static_cast<double>(host_.tick_ns)) {
        for (Counter& counter : counters_) counter.interrupts *= phase.rates.empty();
      }
      if (answer_ns_ <= now_ns_) AnswerAlarm();
      if (next_look_ns_ <= now_ns_) Look();
    }
  }

  const std::vector<Counter>& counters() const { return counters_; }
  uint64_t throttles() const { return throttles_; }
  uint64_t limit() const { return host_.limit; }
  double seconds() const { return now_ns_ / 1e9; }

 private:
  uint64_t Hz() const { return (kNsPerSecond + host_.tick_ns / 2) / host_.tick_ns; }

  void Advance(double ns, Phase& phase) {
    now_ns_ += ns;
    phase.ns -= ns;
    for (size_t index = 0; index < phase.rates.size(); ++index) {
      Counter& counter = counters_[index];
      const double gain = phase.rates[index] * ns / 1e9;
      counter.truth[phase.function] += gain;
      if (counter.interrupts == PA_THROTTLED) continue;
      counter.count += gain;
      counter.period_left -= gain;
    }
  }

  // The counters stand still during the handler, and the clock goes on.
  void Overflow(Counter& counter, size_t function) {
    const uint64_t period = counter.controller.period();
    counter.period_left += static_cast<double>(period);
    if (++counter.interrupts >= per_tick_) {
      ++throttles_;
      for (Counter& other : counters_) {
        if (&other == &counter || host_.stops_whole_groups) other.interrupts = PA_THROTTLED;
      }
    }
    const auto now = static_cast<uint64_t>(now_ns_);
    pa_counter& books = counter.books;
    books.pending +=
        pa_take_period(&books, std::llround(counter.count), period, PA_EVSEL_HARDWARE).kept;
    const pa_flood flood = pa_look_for_flood(&books, now);
    if (flood == PA_NO_FLOOD) {
      ++counter.samples;
      books.attributed += books.pending;
      counter.attributed[function] += static_cast<double>(std::exchange(books.pending, 0));
    }
    if (pa_needs_a_look(&books, &crowded_, &asked_ns_, counter.interrupts, now) ||
        flood == PA_FLOOD_BEGINS)
      answer_ns_ = std::min(answer_ns_, now_ns_ + host_.agent_latency_ns);
    now_ns_ += host_.handler_ns;
    TimeHandler();
  }

  // perf_sample_event_took
  void TimeHandler() {
    mean_handler_ns_ += (host_.handler_ns - mean_handler_ns_) / 128;
    if (mean_handler_ns_ <= allowed_ns_) return;
    allowed_ns_ = 1.25 * mean_handler_ns_;
    per_tick_ = std::max<uint64_t>(0.25 * static_cast<double>(host_.tick_ns) / allowed_ns_, 1);
    host_.limit = per_tick_ * Hz();
  }

  void Restart(Counter& counter) {
    counter.books.period = 0;
    counter.period_left = static_cast<double>(counter.controller.period());
    if (counter.interrupts != PA_THROTTLED) return;
    for (Counter& other : counters_) {
      if (&other == &counter || host_.stops_whole_groups) other.interrupts = 0;
    }
  }

  void LimitFloods(Counter& counter) const {
    const FloodLimit limit = PeriodController::FloodLimitAt(pace_);
    counter.books.flood_allowance = limit.at_once;
    counter.books.flood_interval_ns = kNsPerSecond / limit.per_second;
  }

  void AnswerAlarm() {
    answer_ns_ = INFINITY;
    pace_.limit.per_second = host_.limit;
    for (Counter& counter : counters_) {
      const uint64_t throttled_ns = std::exchange(counter.books.throttled_ns, 0);
      bool restarts = throttled_ns != 0 && counter.interrupts == PA_THROTTLED;
      if (throttled_ns != 0)
        restarts |= counter.controller.ObserveThrottle(throttled_ns, std::llround(now_ns_), pace_);
      if (counter.books.awaited == PA_OVERFLOW_HAS_COME) {
        counter.books.awaited = PA_NOT_AWAITED;
        restarts |= counter.controller.MakeWaitingChange();
      }
      restarts |=
          counter.controller.KeepSafe(pace_, 1000 * std::exchange(counter.books.flood_rate, 0));
      if (restarts) Restart(counter);
    }
  }

  void Look() {
    pace_.limit.per_second = host_.limit;
    const double elapsed_ns = now_ns_ - std::exchange(looked_ns_, now_ns_);
    next_look_ns_ = now_ns_ + static_cast<double>(NsBetweenLooks(std::llround(now_ns_)));
    for (Counter& counter : counters_) {
      const double gain = counter.count - std::exchange(counter.count_at_look, counter.count);
      if (counter.controller.Observe(std::llround(gain), std::llround(elapsed_ns), pace_))
        Restart(counter);
      if (counter.controller.has_waiting_change()) counter.books.awaited = PA_OVERFLOW_AWAITED;
      LimitFloods(counter);
      pace_.limit.is_settled |= counter.controller.overflows() >= kOverflowsToSettle;
    }
  }

  Host host_;
  Pace pace_;
  std::vector<Counter> counters_;
  uint64_t per_tick_ = 0;
  double allowed_ns_ = 0;
  double mean_handler_ns_ = 0;
  __u64 crowded_ = 0;
  __u64 asked_ns_ = 0;
  uint64_t throttles_ = 0;
  double now_ns_ = 0;
  double next_tick_ns_;
  double looked_ns_ = 0;
  double next_look_ns_ = static_cast<double>(NsBetweenLooks(0));
  double answer_ns_ = INFINITY;
};

}  // namespace pmuagent
