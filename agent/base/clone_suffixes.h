// What compilers add to a function's name when they copy or split it, as regular expressions.
// Reports show all the pieces as the one function. Probes go only on whole copies, since a call
// enters those.
#pragma once

namespace pmuagent {

inline constexpr char kWholeCopySuffix[] = R"(\.(?:constprop|isra|lto_priv|llvm|__uniq)\.\d+)";
inline constexpr char kSplitPartSuffix[] = R"(\.cold(?:\.\d+)?|\.part\.\d+)";

}  // namespace pmuagent
