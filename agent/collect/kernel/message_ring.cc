#include "agent/collect/kernel/message_ring.h"

#include <bpf/libbpf.h>

namespace pmuagent {

absl::StatusOr<std::unique_ptr<MessageRing>> MessageRing::Open(const BpfObject& bpf,
                                                               const char* map) {
  std::unique_ptr<MessageRing> ring(new MessageRing);
  // An error stops libbpf after this message, which it has consumed.
  const auto on_message = [](void* self, void* data, size_t size) {
    return (*static_cast<MessageRing*>(self)->handler_)({static_cast<char*>(data), size}) ? 0
                                                                                          : -EINTR;
  };
  ring->fd_ = bpf.MapFd(map);
  ring->ring_ = ring_buffer__new(ring->fd_, on_message, ring.get(), nullptr);
  if (ring->ring_ == nullptr) return BpfFailure("map a ring buffer", errno);
  return ring;
}

MessageRing::~MessageRing() { ring_buffer__free(ring_); }

bool MessageRing::Read(const Handler& handler) {
  handler_ = &handler;
  return ring_buffer__consume(ring_) == -EINTR;
}

}  // namespace pmuagent
