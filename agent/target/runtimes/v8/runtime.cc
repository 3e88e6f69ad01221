// V8, as Node 18 and later have it. The binary tells its layout (layout.h); BPF steps over its
// frames and announces each function and each piece of compiled code once (bpf/runtimes/v8.h); and
// the sandbox then reads its names, lines and inlined calls from the process (describe.h).
#include "agent/target/runtimes/described_runtime.h"
#include "agent/target/runtimes/v8/describe.h"
#include "agent/target/runtimes/v8/layout.h"

namespace pmuagent {

RuntimeKind v8_runtime() {
  return {.recognize = RecognizeV8,
          .start = [](const ProcFs& proc, TargetReader& reader) -> std::unique_ptr<Runtime> {
            return std::make_unique<CodeNoticeRuntime>(
                DescribedRuntime::Traits{"JavaScript", "[js]", "v8js"}, proc, reader,
                DescribeV8Code);
          },
          .is_likely_binary = IsNamedLikeNode,
          .read_process = ReadV8Layout,
          .name =
              [](const pa_runtime_layout& layout) {
                const int version = UnpackLayout<pa_v8_layout>(layout).version;
                return absl::StrCat("Node with V8 ", version / 100, ".", version % 100);
              }};
}

}  // namespace pmuagent
