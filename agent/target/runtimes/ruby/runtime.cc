// CRuby. The binary tells its version and where its loop is (layout.h); BPF reads the thread's
// frames and announces each method once (bpf/runtimes/ruby.h); and the sandbox then reads that
// method's name and lines from the process (describe.h).
#include "agent/target/runtimes/described_runtime.h"
#include "agent/target/runtimes/ruby/describe.h"
#include "agent/target/runtimes/ruby/layout.h"

namespace pmuagent {

RuntimeKind ruby_runtime() {
  return {.recognize = RecognizeRuby,
          .start = [](const ProcFs& proc, TargetReader& reader) -> std::unique_ptr<Runtime> {
            return std::make_unique<CodeNoticeRuntime>(
                DescribedRuntime::Traits{"Ruby", "[ruby]", "ruby", true}, proc, reader,
                DescribeRubyCode);
          },
          .is_likely_binary = IsNamedLikeRuby,
          .name =
              [](const pa_runtime_layout& layout) {
                const int version = UnpackLayout<pa_ruby_layout>(layout).at.version;
                return absl::StrCat("Ruby ", version / 100, ".", version % 100);
              }};
}

}  // namespace pmuagent
