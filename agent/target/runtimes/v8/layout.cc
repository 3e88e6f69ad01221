#include "agent/target/runtimes/v8/layout.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"
#include "agent/target/unwind/x86_instruction.h"

namespace pmuagent {
namespace {

constexpr char kNodePerfMapHint[] = "start it with --perf-basic-prof";

// Addresses count from the `base` of bpf/runtimes/interface.h.
struct V8Binary {
  pa_v8_layout layout;
  // The variables that say where the builtins are.
  uint64_t blob_code;
  uint64_t blob_code_size;
  uint64_t blob_data;
};

// The symbols of V8 that matter here. A constant's name is kept without its prefix, and without
// the field's type at its end, which changes from version to version.
class V8Symbols {
 public:
  explicit V8Symbols(const ElfFile& elf) : elf_(elf) {
    for (const uint32_t type : {SHT_DYNSYM, SHT_SYMTAB}) {
      const std::optional<SymbolReader> table = SymbolReader::Open(elf, type);
      if (!table || symbols_.contains(kBuiltinName)) continue;
      const std::string names = table->ReadNames();
      table->ForEach([&](const Elf64_Sym& symbol) {
        if (symbol.st_shndx != SHN_UNDEF) Add(ByteReader(names, symbol.st_name).CString(), symbol);
      });
    }
  }

  static constexpr char kBuiltinName[] = "_ZN2v88internal8Builtins4nameENS0_7BuiltinE";

  Elf64_Sym Find(StringView name) const {
    const auto found = symbols_.find(name);
    return found != symbols_.end() ? found->second : Elf64_Sym{};
  }

  std::optional<int32_t> ValueOf(StringView name) const {
    if (!symbols_.contains(name)) return std::nullopt;
    // Zeroes take no room in the file.
    return ByteReader(elf_.ReadAtAddress(Find(name).st_value, 4)).Read<int32_t>();
  }

  // That of the first name that this version has. If it has none, it is noted as missing.
  int32_t operator()(std::initializer_list<StringView> names) {
    for (const StringView name : names) {
      if (const std::optional<int32_t> value = ValueOf(name)) return *value;
    }
    missing_ = std::string(*names.begin());
    return 0;
  }

  // The variable that a short function reads. A stripped library exports only the function.
  uint64_t VariableReadBy(StringView function) {
    constexpr StringView kIndexedLoad = "\x48\x8b\x04\xc5";  // mov ADDRESS(,%rax,8), %rax
    const uint64_t start = Find(function).st_value;
    const std::string code = elf_.ReadAtAddress(start, 32);
    for (size_t at = 0; start != 0 && at < code.size();) {
      const StringView rest = StringView(code).substr(at);
      if (absl::StartsWith(rest, kIndexedLoad)) return ByteReader(rest, 4).Read<uint32_t>();
      const X86Instruction instruction = DecodeX86(rest);
      at += instruction.length;
      if (instruction.relative_operand) return start + at + *instruction.relative_operand;
      if (instruction.flow != X86Instruction::kNext) break;
    }
    missing_ = std::string(function);
    return 0;
  }

  const std::string& missing() const { return missing_; }

 private:
  void Add(StringView name, const Elf64_Sym& symbol) {
    if (absl::ConsumePrefix(&name, "v8dbg_")) {
      const size_t field = name.find("__");
      const bool has_type = absl::StartsWith(name, "class_") && field != StringView::npos;
      symbols_.emplace(name.substr(0, has_type ? name.find("__", field + 2) : field), symbol);
    } else if (absl::StartsWith(name, "_ZN2v88internal") &&
               (name == kBuiltinName || absl::StrContains(name, "CurrentEmbeddedBlob") ||
                absl::StrContains(name, "7Version6m") ||
                absl::StrContains(name, "14kBytecodeSizes"))) {
      symbols_.emplace(name, symbol);
    }
  }

  const ElfFile& elf_;
  absl::flat_hash_map<std::string, Elf64_Sym> symbols_;
  std::string missing_;
};

// Where V8 exports no constant, a field is found from its neighbour in the class's definition.
void FindFunctionOffsets(V8Symbols& v8, pa_v8_layout& layout) {
  layout.map_type = v8({"class_Map__instance_type"});
  layout.type_shared = v8({"type_SharedFunctionInfo"});
  layout.type_script = v8({"type_Script"});
  layout.type_scope = v8({"type_ScopeInfo"});
  layout.type_bytecode = v8({"type_BytecodeArray"});
  layout.function_shared = v8({"class_JSFunction__shared"});
  layout.shared_name = v8({"class_SharedFunctionInfo__name_or_scope_info"});
  layout.shared_script =
      v8({"class_SharedFunctionInfo__script", "class_SharedFunctionInfo__script_or_debug_info"});
  layout.shared_number = v8({"class_SharedFunctionInfo__flags"}) + 4;
  layout.scope_first_variable = 8 + 8 * v8({"scopeinfo_idx_first_vars"});
  layout.script_id = v8({"class_Script__line_ends"}) + 8;
  layout.script_name = v8({"class_Script__name"});
  layout.script_source = v8({"class_Script__source"});
  // One version exports the header's size rounded up to a word.
  layout.bytecode_data = layout.version < 1200 ? 54 : v8({"class_BytecodeArray__data"});
  layout.bytecode_positions = v8.ValueOf("class_BytecodeArray__wrapper").value_or(24) + 8;
}

void FindCodeOffsets(V8Symbols& v8, pa_v8_layout& layout) {
  layout.type_instructions = v8({"type_InstructionStream", "type_Code"});
  layout.instructions_start =
      v8({"class_InstructionStream__instruction_start", "class_Code__instruction_start"});
  layout.instructions_code = v8.ValueOf("type_InstructionStream") ? 8 : 0;
  layout.code_flags = v8.ValueOf("class_Code__flags").value_or(48);
  layout.code_size = v8.ValueOf("class_Code__instruction_size").value_or(56);
  // The relocations came first until they moved to the InstructionStream.
  layout.code_data = layout.version < 1200 ? 16 : 8;
  layout.code_positions = layout.code_data + 8;
  layout.kind_sparkplug = v8({"CodeKindBaseline"});
  layout.data_literals = v8.ValueOf("DeoptimizationDataLiteralArrayIndex").value_or(2);
  layout.data_inlinings = v8.ValueOf("DeoptimizationDataInliningPositionsIndex").value_or(7);
  layout.data_id = layout.data_inlinings - 2;
  layout.data_shared = layout.data_inlinings - 1;
}

}  // namespace

bool IsNamedLikeNode(StringView name) {
  return absl::StartsWith(name, "node") || absl::StartsWith(name, "libnode");
}

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeV8(const Binary& binary) {
  constexpr int kOldestVersion = 1002;
  const ElfFile& elf = *binary.elf();
  // A single executable application is node under another name, and still has this section.
  if (!IsNamedLikeNode(BaseName(binary.path())) && elf.FindSection("lpstub") == nullptr)
    return std::nullopt;
  V8Symbols v8(elf);
  const Elf64_Phdr* code = FindCodeSegment(elf);
  if (!v8.ValueOf("off_fp_function") || code == nullptr) return std::nullopt;
  V8Binary found{};
  pa_v8_layout& layout = found.layout;
  layout.version =
      v8({"_ZN2v88internal7Version6major_E"}) * 100 + v8({"_ZN2v88internal7Version6minor_E"});
  if (layout.version < kOldestVersion)
    return UnreadableRuntime(binary.path(), "a Node older than 18", kNodePerfMapHint);
  if (elf.header().e_machine != EM_X86_64 || v8({"TaggedSize"}) != 8) {
    return UnreadableRuntime(binary.path(), "a V8 that is not for x86-64 or compresses pointers",
                             kNodePerfMapHint);
  }
  FindFunctionOffsets(v8, layout);
  FindCodeOffsets(v8, layout);
  const uint64_t base = code->p_vaddr - code->p_offset;
  found.blob_code = v8.VariableReadBy("_ZN2v88internal7Isolate23CurrentEmbeddedBlobCodeEv") - base;
  found.blob_data = v8.VariableReadBy("_ZN2v88internal7Isolate23CurrentEmbeddedBlobDataEv") - base;
  found.blob_code_size =
      v8.VariableReadBy("_ZN2v88internal7Isolate27CurrentEmbeddedBlobCodeSizeEv") - base;
  layout.builtin_names = v8.VariableReadBy(V8Symbols::kBuiltinName) - base;
  // It has a row for each of the three widths of operands.
  const Elf64_Sym sizes = v8.Find("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
  layout.bytecode_sizes = sizes.st_value - base;
  layout.bytecode_count = sizes.st_size / 3;
  if (!v8.missing().empty())
    return UnreadableRuntime(binary.path(), "a V8 without " + v8.missing(), kNodePerfMapHint);
  pa_runtime_layout packed = PackLayout(PA_KIND_v8, found);
  packed.code_offset = code->p_offset;
  packed.code_bytes = code->p_filesz;
  return packed;
}

absl::StatusOr<pa_runtime_layout> ReadV8Layout(const pa_runtime_layout& of_binary, uint64_t base,
                                               ProcessMemory& memory) {
  constexpr uint64_t kBytesOfHashes = 24;
  V8Binary binary = UnpackLayout<V8Binary>(of_binary);
  const uint64_t code = memory.At(base + binary.blob_code);
  const auto bytes = memory.At<uint32_t>(base + binary.blob_code_size);
  const uint64_t data = memory.At(base + binary.blob_data);
  if (code == 0 || bytes == 0 || data == 0) return absl::UnavailableError("V8 is starting");
  binary.layout.builtin_places = data + kBytesOfHashes;
  binary.layout.builtin_names += base;
  binary.layout.bytecode_sizes += base;
  pa_runtime_layout layout = PackLayout(PA_KIND_v8, binary.layout);
  layout.code_offset = code - base;
  layout.code_bytes = bytes;
  return layout;
}

}  // namespace pmuagent
