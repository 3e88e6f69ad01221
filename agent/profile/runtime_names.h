// Tells which runtime a frame or a stack is of, by the names that OpenTelemetry gives to runtimes.
#pragma once

#include "agent/profile/profile.h"
#include "pmuagent/runtime_names.h"

namespace pmuagent {

inline constexpr StringView kNativeCode = "native";

inline StringView RuntimeOf(const Module& module) {
  for (const auto& [prefix, name] : kRuntimeNames) {
    if (module.path.starts_with(prefix)) return name;
  }
  return kNativeCode;
}

// That of its innermost frame which has one.
inline StringView RuntimeOf(const Profile& profile, const Stack& stack) {
  for (size_t depth = stack.locations.size(); depth-- > 0;) {
    const Module& module = profile.modules[profile.locations[stack.locations[depth]].module];
    if (module.path.starts_with('[') && RuntimeOf(module) != kNativeCode) return RuntimeOf(module);
  }
  return kNativeCode;
}

}  // namespace pmuagent
