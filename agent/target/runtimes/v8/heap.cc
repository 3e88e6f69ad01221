#include "agent/target/runtimes/v8/heap.h"

#include <algorithm>

#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/described_runtime.h"

namespace pmuagent {
namespace {

// A string's type is made of these bits, and its fields are the same in every version.
constexpr uint16_t kFirstTypeOfNoString = 128;
constexpr uint16_t kOneByteBit = 8;
constexpr uint16_t kRepresentationMask = 7;
enum Representation { kSequential = 0, kConcatenated = 1, kExternal = 2, kSliced = 3, kThin = 5 };
constexpr uint64_t kStringLength = 12;
constexpr uint64_t kStringFirst = 16;   // Its characters, or the string that has them.
constexpr uint64_t kStringSecond = 24;  // Its second half, its offset, or its external characters.

constexpr uint32_t kLongestText = 512;

}  // namespace

uint32_t JsFunction::LineAt(int64_t position) const {
  if (!line_starts || line_starts->empty() || position < 0) return 0;
  return lines_before + (std::ranges::upper_bound(*line_starts, position) - line_starts->begin());
}

uint64_t V8Heap::Object(uint64_t field) {
  const uint64_t word = memory_.At(field);
  if ((word & 1) == 0) return 0;
  followed_.emplace(field, word);
  return word & ~3ULL;
}

bool V8Heap::HeldStill() {
  memory_.ForgetPages();
  const bool held_still = std::ranges::all_of(std::exchange(followed_, {}), [&](const auto& field) {
    return memory_.At(field.first) == field.second;
  });
  for (const ScriptLines::Key& script : std::exchange(new_scripts_, {})) {
    if (!held_still) lines_.starts.erase(script);
  }
  if (!held_still) memory_.ForgetPages();
  return held_still;
}

uint16_t V8Heap::TypeOf(uint64_t object) {
  if (object == 0) return UINT16_MAX;
  // While the collector moves an object, the address of the copy stands in place of its map.
  const uint64_t map = Object(object) != 0 ? Object(object) : Object(memory_.At(object));
  return map != 0 ? memory_.At<uint16_t>(map + layout_.map_type) : UINT16_MAX;
}

std::string V8Heap::Bytes(uint64_t array) {
  constexpr uint32_t kMostBytes = 1 << 20;
  return array != 0 ? memory_.Read(array + PA_V8_FIRST_ELEMENT,
                                   std::min<uint32_t>(Number(array + 8), kMostBytes))
                    : "";
}

bool V8Heap::IsString(uint64_t object) { return TypeOf(object) < kFirstTypeOfNoString; }

V8Heap::Characters V8Heap::FindCharacters(uint64_t string) {
  constexpr int kMostIndirections = 4;
  const auto count = memory_.At<uint32_t>(string + kStringLength);
  uint64_t skipped = 0;
  for (int step = 0; step < kMostIndirections && IsString(string); ++step) {
    const uint16_t type = TypeOf(string);
    const uint32_t width = (type & kOneByteBit) != 0 ? 1 : 2;
    switch (type & kRepresentationMask) {
      case kSequential:
        return {string + kStringFirst + skipped * width, count, width};
      case kExternal:
        return {memory_.At(string + kStringSecond) + skipped * width, count, width};
      case kSliced:
        skipped += static_cast<uint32_t>(Number(string + kStringSecond));
        break;
      case kConcatenated:
        if (memory_.At<uint32_t>(Object(string + kStringSecond) + kStringLength) != 0) return {};
        break;
      default:
        break;
    }
    string = Object(string + kStringFirst);
  }
  return {};
}

std::string V8Heap::Text(uint64_t string, int depth) {
  constexpr int kDeepestConcatenation = 6;
  if (!IsString(string) || depth > kDeepestConcatenation) return "";
  const Characters characters = FindCharacters(string);
  if (characters.address == 0 && (TypeOf(string) & kRepresentationMask) == kConcatenated) {
    return (Text(Object(string + kStringFirst), depth + 1) +
            Text(Object(string + kStringSecond), depth + 1))
        .substr(0, kLongestText);
  }
  return WideToUtf8(
      memory_.Read(characters.address, std::min(characters.count, kLongestText) * characters.width),
      characters.width);
}

std::shared_ptr<const std::vector<uint32_t>> V8Heap::LineStarts(uint64_t script) {
  constexpr uint32_t kLongestSource = 64 << 20;
  constexpr uint32_t kCharactersAtOnce = 32 << 10;
  constexpr size_t kMostLines = 2 << 20;
  const Characters source = FindCharacters(Object(script + layout_.script_source));
  if (lines_.count > kMostLines) lines_ = {};
  const ScriptLines::Key key{image_, Number(script + layout_.script_id), source.count};
  auto& starts = lines_.starts[key];
  if (starts) return starts;
  new_scripts_.push_back(key);
  starts = std::make_shared<std::vector<uint32_t>>(1, 0);
  for (uint32_t done = 0; done < source.count; done += kCharactersAtOnce) {
    const size_t bytes = size_t{std::min(source.count - done, kCharactersAtOnce)} * source.width;
    const std::string text = memory_.ReadNow(source.address + uint64_t{done} * source.width, bytes);
    if (text.size() != bytes || source.count > kLongestSource || starts->size() > kMostLines) {
      *starts = {};
      break;
    }
    for (size_t at = text.find('\n'); at != std::string::npos; at = text.find('\n', at + 1)) {
      if (source.width == 1 || (at % 2 == 0 && text[at + 1] == 0))
        starts->push_back(done + at / source.width + 1);
    }
  }
  if (source.count == 0) starts->clear();
  lines_.count += starts->size() + 32;
  return starts;
}

// A ScopeInfo has two lists of its context's variables, of which the first is one table if it is
// long. Then come the function's name, a number, and the name that V8 has inferred. The function's
// start follows those, or in later versions comes before the lists.
std::pair<std::string, int32_t> V8Heap::ReadScope(uint64_t scope) {
  constexpr uint64_t kVariableCount = 24;
  constexpr uint64_t kEarlyStart = 32;
  const uint64_t count = static_cast<uint32_t>(Number(scope + kVariableCount));
  const uint64_t first = scope + layout_.scope_first_variable;
  const uint64_t name = first + 8 * (count + (count == 0 || IsString(Object(first)) ? count : 1));
  std::string text = Text(Object(name));
  if (text.empty()) text = Text(Object(name + 16));
  const uint64_t start =
      layout_.scope_first_variable > kEarlyStart ? scope + kEarlyStart : name + 24;
  return {text, Object(start) == 0 ? Number(start) : -1};
}

uint64_t V8Heap::CurrentIdOf(uint64_t shared) {
  const uint64_t script = memory_.AtNow(shared + layout_.shared_script) - 1;
  return memory_.AtNow(script + layout_.script_id) |
         memory_.AtNow<uint32_t>(shared + layout_.shared_number);
}

JsFunction V8Heap::ReadFunction(uint64_t shared) {
  constexpr uint64_t kScriptLineOffset = 24;
  if (TypeOf(shared) != layout_.type_shared) return {};
  const uint64_t name_or_scope = Object(shared + layout_.shared_name);
  auto [name, start] = TypeOf(name_or_scope) == layout_.type_scope
                           ? ReadScope(name_or_scope)
                           : std::pair(Text(name_or_scope), -1);
  const uint64_t script = Object(shared + layout_.shared_script);
  if (TypeOf(script) != layout_.type_script) return {{name}};
  JsFunction read{{}, LineStarts(script), Number(script + kScriptLineOffset)};
  const bool is_whole_script = memory_.At<uint32_t>(shared + layout_.shared_number) == 0;
  read.function.start_line = read.LineAt(is_whole_script ? 0 : start);
  read.function.file = std::string(absl::StripPrefix(
      WithoutSecretsOfUrls(Text(Object(script + layout_.script_name))), "file://"));
  if (read.function.file.empty()) read.function.file = kNamelessFile;
  if (is_whole_script) name = "<script>";
  if (name.empty()) name = absl::StrCat("<anonymous:", read.function.start_line, ">");
  read.function.name = name;
  read.function.is_known_by_file = true;
  return read;
}

}  // namespace pmuagent
