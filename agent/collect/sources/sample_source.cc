#include "agent/collect/sources/sample_source.h"

namespace pmuagent {

uint64_t DeliverMessage(StringView message, SampleSink& sink) {
  const auto kind = ByteReader(message).Read<uint64_t>();
  if (kind != PA_MESSAGE_SAMPLE) {
    sink.AddRuntimeMessage(kind, message);
    return 0;
  }
  const auto* sample = reinterpret_cast<const pa_sample*>(message.data());
  sink.AddSample(*sample,
                 {sample->copy_address, message.substr(message.size() - sample->copy_bytes),
                  sample->readable_pages});
  return sample->time_ns;
}

}  // namespace pmuagent
