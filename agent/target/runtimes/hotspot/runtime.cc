// The HotSpot JVM, from Java 8 on. The process tells its own layout (layout.h); BPF steps over its
// frames and announces each method once (bpf/runtimes/hotspot.h); and the sandbox then reads that
// method's names, lines and inlined calls from the process (describe.h).
#include "agent/target/runtimes/described_runtime.h"
#include "agent/target/runtimes/hotspot/describe.h"
#include "agent/target/runtimes/hotspot/layout.h"

namespace pmuagent {

RuntimeKind hotspot_runtime() {
  return {.recognize = RecognizeHotSpot,
          .start = [](const ProcFs& proc, TargetReader& reader) -> std::unique_ptr<Runtime> {
            return std::make_unique<CodeNoticeRuntime>(
                DescribedRuntime::Traits{"Java", "[jvm]", "jvm"}, proc, reader,
                DescribeHotSpotCode);
          },
          .is_likely_binary = IsNamedLikeHotSpot,
          .read_process = ReadHotSpotLayout,
          .name =
              [](const pa_runtime_layout& layout) {
                return absl::StrCat("Java ", UnpackLayout<pa_hotspot_layout>(layout).version);
              }};
}

}  // namespace pmuagent
