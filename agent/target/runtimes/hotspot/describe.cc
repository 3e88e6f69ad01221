#include "agent/target/runtimes/hotspot/describe.h"

#include <map>

#include "agent/target/runtimes/nearest_scope.h"
#include "agent/target/runtimes/runtime.h"

namespace pmuagent {
namespace {

uint64_t ClassNameOf(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t method) {
  const uint64_t pool = memory.At(memory.At(method + layout.method_const) + layout.const_pool);
  return memory.At(memory.At(pool + layout.pool_holder) + layout.class_name);
}

// As BPF's end_of_hotspot_symbol gives it.
uint64_t EndOfSymbol(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t symbol) {
  const auto length = memory.At<uint16_t>(symbol + layout.symbol_length);
  return length >= 4 ? memory.At<uint32_t>(symbol + layout.symbol_body + length - 4) : length;
}

CodeDescription DescribeInterpreted(ProcessMemory& memory, const pa_hotspot_layout& layout,
                                    const pa_code& code) {
  const JavaMethod method = ReadJavaMethod(memory, layout, code.address);
  const uint64_t constant = memory.At(code.address + layout.method_const);
  const uint64_t name = ClassNameOf(memory, layout, code.address);
  if (method.function.name.empty() || constant != code.identity[0] || name != code.identity[1] ||
      EndOfSymbol(memory, layout, name) != code.identity[2])
    return {};
  CodeDescription description{"[java interpreted]", {method.function}, {{}}};
  for (size_t index = 0; index < method.lines.size(); ++index) {
    description.AddRow(index + 1 < method.lines.size() ? method.lines[index + 1].first : UINT32_MAX,
                       description.AddScope({0, method.lines[index].second}));
  }
  return description;
}

// An nmethod has a table of pcs, each with the offset of a scope in a compressed stream. A scope is
// the offset of its caller's scope, the number of a Method in the metadata, and a bytecode index.
class CompiledMethod {
 public:
  CompiledMethod(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t blob)
      : memory_(memory), layout_(layout), blob_(blob) {}

  CodeDescription Describe() && {
    const Method& own = MethodAt(memory_.At(blob_ + layout_.nmethod_method));
    if (own.java.function.name.empty()) return {};
    const auto level = memory_.At<uint8_t>(blob_ + layout_.nmethod_level);
    description_.module = level == 0 ? "[java jni]" : level < 4 ? "[java c1]" : "[java c2]";
    description_.AddScope({own.number});
    AddRows();
    // The stubs at its end run as its callees: they lead from a call to the method that is called.
    description_.AddRow(Field(layout_.nmethod_stub_offset), 0);
    description_.AddRow(UINT32_MAX,
                        description_.AddScope({description_.AddFunction({"call stub"})}));
    return std::move(description_);
  }

 private:
  static constexpr uint32_t kMostBytes = 1 << 20;

  struct Method {
    JavaMethod java;
    uint32_t number = 0;
  };

  uint32_t Field(uint16_t offset) { return memory_.At<uint32_t>(blob_ + offset); }

  uint64_t Tables() {
    return layout_.nmethod_immutable_data != 0 ? memory_.At(blob_ + layout_.nmethod_immutable_data)
                                               : blob_;
  }

  uint64_t Scopes() {
    return layout_.nmethod_scopes_begin != 0 ? memory_.At(blob_ + layout_.nmethod_scopes_begin)
                                             : Tables() + Field(layout_.nmethod_scopes_offset);
  }

  uint64_t Metadata() {
    if (layout_.blob_mutable_data != 0)
      return memory_.At(blob_ + layout_.blob_mutable_data) + Field(layout_.blob_relocation_size);
    if (layout_.nmethod_immutable_data == 0) return blob_ + Field(layout_.nmethod_metadata_offset);
    return blob_ + Field(layout_.blob_data_offset) +
           memory_.At<uint16_t>(blob_ + layout_.nmethod_metadata_offset);
  }

  const Method& MethodAt(uint64_t address) {
    const auto [method, is_new] = methods_.try_emplace(address);
    if (is_new) {
      method->second.java = ReadJavaMethod(memory_, layout_, address);
      method->second.number = description_.AddFunction(method->second.java.function);
    }
    return method->second;
  }

  // Nothing if the stream is damaged or past the limits. A caller is written before its callee.
  std::optional<uint32_t> ScopeAt(uint32_t offset, int depth) {
    constexpr size_t kMostMethods = 2048;
    constexpr size_t kMostScopes = 65536;
    constexpr int kDeepestInlining = 128;
    if (const auto known = scopes_.find(offset); known != scopes_.end()) return known->second;
    const std::string bytes = memory_.Read(Scopes() + offset, 15);
    ByteReader reader(bytes);
    const uint32_t caller_offset = ReadJvmNumber(reader, layout_.version);
    const uint64_t method_number = ReadJvmNumber(reader, layout_.version);
    // The method's entry is 0, and its bytecodes count from 1.
    const uint32_t bytecode = std::max(ReadJvmNumber(reader, layout_.version), 1U) - 1;
    if (!reader.ok() || caller_offset >= offset || depth == kDeepestInlining ||
        methods_.size() >= kMostMethods || scopes_.size() >= kMostScopes)
      return std::nullopt;
    const std::optional<uint32_t> caller =
        caller_offset != 0 ? ScopeAt(caller_offset, depth + 1) : CodeDescription::kNoCaller;
    const Method& method =
        MethodAt(memory_.At(Metadata() + (method_number - 1) * sizeof(uint64_t)));
    if (!caller || method.java.function.name.empty()) return std::nullopt;
    return scopes_[offset] = description_.InternScope(
               {method.number, method.java.LineAt(bytecode), *caller}, distinct_);
  }

  // With -XX:+DebugNonSafepoints the JVM also records scopes that lead to no local variables.
  bool IsSafepoint(uint32_t offset) {
    const std::string bytes = memory_.Read(Scopes() + offset, 20);
    ByteReader reader(bytes);
    for (int skipped = 0; skipped < 3; ++skipped) ReadJvmNumber(reader, layout_.version);
    return ReadJvmNumber(reader, layout_.version) != 0;
  }

  // An entry is about the instruction that ends at its pc. Those at both ends have no scope.
  std::vector<RecordedScope> ReadPcs(uint32_t code) {
    struct Entry {
      uint32_t pc;
      uint32_t scope;
    };
    const uint32_t start = Field(layout_.nmethod_pcs_offset);
    const std::string table = memory_.ReadNow(
        Tables() + start, std::min(Field(layout_.nmethod_pcs_end_offset) - start, kMostBytes));
    // The prologue is the method's own, whatever is inlined after it.
    std::vector<RecordedScope> recorded{
        {code + memory_.At<int16_t>(blob_ + layout_.blob_frame_complete), 0, true}};
    for (size_t at = 0; at < table.size();
         at += std::max<size_t>(layout_.pc_bytes, sizeof(Entry))) {
      const auto entry = ByteReader(table, at).Read<Entry>();
      if (entry.scope == 0) continue;
      const std::optional<uint32_t> scope = ScopeAt(entry.scope, 0);
      if (!scope) break;
      recorded.push_back({code + entry.pc, *scope, !IsSafepoint(entry.scope)});
    }
    return recorded;
  }

  void AddRows() {
    const uint32_t code = layout_.blob_code_begin != 0
                              ? memory_.At(blob_ + layout_.blob_code_begin) - blob_
                              : Field(layout_.blob_code_offset);
    const std::vector<RecordedScope> recorded = ReadPcs(code);
    const std::string instructions = memory_.ReadNow(
        blob_ + code, std::min(Field(layout_.nmethod_stub_offset) - code, kMostBytes));
    for (const CodeDescription::Row& row : FindNearestScopes(instructions, code, recorded))
      description_.AddRow(row.end, row.scope);
  }

  ProcessMemory& memory_;
  const pa_hotspot_layout& layout_;
  const uint64_t blob_;
  CodeDescription description_;
  std::map<uint64_t, Method> methods_;
  absl::flat_hash_map<uint32_t, uint32_t> scopes_;  // By offset in the stream.
  CodeDescription::ScopeIndex distinct_;
};

// A few blobs hold many stubs each, which a list names. An entry has the next entry, the stub's
// group, its name, in Java 8 an index, and then its start and its end.
CodeDescription DescribeStubs(ProcessMemory& memory, const pa_hotspot_layout& layout,
                              const pa_code& code) {
  constexpr int kMostStubs = 2048;
  const std::string name = memory.CString(memory.At(code.address + layout.blob_name));
  if (name.empty() || memory.At(code.address + layout.blob_name) != code.identity[0]) return {};
  CodeDescription description{"[java stub]", {{name}}, {{}}};
  std::map<uint64_t, uint64_t> entries;  // By the stub's offset in the blob.
  const uint64_t start = layout.version == 8 ? 32 : 24;
  uint64_t entry = memory.At(layout.stub_list);
  for (int count = 0; entry != 0 && count < kMostStubs; ++count, entry = memory.At(entry)) {
    const uint64_t offset = memory.At(entry + start) - code.address;
    if (offset < code.identity[1]) entries[offset] = entry;
  }
  for (const auto& [offset, stub] : entries) {
    const uint32_t function = description.AddFunction({memory.CString(memory.At(stub + 16))});
    description.AddRow(offset, 0);
    description.AddRow(memory.At(stub + start + 8) - code.address,
                       description.AddScope({function}));
  }
  return description;
}

}  // namespace

CodeDescription DescribeHotSpotCode(ParserContext& /*context*/, ProcessMemory& memory,
                                    const pa_code_notice& notice) {
  const auto layout = UnpackLayout<pa_hotspot_layout>(notice.layout);
  const pa_code& code = notice.code;
  if (code.type == PA_HOTSPOT_INTERPRETED) return DescribeInterpreted(memory, layout, code);
  if (code.type == PA_HOTSPOT_STUB) return DescribeStubs(memory, layout, code);
  const uint64_t name =
      ClassNameOf(memory, layout, memory.At(code.address + layout.nmethod_method));
  if (memory.At<uint32_t>(code.address + layout.nmethod_compile_id) != code.identity[0] ||
      EndOfSymbol(memory, layout, name) != code.function)
    return {};
  return CompiledMethod(memory, layout, code.address).Describe();
}

}  // namespace pmuagent
