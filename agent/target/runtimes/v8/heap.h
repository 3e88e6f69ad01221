// Reads strings, scripts and functions from the heap of a V8, in the sandbox. Addresses here are
// those of objects, without V8's tag.
#pragma once

#include <map>

#include "agent/target/process/process_memory.h"
#include "agent/target/runtimes/code_description.h"
#include "agent/target/runtimes/v8/shared.h"

namespace pmuagent {

// Where each line of a script begins. The parser keeps these from job to job.
struct ScriptLines {
  // By the process, the script's id and the length of its source.
  using Key = std::tuple<uint64_t, uint64_t, uint32_t>;
  std::map<Key, std::shared_ptr<std::vector<uint32_t>>> starts;
  size_t count = 0;
};

struct JsFunction {
  SourceFunction function;  // Its name is empty if it cannot be read.
  std::shared_ptr<const std::vector<uint32_t>> line_starts;
  int32_t lines_before = 0;

  // The line of an offset in the script; 0 if it is not known.
  uint32_t LineAt(int64_t position) const;
};

class V8Heap {
 public:
  V8Heap(ProcessMemory& memory, const pa_v8_layout& layout, uint64_t image, ScriptLines& lines)
      : memory_(memory), layout_(layout), image_(image), lines_(lines) {}

  ProcessMemory& memory() { return memory_; }
  const pa_v8_layout& layout() const { return layout_; }

  // The object that a field points to, also weakly; 0 if it holds a number.
  uint64_t Object(uint64_t field);
  int32_t Number(uint64_t field) { return memory_.At<int32_t>(field + 4); }
  uint64_t Element(uint64_t array, uint64_t index) {
    return Object(array + PA_V8_FIRST_ELEMENT + 8 * index);
  }
  // UINT16_MAX if there is no object.
  uint16_t TypeOf(uint64_t object);
  // The content of a ByteArray.
  std::string Bytes(uint64_t array);

  // In these two, `shared` is a SharedFunctionInfo. The id is the one that BPF makes,
  // read afresh.
  uint64_t CurrentIdOf(uint64_t shared);
  JsFunction ReadFunction(uint64_t shared);

  // Whether each pointer that was followed is still as it was. If not, the collector has moved an
  // object, and all that was read is dropped so that it can be read afresh.
  bool HeldStill();

 private:
  // Where the characters of a flat string are.
  struct Characters {
    uint64_t address = 0;
    uint32_t count = 0;
    uint32_t width = 1;
  };

  bool IsString(uint64_t object);
  Characters FindCharacters(uint64_t string);
  // In UTF-8, and cut off if it is long. Empty for anything but a string.
  std::string Text(uint64_t string, int depth = 0);
  std::shared_ptr<const std::vector<uint32_t>> LineStarts(uint64_t script);
  // The function's name, and where it begins in its script or -1.
  std::pair<std::string, int32_t> ReadScope(uint64_t scope);

  ProcessMemory& memory_;
  const pa_v8_layout& layout_;
  const uint64_t image_;
  ScriptLines& lines_;
  absl::flat_hash_map<uint64_t, uint64_t> followed_;  // The words, by their addresses.
  std::vector<ScriptLines::Key> new_scripts_;
};

}  // namespace pmuagent
