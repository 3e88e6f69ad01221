// Turns mangled symbols into the names of the source code. It runs in the sandbox.
#pragma once

#include <string>

namespace pmuagent {

// C++ without parameter lists, as perf shows it, and Rust in both manglings without hashes. Any
// other name, and one that would grow beyond reason, is returned as it is.
std::string Demangle(const std::string& symbol);

}  // namespace pmuagent
