// Preloaded, it makes this kernel report the release of RHEL 9, which has newer features
// backported.
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname* name) {
  const int result = (int)syscall(SYS_uname, name);
  snprintf(name->release, sizeof(name->release), "5.14.0-570.el9");
  snprintf(name->version, sizeof(name->version), "#1 SMP");
  return result;
}
