#include "agent/collect/perf/host_description.h"

#include <sys/utsname.h>

#include <fstream>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

// Only the first CPU's entry is read: on a large machine the whole file takes long.
std::string CpuModel() {
  std::map<std::string, std::string> fields;
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line) && !line.empty();) {
    const std::pair<StringView, StringView> field = absl::StrSplit(line, absl::MaxSplits(':', 1));
    fields[std::string(absl::StripAsciiWhitespace(field.first))] =
        std::string(absl::StripAsciiWhitespace(field.second));
  }
  if (fields.contains("CPU part")) {
    return absl::StrCat("implementer ", fields["CPU implementer"], " part ", fields["CPU part"]);
  }
  // Virtual machines give many generations the same name.
  return absl::StrCat(fields["model name"], " (family ", fields["cpu family"], " model ",
                      fields["model"], ")");
}

}  // namespace

Host DescribeHost(const Machine& machine) {
  utsname system{};
  uname(&system);
  Host host{Printable(system.nodename), Printable(system.release), system.machine,
            Printable(CpuModel()), FormatCpuMap(machine.online())};
  for (const Pmu& pmu : machine.pmus())
    host.pmus.push_back({pmu.name, FormatCpuMap(pmu.cpus), pmu.capabilities});
  return host;
}

}  // namespace pmuagent
