// Adds up a profile by function and source line, for the page's source view.
#pragma once

#include <map>
#include <string>

#include "agent/profile/analysis/histogram.h"

namespace pmuagent {

struct SourceLine {
  Columns self;
  Columns with_callees;  // A stack counts once for a line.
};

// By the function's name as in a flame graph, then by file and by line.
using LinesByFile = std::map<std::string, std::map<uint32_t, SourceLine>>;
std::map<std::string, LinesByFile> AddUpSourceLines(const Profile& profile,
                                                    bool with_inlined_calls);

// The text of some lines, by file and by line.
using SourceTexts = std::map<std::string, std::map<uint32_t, std::string>>;

}  // namespace pmuagent
