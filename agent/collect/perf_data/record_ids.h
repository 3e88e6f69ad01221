// Finds the event and the time of a record in a perf.data file. Their places depend on the event
// that wrote it.
#pragma once

#include "agent/collect/perf/sample_record.h"
#include "agent/collect/perf_data/header.h"

namespace pmuagent {

// Nothing if it is damaged, or of an event that the header lacks.
std::optional<PerfSample> ParseSample(StringView record, const PerfHeader& header);

// These are for any of the kernel's records. A time of 0 means that it has none.
std::optional<uint32_t> EventOfRecord(StringView record, const PerfHeader& header);
uint64_t TimeOfRecord(StringView record, const PerfHeader& header);

}  // namespace pmuagent
