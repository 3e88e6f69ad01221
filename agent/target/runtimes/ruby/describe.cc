#include "agent/target/runtimes/ruby/describe.h"

#include "agent/target/runtimes/described_runtime.h"

namespace pmuagent {
namespace {

class RubyHeap {
 public:
  RubyHeap(ProcessMemory& memory, const pa_ruby_offsets& at) : memory_(memory), at_(at) {}

  // Nothing for anything but a string that can be read.
  std::optional<std::string> Text(uint64_t string) {
    constexpr uint64_t kLongestText = 512;
    constexpr uint64_t kLength = 16;
    const uint64_t flags = memory_.At(string);
    if ((flags & PA_RUBY_TYPE_MASK) != PA_RUBY_STRING) return std::nullopt;
    const bool is_embedded = (flags & PA_RUBY_EMBEDDING_FLAG) == 0;
    // At first an embedded string had its length in its flags.
    const uint64_t length = is_embedded && at_.string_embedded == kLength
                                ? flags >> 14 & 31
                                : memory_.At(string + kLength);
    std::string text = memory_.Read(
        is_embedded ? string + at_.string_embedded : memory_.At(string + at_.string_pointer),
        std::min(length, kLongestText));
    return text.empty() && length != 0 ? std::nullopt : std::optional(std::move(text));
  }

  // 0 for anything but an array.
  uint64_t Element(uint64_t array, uint64_t index) {
    const uint64_t flags = memory_.At(array);
    if ((flags & PA_RUBY_TYPE_MASK) != PA_RUBY_ARRAY) return 0;
    const uint64_t first = (flags & PA_RUBY_EMBEDDING_FLAG) != 0
                               ? array + at_.array_embedded
                               : memory_.At(array + at_.array_pointer);
    return memory_.At(first + index * sizeof(uint64_t));
  }

 private:
  ProcessMemory& memory_;
  const pa_ruby_offsets& at_;
};

// The symbols are in arrays of 512, each with a string and a Symbol.
CodeDescription DescribeCFunction(ProcessMemory& memory, const pa_ruby_layout& layout,
                                  const pa_code& code) {
  constexpr uint64_t kSymbolsInAnArray = 512;
  RubyHeap heap(memory, layout.at);
  const uint64_t id = code.identity[0];
  const uint64_t serial = id > layout.at.last_operator_id ? id >> 4 : id;
  const uint64_t symbols = heap.Element(memory.At(code.address), serial / kSymbolsInAnArray);
  const std::string name =
      heap.Text(heap.Element(symbols, serial % kSymbolsInAnArray * 2)).value_or("");
  if (name.empty() || layout.symbols == 0) return {};
  return {"", {{.name = name, .is_known_by_file = true}}, {{}}};
}

// The index tells how many entries of the table of lines begin at or before an instruction. For the
// first 54 instructions it has that number in seven bits, nine to a word. For the others it has a
// bit each, in blocks of ten words of which the last eight are the bits.
void AddRubyLines(ProcessMemory& memory, const pa_ruby_offsets& at, uint64_t body,
                  CodeDescription& description) {
  constexpr uint32_t kLongestSequence = 1 << 18;
  constexpr uint32_t kCounted = 54;
  const uint32_t size = std::min(memory.At<uint32_t>(body + at.body_size), kLongestSequence);
  const auto count = memory.At<uint32_t>(body + at.body_line_count);
  const uint64_t lines = memory.At(body + at.body_lines);
  const std::string index =
      memory.Read(memory.At(body + at.body_line_index), kCounted / 9 * 8 + (size / 512 + 1) * 80);
  const auto word = [&](uint64_t number) { return ByteReader(index, number * 8).Read<uint64_t>(); };
  CodeDescription::ScopeIndex scopes;
  uint32_t entries = 0;
  uint32_t scope = 0;
  for (uint32_t instruction = 0; instruction < size; ++instruction) {
    const uint32_t bit = instruction - kCounted;
    const uint32_t so_far =
        count == 1 ? 1
        : instruction < kCounted
            ? word(instruction / 9) >> instruction % 9 * 7 & 127
            : entries + (word(kCounted / 9 + bit / 512 * 10 + 2 + bit % 512 / 64) >> bit % 64 & 1);
    if (std::exchange(entries, so_far) != so_far && entries - 1 < count) {
      const auto line = memory.At<int32_t>(lines + uint64_t{entries - 1} * at.line_bytes);
      scope = description.InternScope({0, static_cast<uint32_t>(std::max(line, 0))}, scopes);
    }
    // A frame's pc is past the instruction that it runs.
    description.AddRow(instruction + 2, scope);
  }
}

CodeDescription DescribeSequence(ProcessMemory& memory, const pa_ruby_offsets& at,
                                 const pa_code& code) {
  RubyHeap heap(memory, at);
  const uint64_t label = memory.At(code.address + at.body_label);
  const auto first_line = memory.At<uint32_t>(code.address + at.body_first_line);
  const std::string name = heap.Text(label).value_or("");
  // It is the path, or an array of the path as it was given and the real one.
  const uint64_t paths = memory.At(code.address + at.body_path);
  const uint64_t given = heap.Element(paths, 0);
  const std::optional<std::string> text = heap.Text(given != 0 ? given : paths);
  // A path that the collector is moving cannot be read.
  if (!text) return {};
  const std::string& path = *text;
  const auto end_of_path = ByteReader(path, path.size() - 8).Read<uint64_t>();
  const uint64_t hash =
      pa_ruby_hash_of_body(first_line, memory.At<uint32_t>(code.address + at.body_size),
                           memory.At(code.address + at.body_instructions),
                           code.type == PA_RUBY_FILE ? end_of_path : paths);
  if (name.empty() || memory.At(label + 16) != code.identity[0] ||
      memory.At(label + 24) != code.identity[1] || hash != code.identity[2])
    return {};
  const uint32_t start_line = at.first_line_bytes == 8 ? first_line >> 1 : first_line;
  CodeDescription description{
      "", {{name, path.empty() ? kNamelessFile : path, start_line, true}}, {{0, start_line}}};
  AddRubyLines(memory, at, code.address, description);
  return description;
}

}  // namespace

CodeDescription DescribeRubyCode(ParserContext& /*context*/, ProcessMemory& memory,
                                 const pa_code_notice& notice) {
  const auto layout = UnpackLayout<pa_ruby_layout>(notice.layout);
  if (notice.code.type == PA_RUBY_GENERATED_CODE) return {"", {{"JIT code"}}, {{}}};
  if (notice.code.type == PA_RUBY_C_FUNCTION) return DescribeCFunction(memory, layout, notice.code);
  return DescribeSequence(memory, layout.at, notice.code);
}

}  // namespace pmuagent
