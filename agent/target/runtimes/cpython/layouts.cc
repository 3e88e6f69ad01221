#include "agent/target/runtimes/cpython/layouts.h"

#include <array>
#include <bit>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"
#include "agent/target/runtimes/runtime.h"

namespace pmuagent {
namespace {

constexpr pa_python_offsets kPythonOffsets[] = {
#include "agent/target/runtimes/cpython/offsets.inc"
};

constexpr pa_python_offsets kPlacesInDebugOffsets[] = {
#include "agent/target/runtimes/cpython/debug_offsets.inc"
};

// Versions before 3.11 export no number, so they are told by what they added.
uint32_t FindPythonVersion(const ElfFile& elf, const BinaryFacts& facts) {
  if (const uint64_t address = facts.Exported("Py_Version").st_value) {
    const auto packed = ByteReader(elf.ReadAtAddress(address, 4)).Read<uint32_t>();
    return (packed >> 24) * 100 + (packed >> 16 & 0xff);
  }
  if (facts.Exported("PyModule_AddObjectRef").st_value != 0) return 310;
  if (facts.Exported("PyFrame_GetCode").st_value != 0) return 309;
  return facts.Exported("PyConfig_Read").st_value != 0 ? 308 : 0;
}

// `runtime` is the start of _PyRuntime. From 3.13 on it has a cookie, the version, whether the
// build is free-threaded, and the offsets.
std::optional<pa_python_offsets> FindPythonOffsets(uint32_t version, StringView runtime) {
  const bool tells_offsets = absl::StartsWith(runtime, "xdebugpy");
  const bool is_free_threaded = tells_offsets && ByteReader(runtime, 16).Read<uint64_t>() != 0;
  const pa_python_offsets* usual =
      FindVersion(kPythonOffsets, version + (is_free_threaded ? PA_PYTHON_FREE_THREADED : 0));
  const pa_python_offsets* places = FindVersion(kPlacesInDebugOffsets, version);
  if (usual == nullptr || (places != nullptr) != tells_offsets) return std::nullopt;
  if (places == nullptr) return *usual;
  using Fields = std::array<uint16_t, sizeof(pa_python_offsets) / sizeof(uint16_t)>;
  auto fields = std::bit_cast<Fields>(*usual);
  for (size_t index = 1; index < fields.size(); ++index) {
    if (const uint16_t place = std::bit_cast<Fields>(*places)[index])
      fields[index] = ByteReader(runtime, place).Read<uint64_t>();
  }
  auto offsets = std::bit_cast<pa_python_offsets>(fields);
  offsets.runtime_interpreter += 8;  // The main interpreter follows the list's head.
  return offsets;
}

}  // namespace

std::optional<absl::StatusOr<pa_python_layout>> FindPythonLayout(const Binary& binary) {
  const ElfFile& elf = *binary.elf();
  if (elf.FindSection(".PyRuntime") == nullptr &&
      !absl::StrContains(BaseName(binary.path()), "python")) {
    return std::nullopt;
  }
  const BinaryFacts facts(elf);
  if (facts.Exported("PyEval_EvalCode").st_value == 0) return std::nullopt;
  const uint64_t runtime = facts.Exported("_PyRuntime").st_value;
  const std::optional<pa_python_offsets> offsets =
      FindPythonOffsets(FindPythonVersion(elf, facts), elf.ReadAtAddress(runtime, 1024));
  if (!offsets || runtime == 0 || !elf.is_64_bit())
    return UnreadableRuntime(binary.path(), "a Python other than 3.8 to 3.15", "");
  pa_python_layout layout{*offsets, {}, facts.FromBase(runtime)};
  // Later versions keep on the C stack something that marks each call of the loop.
  if (offsets->version < 310)
    facts.FindParts(facts.Exported("_PyEval_EvalFrameDefault").st_value, layout.code.entry);
  return layout;
}

}  // namespace pmuagent
