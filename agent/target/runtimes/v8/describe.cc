#include "agent/target/runtimes/v8/describe.h"

#include "agent/target/runtimes/nearest_scope.h"
#include "agent/target/runtimes/runtime.h"
#include "agent/target/runtimes/v8/deopt_points.h"

namespace pmuagent {
namespace {

V8Position UnpackPosition(uint64_t bits, uint32_t code_offset) {
  const bool is_in_cpp = (bits & 1) != 0;
  return {code_offset, is_in_cpp ? -1 : static_cast<int32_t>(bits >> 1 & 0x3fffffff) - 1,
          static_cast<int32_t>(bits >> 31 & 0xffff) - 1};
}

// The table of builtins has an offset and a length at the start of each entry. How long an entry is
// shows in where the second builtin's offset stands. The table of names has three words for each.
CodeDescription DescribeBuiltins(V8Heap& heap, uint32_t code_bytes) {
  constexpr uint64_t kMostBuiltins = 8192;
  constexpr uint64_t kLongestEntry = 64;
  ProcessMemory& memory = heap.memory();
  const uint64_t table = heap.layout().builtin_places;
  uint64_t stride = 8;
  while (stride < kLongestEntry &&
         memory.At<uint32_t>(table + stride) - memory.At<uint32_t>(table + 4) > 128)
    stride += 4;
  std::map<uint32_t, std::pair<uint32_t, std::string>> builtins;
  for (uint64_t index = 0; index < kMostBuiltins; ++index) {
    const auto start = memory.At<uint32_t>(table + index * stride);
    const auto length = memory.At<uint32_t>(table + index * stride + 4);
    const std::string name = memory.CString(memory.At(heap.layout().builtin_names + index * 24));
    if (name.empty() || start >= code_bytes || length > code_bytes - start || start % 32 != 0)
      break;
    builtins.try_emplace(start, start + length, "Builtins_" + name);
  }
  if (builtins.empty()) return {};
  CodeDescription description{"[js builtin]", {{}}, {{}}};
  for (const auto& [start, builtin] : builtins) {
    description.AddRow(builtin.first,
                       description.AddScope({description.AddFunction({builtin.second})}));
  }
  return description;
}

// The lines of a function's bytecode. A position is an offset in it, plus 1.
CodeDescription DescribeBytecode(V8Heap& heap, uint64_t shared, uint64_t bytecode) {
  const JsFunction function = heap.ReadFunction(shared);
  if (function.function.name.empty()) return {};
  CodeDescription description{"[js]", {function.function}, {{}}};
  if (heap.TypeOf(bytecode) != heap.layout().type_bytecode) return description;
  description.module = "[js ignition]";
  // V8 may have left the table for later, and put something that is no array there.
  const uint64_t table = heap.Object(bytecode + heap.layout().bytecode_positions);
  uint32_t scope = 0;
  for (const V8Position& position : DecodeV8Positions(heap.Bytes(table), heap.layout().version)) {
    if (description.rows.empty()) description.scopes[0].line = function.function.start_line;
    description.AddRow(position.code_offset + 1, scope);
    const uint32_t line = function.LineAt(position.script_offset);
    if (line != description.scopes[scope].line) scope = description.AddScope({0, line});
  }
  description.AddRow(UINT32_MAX, scope);
  return description;
}

// Sparkplug's table has the length of the prologue, and then that of each bytecode's instructions.
CodeDescription DescribeSparkplug(V8Heap& heap, uint64_t code, uint64_t shared) {
  constexpr uint8_t kLastPrefix = 3;  // The first bytecodes widen the next one's operands.
  constexpr uint32_t kLongestBytecode = 1 << 20;
  const pa_v8_layout& layout = heap.layout();
  const uint64_t array = heap.Object(code + layout.code_data);
  CodeDescription description = DescribeBytecode(heap, shared, array);
  description.module = "[js sparkplug]";
  const std::vector<CodeDescription::Row> lines = std::exchange(description.rows, {});
  const size_t count = layout.bytecode_count;
  const std::string sizes = heap.memory().Read(layout.bytecode_sizes, 3 * count);
  const std::string bytecode = heap.memory().Read(
      array + layout.bytecode_data, std::min<uint32_t>(heap.Number(array + 8), kLongestBytecode));
  const std::string table = heap.Bytes(heap.Object(code + layout.code_positions));
  ByteReader lengths(table);
  uint32_t end = lengths.Uleb();
  description.AddRow(end, 0);
  auto line = lines.begin();
  for (ByteReader reader(bytecode); !reader.done() && !lengths.done();) {
    const size_t start = reader.position();
    while (line != lines.end() && line->end <= start + 1) ++line;
    const auto first = reader.Read<uint8_t>();
    const size_t prefix = first <= kLastPrefix ? 1 : 0;
    const size_t index = prefix != 0 ? (1 + first % 2) * count + reader.Read<uint8_t>() : first;
    if (line == lines.end() || index >= sizes.size() || sizes[index] <= 0) break;
    reader.Seek(start + prefix + sizes[index]);
    end += lengths.Uleb();
    description.AddRow(end, line->scope);
  }
  return description;
}

// The deoptimisation data lists the inlined calls, each with its place in its caller and with the
// index of its function among the literals.
class OptimizedCode {
 public:
  OptimizedCode(V8Heap& heap, uint64_t code)
      : heap_(heap), code_(code), data_(heap.Object(code + heap.layout().code_data)) {}

  // -1 is the function that was compiled.
  uint64_t SharedOf(int32_t literal) {
    const pa_v8_layout& layout = heap_.layout();
    const uint64_t shared =
        literal < 0 ? heap_.Element(data_, layout.data_shared)
                    : heap_.Element(heap_.Element(data_, layout.data_literals), literal);
    // Later versions wrap it in another object.
    return heap_.TypeOf(shared) == layout.type_shared ? shared : heap_.Object(shared + 8);
  }

  CodeDescription Describe(uint64_t instructions, bool is_maglev) && {
    const pa_v8_layout& layout = heap_.layout();
    const Function& own = FunctionOf(-1);
    if (own.js.function.name.empty()) return {};
    description_.module = is_maglev ? "[js maglev]" : "[js turbofan]";
    uint32_t scope = description_.AddScope({own.number, own.js.function.start_line});
    inlinings_ = heap_.Bytes(heap_.Element(data_, layout.data_inlinings));
    const std::string positions = heap_.Bytes(heap_.Object(code_ + layout.code_positions));
    if (positions.empty() && is_maglev) AddRowsOfDeoptPoints(instructions);
    for (const V8Position& position : DecodeV8Positions(positions, layout.version)) {
      description_.AddRow(position.code_offset, scope);
      if (position.script_offset >= 0) scope = ScopeOf(position, 0);
    }
    description_.AddRow(UINT32_MAX, scope);
    return std::move(description_);
  }

 private:
  struct Function {
    JsFunction js;
    uint32_t number = 0;
  };

  // The safepoints follow the instructions, and the object of those has the relocations.
  void AddRowsOfDeoptPoints(uint64_t instructions) {
    constexpr uint32_t kMostBytes = 1 << 20;
    constexpr uint64_t kRelocations = 16;
    const pa_v8_layout& layout = heap_.layout();
    ProcessMemory& memory = heap_.memory();
    const uint32_t size = std::min(memory.At<uint32_t>(code_ + layout.code_size), kMostBytes);
    const MaglevCode code{
        memory.Read(instructions, size),
        static_cast<uint32_t>(
            heap_.Number(data_ + PA_V8_FIRST_ELEMENT + 8ULL * (layout.data_inlinings + 1))),
        memory.Read(instructions + size, size),
        heap_.Bytes(heap_.Object(instructions - layout.instructions_start + kRelocations))};
    std::vector<RecordedScope> recorded;
    for (const V8Position& point : FindDeoptPoints(code, layout.version))
      recorded.push_back({point.code_offset, ScopeOf(point, 0)});
    for (const CodeDescription::Row& row : FindNearestScopes(code.instructions, 0, recorded))
      description_.AddRow(row.end, row.scope);
  }

  const Function& FunctionOf(int32_t literal) {
    const auto [function, is_new] = functions_.try_emplace(literal);
    if (!is_new) return function->second;
    function->second.js = heap_.ReadFunction(SharedOf(literal));
    function->second.number = description_.AddFunction(function->second.js.function);
    return function->second;
  }

  uint32_t ScopeOf(const V8Position& position, int depth) {
    constexpr int kDeepestInlining = 64;
    constexpr size_t kMostFunctions = 1024;
    struct Inlining {
      uint64_t position;
      int32_t literal;
    };
    Inlining inlining{0, -1};
    uint32_t caller = CodeDescription::kNoCaller;
    if (position.inlining >= 0) {
      ByteReader reader(inlinings_, position.inlining * sizeof(Inlining));
      inlining = reader.Read<Inlining>();
      if (!reader.ok() || depth == kDeepestInlining || functions_.size() >= kMostFunctions)
        return 0;
      caller = ScopeOf(UnpackPosition(inlining.position, 0), depth + 1);
    }
    const Function& function = FunctionOf(inlining.literal);
    return description_.InternScope(
        {function.number, function.js.LineAt(position.script_offset), caller}, scopes_);
  }

  V8Heap& heap_;
  const uint64_t code_;
  const uint64_t data_;
  std::string inlinings_;
  CodeDescription description_;
  std::map<int32_t, Function> functions_;
  CodeDescription::ScopeIndex scopes_;
};

// The function may have been collected at any time until its description was complete.
CodeDescription IfStillThere(V8Heap& heap, uint64_t shared, uint64_t id, const auto& describe) {
  if (heap.CurrentIdOf(shared) != id) return {};
  CodeDescription description = describe();
  return heap.CurrentIdOf(shared) == id ? std::move(description) : CodeDescription{};
}

CodeDescription DescribeCompiled(V8Heap& heap, const pa_code& notice) {
  const pa_v8_layout& layout = heap.layout();
  const uint64_t object = notice.address - layout.instructions_start;
  const uint64_t code =
      layout.instructions_code != 0 ? heap.Object(object + layout.instructions_code) : object;
  if (heap.TypeOf(object) != layout.type_instructions ||
      heap.memory().At<uint32_t>(code + layout.code_size) != notice.identity[0])
    return {};
  const uint32_t kind = heap.memory().At<uint8_t>(code + layout.code_flags) & PA_V8_KIND_MASK;
  if (kind == layout.kind_sparkplug) {
    const uint64_t shared = notice.identity[2];
    return IfStillThere(heap, shared, notice.identity[1],
                        [&] { return DescribeSparkplug(heap, code, shared); });
  }
  // What else V8 compiles as a program runs is nearly all regular expressions.
  if (kind < layout.kind_sparkplug) return {"[js builtin]", {{"RegExp or stub"}}, {{}}};
  const uint64_t data = heap.Object(code + layout.code_data);
  if (heap.memory().At(data + PA_V8_FIRST_ELEMENT + 8ULL * layout.data_id) != notice.identity[1])
    return {};
  OptimizedCode optimized(heap, code);
  const uint64_t shared = optimized.SharedOf(-1);
  return IfStillThere(heap, shared, notice.function, [&] {
    return std::move(optimized).Describe(notice.address, kind == layout.kind_sparkplug + 1U);
  });
}

}  // namespace

// An entry is two differences from the one before: in the code, and in the packed position.
std::vector<V8Position> DecodeV8Positions(StringView table, uint32_t version) {
  constexpr uint32_t kFirstVersionWithTwoFlags = 1308;
  std::vector<V8Position> positions;
  uint32_t code_offset = 0;
  uint64_t bits = 0;
  for (ByteReader reader(table); !reader.done();) {
    code_offset += reader.Uleb() >> (version >= kFirstVersionWithTwoFlags ? 2 : 1);
    const uint64_t step = reader.Uleb();
    bits += step >> 1 ^ -(step & 1);
    // The first entry of bytecode is about the function's entry, at offset -1.
    if (reader.ok()) positions.push_back(UnpackPosition(bits, std::max<int32_t>(code_offset, 0)));
  }
  return positions;
}

CodeDescription DescribeV8Code(ParserContext& context, ProcessMemory& memory,
                               const pa_code_notice& notice) {
  const auto layout = UnpackLayout<pa_v8_layout>(notice.layout);
  V8Heap heap(memory, layout, notice.image, context.Kept<ScriptLines>());
  const pa_code& code = notice.code;
  if (code.type == PA_V8_BUILTINS) return DescribeBuiltins(heap, notice.layout.code_bytes);
  constexpr int kMostAttempts = 3;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    CodeDescription description =
        code.type == PA_V8_COMPILED
            ? DescribeCompiled(heap, code)
            : IfStillThere(heap, code.address, code.identity[0],
                           [&] { return DescribeBytecode(heap, code.address, code.identity[1]); });
    if (heap.HeldStill()) return description;
  }
  return {};
}

}  // namespace pmuagent
