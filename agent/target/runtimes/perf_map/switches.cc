#include "agent/target/runtimes/perf_map/switches.h"

#include <absl/strings/match.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

constexpr PerfMapSwitch kPerfMapSwitches[] = {
    {"libcoreclr.so", ".NET", "start it with DOTNET_PerfMapEnabled=1 in its environment"},
    {"beam.smp", "Erlang", "start it with +JPperf true"},
    {"luajit", "LuaJIT", "build it with -DLUAJIT_USE_PERFTOOLS"},
    {"libluajit", "LuaJIT", "build it with -DLUAJIT_USE_PERFTOOLS"},
    {"mono-sgen", "Mono", "start it with --jitmap"},
    {"libjulia", "Julia", "start it with ENABLE_JITPROFILING=1 in its environment"},
    {"wasmtime", "Wasmtime", "start it with --profile=perfmap"},
    {"libj9jit", "OpenJ9", "start it with -Xjit:perfTool"}};

}  // namespace

const PerfMapSwitch* FindPerfMapSwitch(const std::vector<MappedRange>& mappings) {
  for (const MappedRange& range : mappings) {
    for (const PerfMapSwitch& known : kPerfMapSwitches) {
      if (absl::StartsWith(BaseName(range.path), known.file_name)) return &known;
    }
  }
  return nullptr;
}

}  // namespace pmuagent
