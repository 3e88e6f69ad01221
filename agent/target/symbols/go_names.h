// Names addresses in Go programs, also stripped ones.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/target/elf/go_table.h"
#include "agent/target/symbols/code_name.h"

namespace pmuagent {

// Gives the addresses that lie in Go functions their names, and their lines if they have none yet.
void AddGoNames(const GoTable& table, const std::vector<uint64_t>& addresses,
                std::vector<CodeName>& names);

}  // namespace pmuagent
