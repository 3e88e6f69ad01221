// Keeps the static file to the name services that its C library has built in. Those of the host,
// such as systemd's or SSSD's, would bring a second C library into the process.
#ifdef PMUAGENT_STATIC

#include <nss.h>

#include <initializer_list>

namespace {

[[gnu::constructor]] void UseBuiltInNameServices() {
  __nss_configure_lookup("hosts", "files dns");
  for (const char* database : {"passwd", "group", "initgroups", "protocols", "services"})
    __nss_configure_lookup(database, "files");
}

}  // namespace

#endif
