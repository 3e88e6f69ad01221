// Parses perf's sample records, whose fields depend on the event that wrote them. The reader of
// perf.data calls it.
#pragma once

#include "agent/perf_data/header.h"

namespace pmuagent {

// Its views point into the record.
struct PerfSample {
  // What one event has counted until this sample, for a leader that reads its group.
  struct Reading {
    uint64_t id = 0;
    uint64_t value = 0;
  };

  uint32_t event = 0;  // An index into the header's events.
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

// Nothing if it is damaged, or of an event that the header lacks.
std::optional<PerfSample> ParseSample(StringView record, const PerfHeader& header);

// These are for any of the kernel's records. A time of 0 means that it has none.
std::optional<uint32_t> EventOfRecord(StringView record, const PerfHeader& header);
uint64_t TimeOfRecord(StringView record, const PerfHeader& header);

}  // namespace pmuagent
