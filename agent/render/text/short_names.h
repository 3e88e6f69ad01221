// Shortens names and wraps sentences for a terminal.
#pragma once

#include <string>

#include "agent/base/status.h"

namespace pmuagent {

// Leaves out, only as far as needed: parameters, template arguments from the innermost, outer
// namespaces, and then the middle.
std::string ShortName(StringView name, size_t width);

// Breaks longer lines between words. A width of 0 breaks none.
std::string WrapLines(StringView text, size_t width);

}  // namespace pmuagent
