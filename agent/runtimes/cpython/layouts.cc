#include "agent/runtimes/cpython/layouts.h"

#include <array>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/base/text.h"
#include "agent/elf/symbol_reader.h"

namespace pmuagent {
namespace {

// From offsetof() on the headers of 3.11.2, 3.11.7, 3.12.15 and 3.13.16, for 64-bit builds.
constexpr pa_python_layout kPython311 = {.runtime_interpreter = 48,
                                         .interpreter_threads = 16,
                                         .thread_next = 8,
                                         .thread_id = 152,
                                         .thread_frame = 56,
                                         .has_cframe = 1,
                                         .cframe_frame = 8,
                                         .cframe_previous = 16,
                                         .frame_code = 32,
                                         .frame_previous = 48,
                                         .frame_instruction = 56,
                                         .frame_is_entry = 68,
                                         .code_file = 112,
                                         .code_name = 128,
                                         .code_lines = 136,
                                         .code_first_line = 72,
                                         .code_instructions = 184,
                                         .ascii_data = 48,
                                         .unicode_data = 72};
constexpr pa_python_layout kPython312 = {.runtime_interpreter = 48,
                                         .interpreter_threads = 72,
                                         .thread_next = 8,
                                         .thread_id = 136,
                                         .thread_frame = 56,
                                         .has_cframe = 1,
                                         .frame_previous = 8,
                                         .frame_instruction = 56,
                                         .frame_owner = 70,
                                         .code_file = 112,
                                         .code_name = 128,
                                         .code_lines = 136,
                                         .code_first_line = 68,
                                         .code_instructions = 192,
                                         .ascii_data = 40,
                                         .unicode_data = 56};
constexpr pa_python_layout kPython313 = [] {
  pa_python_layout layout = kPython312;
  layout.thread_id = 152;
  layout.thread_frame = 72;
  layout.has_cframe = 0;
  layout.code_instructions = 200;
  return layout;
}();

std::optional<pa_python_layout> LayoutOfVersion(uint32_t version, StringView runtime) {
  if (version == 0x30b) return kPython311;
  if (version == 0x30c) return kPython312;
  // 3.13 begins _PyRuntime with a table that has the offsets which differ between its releases.
  const auto table = ByteReader(runtime).Read<std::array<uint64_t, 10>>();
  const bool free_threaded = table[2] != 0;
  if (version != 0x30d || free_threaded || !absl::StartsWith(runtime, "xdebugpy"))
    return std::nullopt;
  pa_python_layout layout = kPython313;
  layout.runtime_interpreter = table[5] + 8;  // The main interpreter follows the list's head.
  layout.interpreter_threads = table[9];
  return layout;
}

}  // namespace

std::optional<absl::StatusOr<pa_python_layout>> FindPythonLayout(const Binary& binary) {
  const ElfFile& elf = *binary.elf();
  if (elf.FindSection(".PyRuntime") == nullptr &&
      !absl::StrContains(BaseName(binary.path()), "python")) {
    return std::nullopt;
  }
  const std::optional<SymbolReader> symbols = SymbolReader::Open(elf, SHT_DYNSYM);
  const std::optional<Elf64_Sym> loop = symbols ? symbols->Find("PyEval_EvalCode") : std::nullopt;
  if (!loop) return std::nullopt;
  const uint64_t runtime = symbols->Find("_PyRuntime").value_or(Elf64_Sym{}).st_value;
  const std::optional<Elf64_Sym> version = symbols->Find("Py_Version");
  const std::optional<uint64_t> code_offset = elf.OffsetOfAddress(loop->st_value);
  std::optional<pa_python_layout> layout;
  if (runtime != 0 && version && code_offset && elf.is_64_bit()) {
    layout =
        LayoutOfVersion(ByteReader(elf.ReadAtAddress(version->st_value, 4)).Read<uint32_t>() >> 16,
                        elf.ReadAtAddress(runtime, 80));
  }
  if (!layout) {
    return Failure(
        binary.path(),
        " is a Python other than 3.11 to 3.13 with the GIL, so it has native frames only");
  }
  layout->runtime = static_cast<int64_t>(runtime - (loop->st_value - *code_offset));
  return *layout;
}

}  // namespace pmuagent
