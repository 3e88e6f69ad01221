#include "agent/target/runtimes/hotspot/layout.h"

#include <array>

#include <absl/strings/match.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"

namespace pmuagent {
namespace {

constexpr char kJvmPerfMapHint[] =
    "start it with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap`";

// The library's exported variables: the two tables, and then the offsets within their entries.
enum Export {
  kFields,
  kTypes,
  kFieldStride,
  kFieldType,
  kFieldName,
  kFieldIsStatic,
  kFieldOffset,
  kFieldAddress,
  kTypeStride,
  kTypeName,
  kTypeSize,
  kExportCount
};
constexpr std::array<const char*, kExportCount> kExportNames = {
    "gHotSpotVMStructs",
    "gHotSpotVMTypes",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset"};

// Addresses count from the `base` of bpf/runtimes/interface.h.
struct HotSpotLibrary {
  std::array<uint64_t, kExportCount> exports;
  uint64_t stub_list;  // 0 if it is stripped.
  uint64_t code;
  uint64_t code_bytes;
};

// The offset of each field and the address of each static one, under TYPE::FIELD, and the size of
// each type under its name.
class VmStructs {
 public:
  VmStructs(const HotSpotLibrary& library, uint64_t base, ProcessMemory& memory) {
    constexpr size_t kMostEntries = 8192;
    const auto value = [&](Export which) { return memory.At(base + library.exports[which]); };
    const auto text = [&](uint64_t pointer) { return memory.CString(memory.At(pointer), 96); };
    for (size_t index = 0; index < kMostEntries; ++index) {
      const uint64_t entry = value(kFields) + index * value(kFieldStride);
      const std::string type = text(entry + value(kFieldType));
      if (type.empty()) break;
      const bool is_static = memory.At<uint32_t>(entry + value(kFieldIsStatic)) != 0;
      values_[absl::StrCat(type, "::", text(entry + value(kFieldName)))] =
          memory.At(entry + value(is_static ? kFieldAddress : kFieldOffset));
    }
    for (size_t index = 0; index < kMostEntries; ++index) {
      const uint64_t entry = value(kTypes) + index * value(kTypeStride);
      const std::string type = text(entry + value(kTypeName));
      if (type.empty()) break;
      values_[type] = memory.At(entry + value(kTypeSize));
    }
  }

  uint64_t OrZero(StringView name) const {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : 0;
  }

  // That of the first name that this version has. If it has none, it is noted as missing.
  uint64_t operator()(StringView name, StringView other_name = "") {
    if (values_.contains(name)) return OrZero(name);
    if (!values_.contains(other_name)) missing_ = std::string(name);
    return OrZero(other_name);
  }

  const std::string& missing() const { return missing_; }

 private:
  absl::flat_hash_map<std::string, uint64_t> values_;
  std::string missing_;
};

void FindCodeOffsets(VmStructs& vm, pa_hotspot_layout& layout) {
  layout.block_header_bytes = vm("HeapBlock");
  layout.blob_name = vm("CodeBlob::_name");
  layout.blob_size = vm("CodeBlob::_size");
  layout.blob_frame_words = vm("CodeBlob::_frame_size");
  layout.blob_frame_complete = vm("CodeBlob::_frame_complete_offset");
  layout.blob_code_begin = vm.OrZero("CodeBlob::_code_begin");
  if (layout.blob_code_begin == 0) layout.blob_code_offset = vm("CodeBlob::_code_offset");
  layout.blob_data_offset = vm("CodeBlob::_data_offset");
  layout.blob_mutable_data = vm.OrZero("CodeBlob::_mutable_data");
  if (layout.blob_mutable_data != 0) {
    layout.blob_relocation_size = vm("CodeBlob::_relocation_size");
  } else {
    layout.nmethod_metadata_offset = vm("nmethod::_metadata_offset");
  }
  layout.nmethod_method = vm("nmethod::_method", "CompiledMethod::_method");
  layout.nmethod_compile_id = vm("nmethod::_compile_id");
  layout.nmethod_level = vm("nmethod::_comp_level");
  layout.nmethod_stub_offset = vm("nmethod::_stub_offset");
  layout.nmethod_original_pc = vm("nmethod::_orig_pc_offset");
  layout.nmethod_scopes_begin = vm.OrZero("CompiledMethod::_scopes_data_begin");
  if (layout.nmethod_scopes_begin == 0)
    layout.nmethod_scopes_offset = vm("nmethod::_scopes_data_offset");
  layout.nmethod_immutable_data = vm.OrZero("nmethod::_immutable_data");
  layout.nmethod_pcs_offset = vm("nmethod::_scopes_pcs_offset");
  layout.nmethod_pcs_end_offset = layout.nmethod_immutable_data != 0
                                      ? layout.nmethod_scopes_offset
                                      : vm("nmethod::_dependencies_offset");
  layout.pc_bytes = vm("PcDesc");
}

void FindMethodOffsets(VmStructs& vm, pa_hotspot_layout& layout) {
  layout.method_const = vm("Method::_constMethod");
  layout.const_bytes = vm("ConstMethod");
  layout.const_pool = vm("ConstMethod::_constants");
  layout.const_flags = vm("ConstMethod::_flags._flags", "ConstMethod::_flags");
  layout.const_code_size = vm("ConstMethod::_code_size");
  layout.const_name_index = vm("ConstMethod::_name_index");
  layout.pool_bytes = vm("ConstantPool");
  layout.pool_holder = vm("ConstantPool::_pool_holder");
  layout.pool_source_index = vm.OrZero("ConstantPool::_source_file_name_index");
  if (layout.pool_source_index == 0)
    layout.class_source_index = vm("InstanceKlass::_source_file_name_index");
  layout.class_name = vm("Klass::_name");
  layout.symbol_length = vm("Symbol::_length");
  layout.symbol_body = vm("Symbol::_body");
}

void FindCodeCache(VmStructs& vm, ProcessMemory& memory, pa_hotspot_layout& layout) {
  // Java 8 has one heap, and gives HotSpot's version where later ones give Java's.
  uint64_t heaps = vm.OrZero("CodeCache::_heap");
  uint32_t count = 1;
  layout.version = 8;
  if (heaps == 0) {
    const uint64_t array = memory.At(vm("CodeCache::_heaps"));
    heaps = memory.At(array + vm("GrowableArray<int>::_data"));
    count =
        memory.At<uint32_t>(array + vm("GrowableArrayBase::_len", "GenericGrowableArray::_len"));
    layout.version = memory.At<uint32_t>(vm("Abstract_VM_Version::_vm_major_version"));
  }
  const uint64_t low = vm("VirtualSpace::_low_boundary");
  for (uint32_t index = 0; index < count && index < PA_HOTSPOT_MAX_HEAPS; ++index) {
    const uint64_t heap = memory.At(heaps + index * sizeof(uint64_t));
    const uint64_t space = heap + vm("CodeHeap::_memory");
    const uint64_t start = memory.At(space + low);
    layout.heaps[index] = {start, memory.At(heap + vm("CodeHeap::_segmap") + low),
                           memory.At(space + vm("VirtualSpace::_high_boundary")) - start};
    layout.segment_shift = memory.At<uint32_t>(heap + vm("CodeHeap::_log2_segment_size")) % 32;
  }
  const uint64_t queue = memory.At(vm("AbstractInterpreter::_code"));
  layout.interpreter = memory.At(queue + vm("StubQueue::_stub_buffer"));
  layout.interpreter_bytes = memory.At<uint32_t>(queue + vm("StubQueue::_buffer_limit"));
  // Once the interpreter is generated, Java 10 and later give the rest of its buffer to other code.
  if (layout.version > 9 &&
      layout.interpreter_bytes != memory.At<uint32_t>(queue + vm("StubQueue::_queue_end")))
    layout.interpreter = 0;
  layout.call_stub_return = memory.At(vm("StubRoutines::_call_stub_return_address"));
  // Java 9 added the class's mirror to the interpreter's frames.
  layout.bytecode_slot = layout.version == 8 ? 56 : 64;
}

}  // namespace

bool IsNamedLikeHotSpot(StringView name) { return absl::StartsWith(name, "libjvm.so"); }

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizeHotSpot(const Binary& binary) {
  if (!IsNamedLikeHotSpot(BaseName(binary.path()))) return std::nullopt;
  const ElfFile& elf = *binary.elf();
  const std::optional<SymbolReader> exported = SymbolReader::Open(elf, SHT_DYNSYM);
  const Elf64_Phdr* code = FindCodeSegment(elf);
  if (!exported || code == nullptr || elf.header().e_machine != EM_X86_64)
    return UnreadableRuntime(binary.path(), "a JVM that is not for x86-64", kJvmPerfMapHint);
  const uint64_t base = code->p_vaddr - code->p_offset;
  HotSpotLibrary library{.code = code->p_offset, .code_bytes = code->p_filesz};
  for (size_t index = 0; index < kExportCount; ++index) {
    const std::optional<Elf64_Sym> symbol = exported->Find(kExportNames[index]);
    if (!symbol)
      return UnreadableRuntime(binary.path(), "a JVM other than HotSpot", kJvmPerfMapHint);
    library.exports[index] = symbol->st_value - base;
  }
  if (const std::optional<SymbolReader> all = SymbolReader::Open(elf, SHT_SYMTAB)) {
    if (const auto list = all->Find("_ZN12StubCodeDesc5_listE"))
      library.stub_list = list->st_value - base;
  }
  return PackLayout(PA_KIND_hotspot, library);
}

absl::StatusOr<pa_runtime_layout> ReadHotSpotLayout(const pa_runtime_layout& of_binary,
                                                    uint64_t base, ProcessMemory& memory) {
  const auto library = UnpackLayout<HotSpotLibrary>(of_binary);
  if (memory.At(base + library.exports[kFieldStride]) == 0)
    return absl::UnavailableError("the JVM is being loaded");
  VmStructs vm(library, base, memory);
  pa_hotspot_layout layout{.library_code = base + library.code,
                           .stub_list = library.stub_list != 0 ? base + library.stub_list : 0,
                           .library_code_bytes = static_cast<uint32_t>(library.code_bytes)};
  FindCodeOffsets(vm, layout);
  FindMethodOffsets(vm, layout);
  FindCodeCache(vm, memory, layout);
  if (!vm.missing().empty())
    return UnreadableRuntime("libjvm.so", "a JVM without " + vm.missing(), kJvmPerfMapHint);
  if (layout.interpreter == 0 || layout.call_stub_return == 0)
    return absl::UnavailableError("the JVM is starting");
  return PackLayout(PA_KIND_hotspot, layout);
}

}  // namespace pmuagent
