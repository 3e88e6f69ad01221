#include "agent/target/sandbox/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace pmuagent {
namespace {

constexpr uint64_t kMaxMessageBytes = 256 << 20;

struct MessageHeader {
  uint64_t tag;
  uint64_t bytes;
};

struct alignas(cmsghdr) RoomForFds {
  char bytes[CMSG_SPACE(Channel::kMaxFds * sizeof(int))];
};

}  // namespace

std::pair<Fd, Fd> Channel::NewSockets() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Fd(ends[0]), Fd(ends[1])};
}

bool Channel::WaitFor(int16_t events, const Patience& patience) const {
  for (pollfd ready{socket_.get(), events, 0}; patience && poll(&ready, 1, 100) <= 0;) {
    if (!patience()) return false;
  }
  return true;
}

bool Channel::Send(uint64_t tag, StringView bytes, const std::vector<int>& fds,
                   const Patience& patience) const {
  const MessageHeader header{tag, bytes.size()};
  const std::string whole =
      absl::StrCat(StringView(reinterpret_cast<const char*>(&header), sizeof(header)), bytes);
  for (size_t done = 0; done < whole.size();) {
    iovec rest{const_cast<char*>(whole.data()) + done, whole.size() - done};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    RoomForFds control{};
    if (done == 0 && !fds.empty()) {
      const size_t fd_bytes = std::min(fds.size(), kMaxFds) * sizeof(int);
      message.msg_control = &control;
      message.msg_controllen = CMSG_SPACE(fd_bytes);
      cmsghdr* rights = CMSG_FIRSTHDR(&message);
      *rights = {CMSG_LEN(fd_bytes), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), fds.data(), fd_bytes);
    }
    const ssize_t sent =
        sendmsg(socket_.get(), &message, MSG_NOSIGNAL | (patience ? MSG_DONTWAIT : 0));
    if (sent < 0 && (errno != EAGAIN || !WaitFor(POLLOUT, patience))) return false;
    done += std::max<ssize_t>(sent, 0);
  }
  return true;
}

bool Channel::ReceiveExactly(void* place, size_t bytes, std::vector<Fd>& fds,
                             const Patience& patience) const {
  for (size_t done = 0; done < bytes;) {
    iovec rest{static_cast<char*>(place) + done, bytes - done};
    RoomForFds control{};
    msghdr message{.msg_iov = &rest,
                   .msg_iovlen = 1,
                   .msg_control = &control,
                   .msg_controllen = sizeof(control)};
    const ssize_t got =
        recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC | (patience ? MSG_DONTWAIT : 0));
    if (got < 0 && errno == EAGAIN && WaitFor(POLLIN, patience)) continue;
    if (got <= 0) return false;
    done += got;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    std::array<int, kMaxFds> received{};
    const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(received.data(), CMSG_DATA(rights), count * sizeof(int));
    for (size_t index = 0; index < count; ++index) fds.emplace_back(received[index]);
    if (fds.size() > kMaxFds) return false;
  }
  return true;
}

std::optional<Channel::Message> Channel::Receive(const Patience& patience) const {
  Message message;
  MessageHeader header{};
  if (!WaitFor(POLLIN, patience) ||
      !ReceiveExactly(&header, sizeof(header), message.fds, patience) ||
      header.bytes > kMaxMessageBytes)
    return std::nullopt;
  message.tag = header.tag;
  message.bytes.resize(header.bytes);
  if (!ReceiveExactly(message.bytes.data(), header.bytes, message.fds, patience))
    return std::nullopt;
  return message;
}

}  // namespace pmuagent
