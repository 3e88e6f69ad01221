// Reads one of BPF's ring buffers. The unwinder's thread reads the ring of messages, and the
// collecting thread that of alarms.
#pragma once

#include <functional>
#include <memory>

#include "agent/collect/kernel/bpf_object.h"

struct ring_buffer;

namespace pmuagent {

class MessageRing {
 public:
  // Returns whether to go on to the next message.
  using Handler = std::function<bool(StringView message)>;

  static absl::StatusOr<std::unique_ptr<MessageRing>> Open(const BpfObject& bpf, const char* map);
  MessageRing(const MessageRing&) = delete;
  MessageRing& operator=(const MessageRing&) = delete;
  ~MessageRing();

  // Readable while there are messages.
  int fd() const { return fd_; }
  // Returns whether the handler has stopped it early.
  bool Read(const Handler& handler);

 private:
  MessageRing() = default;

  int fd_ = -1;
  ring_buffer* ring_ = nullptr;
  const Handler* handler_ = nullptr;
};

}  // namespace pmuagent
