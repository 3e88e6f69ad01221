// One end of a socket that carries messages with descriptors, between the agent and the sandbox.
// Each end is used by one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

class Channel {
 public:
  static constexpr size_t kMaxFds = 8;

  struct Message {
    uint64_t tag = 0;
    std::string bytes;
    std::vector<Fd> fds;
  };

  // Is asked ten times a second whether to go on waiting for the other end. Without one, calls
  // block.
  using Patience = std::function<bool()>;

  // Both are invalid if there are no descriptors left.
  static std::pair<Fd, Fd> NewSockets();

  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  bool Send(uint64_t tag, StringView bytes, const std::vector<int>& fds = {},
            const Patience& patience = nullptr) const;
  std::optional<Message> Receive(const Patience& patience = nullptr) const;

 private:
  bool WaitFor(int16_t events, const Patience& patience) const;
  bool ReceiveExactly(void* place, size_t bytes, std::vector<Fd>& fds,
                      const Patience& patience) const;

  Fd socket_;
};

}  // namespace pmuagent
