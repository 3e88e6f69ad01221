// Tells systemd how the daemon is, over the socket of sd_notify(3). It does nothing where there is
// none. The main thread calls it.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "agent/base/fd.h"
#include "agent/base/status.h"

namespace pmuagent {

class ServiceManager {
 public:
  // It takes the variable away, so that COMMAND does not speak for us.
  ServiceManager() : path_(absl::NullSafeStringView(std::getenv("NOTIFY_SOCKET"))) {
    unsetenv("NOTIFY_SOCKET");
  }

  // `message` has a line such as `READY=1` for each thing to tell.
  void Notify(const std::string& message) const {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = path_.copy(address.sun_path, sizeof(address.sun_path));
    if (length == 0) return;
    if (path_.front() == '@') address.sun_path[0] = '\0';
    const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sendto(socket.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
           reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + length);
  }

 private:
  const std::string path_;
};

}  // namespace pmuagent
