// Parses perf's sample records, whose fields depend on the event that wrote them.
#pragma once

#include <linux/perf_event.h>

#include "agent/base/byte_reader.h"
#include "agent/profile/model/profile.h"
#include "pmuagent/registers.h"

namespace pmuagent {

// Its views point into the record.
struct PerfSample {
  // What one event has counted until this sample, for a leader that reads its group.
  struct Reading {
    uint64_t id = 0;
    uint64_t value = 0;
  };

  uint32_t event = 0;  // In perf.data, an index into the header's events.
  uint8_t mode = 0;    // PERF_RECORD_MISC_USER and so on.
  uint64_t ip = 0;
  uint32_t pid = 0;
  uint32_t tid = 0;
  uint64_t time_ns = 0;
  uint64_t data_address = 0;
  uint32_t cpu = kUnknownCpu;
  uint64_t period = 0;
  std::vector<Reading> readings;
  StringView call_chain;
  StringView open_calls;  // With `--call-graph lbr`: a branch entry for each, the latest first.
  bool has_64_bit_registers = false;
  StringView user_registers;  // A word for each bit of the event's sample_regs_user.
  StringView user_stack;
  bool is_load = false;
  uint64_t cgroup = 0;
};

// Nothing if it is damaged.
std::optional<PerfSample> ParseSample(StringView record, const perf_event_attr& attr);

// The value of sample_regs_user that gives all the registers which the unwinder follows.
uint64_t UnwindingRegisterMask();
// `mask` is the sample_regs_user of the sample's event.
pa_registers UserRegistersOf(const PerfSample& sample, uint64_t mask);

}  // namespace pmuagent
