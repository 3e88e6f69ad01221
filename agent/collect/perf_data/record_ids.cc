#include "agent/collect/perf_data/record_ids.h"

#include <bit>

namespace pmuagent {
namespace {

bool IsSample(StringView record) {
  return ByteReader(record).Read<perf_event_header>().type == PERF_RECORD_SAMPLE;
}

// The word that has those `fields` before it in a sample, or after it in any other record.
uint64_t WordBeside(uint64_t fields, StringView record) {
  const uint64_t distance = std::popcount(fields) * sizeof(uint64_t);
  return ByteReader(record, IsSample(record) ? sizeof(perf_event_header) + distance
                                             : record.size() - distance - sizeof(uint64_t))
      .Read<uint64_t>();
}

}  // namespace

// perf records only such events together as have their id in the same place.
std::optional<uint32_t> EventOfRecord(StringView record, const PerfHeader& header) {
  if (header.events().empty()) return std::nullopt;
  const uint64_t type = header.events().front().attr.sample_type;
  if (header.events().size() == 1 || (type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)) == 0)
    return 0;
  const uint64_t beside =
      IsSample(record) ? PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR
                       : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
  const uint64_t id = WordBeside((type & PERF_SAMPLE_IDENTIFIER) != 0 ? 0 : type & beside, record);
  return id == 0 ? 0 : header.IndexOfId(id);  // The records that perf makes up have no id.
}

uint64_t TimeOfRecord(StringView record, const PerfHeader& header) {
  const std::optional<uint32_t> event = EventOfRecord(record, header);
  if (!event) return 0;
  const perf_event_attr& attr = header.events()[*event].attr;
  if ((attr.sample_type & PERF_SAMPLE_TIME) == 0 || (!IsSample(record) && attr.sample_id_all == 0))
    return 0;
  const uint64_t beside =
      PERF_SAMPLE_IDENTIFIER |
      (IsSample(record) ? PERF_SAMPLE_IP | PERF_SAMPLE_TID
                        : PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
  return WordBeside(attr.sample_type & beside, record);
}

std::optional<PerfSample> ParseSample(StringView record, const PerfHeader& header) {
  const std::optional<uint32_t> event = EventOfRecord(record, header);
  if (!event) return std::nullopt;
  std::optional<PerfSample> sample = ParseSample(record, header.events()[*event].attr);
  if (sample) sample->event = *event;
  return sample;
}

}  // namespace pmuagent
