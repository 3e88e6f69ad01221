// Reads the description of a machine from sysfs and tracefs.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "agent/base/fd.h"
#include "agent/base/files.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

struct MachineArguments {
  std::string sysfs = kHostSysfs;
  std::string cpu_id;
  std::string event_tables;

  bool operator==(const MachineArguments&) const = default;
};

// A Machine, with a private tracefs where the host has none mounted and we may make one.
struct DescribedHost {
  Fd tracefs;
  Machine machine;

  static absl::StatusOr<DescribedHost> Read(const MachineArguments& arguments) {
    const std::string& sysfs = arguments.sysfs;
    Fd tracefs;
    if (sysfs == kHostSysfs &&
        faccessat(AT_FDCWD, "/sys/kernel/tracing/events", F_OK, AT_EACCESS) != 0) {
      tracefs = MountPrivately("tracefs").value_or(Fd());
    }
    ASSIGN_OR_RETURN(Machine machine, Machine::Read(sysfs, tracefs.valid() ? tracefs.Path() : ""));
    RETURN_IF_ERROR(machine.Override(arguments.cpu_id, arguments.event_tables));
    return DescribedHost{std::move(tracefs), std::move(machine)};
  }
};

}  // namespace pmuagent
