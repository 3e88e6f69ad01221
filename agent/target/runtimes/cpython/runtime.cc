// CPython 3.8 to 3.15. The binary's version tells its layout (layouts.h); BPF walks the thread's
// frames and describes each code object once (bpf/runtimes/cpython.h); and those descriptions name
// the frames (code_objects.h).
#include "agent/target/runtimes/runtime.h"

#include <absl/strings/match.h>

#include "agent/target/runtimes/cpython/code_objects.h"
#include "agent/target/runtimes/cpython/layouts.h"

namespace pmuagent {
namespace {

class CPython : public Runtime {
 public:
  void OnMessage(StringView message) override {
    if (message.size() == sizeof(pa_python_code))
      codes_.Add(*reinterpret_cast<const pa_python_code*>(message.data()));
  }

  RuntimeFrame NameOf(uint64_t frame) const override {
    return {"[python]", "cpython", true, frame & PA_PYTHON_INSTRUCTION_MASK, codes_.NameOf(frame)};
  }

  void EndWindow(std::vector<std::string>& warnings) override {
    if (codes_.is_full())
      warnings.emplace_back("some Python frames have no names, because too many functions ran");
  }

  bool ForgetUnused() override { return codes_.Age(); }

 private:
  PythonCodes codes_;
};

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeCPython(const Binary& binary) {
  const auto found = FindPythonLayout(binary);
  if (!found) return std::nullopt;
  if (!found->ok()) return found->status();
  return PackLayout(PA_KIND_cpython, **found);
}

}  // namespace

RuntimeKind cpython_runtime() {
  return {.recognize = RecognizeCPython,
          .start = [](const ProcFs&, TargetReader&) -> std::unique_ptr<Runtime> {
            return std::make_unique<CPython>();
          },
          .is_likely_binary =
              [](StringView name) {
                return absl::StartsWith(name, "python") || absl::StartsWith(name, "libpython");
              },
          .name =
              [](const pa_runtime_layout& layout) {
                const int version = UnpackLayout<pa_python_layout>(layout).at.version;
                return absl::StrCat("CPython 3.", version % 100,
                                    version > PA_PYTHON_FREE_THREADED ? ", free-threaded" : "");
              }};
}

}  // namespace pmuagent
