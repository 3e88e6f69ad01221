#include "agent/target/symbols/go_names.h"

namespace pmuagent {

void AddGoNames(const GoTable& table, const std::vector<uint64_t>& addresses,
                std::vector<CodeName>& names) {
  for (size_t index = 0; index < addresses.size(); ++index) {
    const uint64_t address = addresses[index];
    for (const GoTable::Function& function : table.FunctionsIn(address, address + 1)) {
      const auto value_in = [&](uint32_t values) -> int64_t {
        for (const GoTable::Value& entry : table.ValuesOf(function, values)) {
          if (address < entry.end) return entry.value;
        }
        return -1;
      };
      const int64_t line = value_in(function.lines);
      if (line < 0) continue;  // Padding, or C code between Go functions.
      CodeName& name = names[index];
      if (name.empty() || name.front().line == 0) {
        name = {
            {"", table.FileName(function, value_in(function.files)), static_cast<uint32_t>(line)}};
      }
      name.front().start_line = function.start_line;
      name.front().function = table.NameOf(function);
    }
  }
}

}  // namespace pmuagent
