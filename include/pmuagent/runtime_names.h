// For stored profiles: how the paths of each runtime's modules begin, and its
// `profile.frame.type` in OpenTelemetry.
#pragma once

#include <utility>

inline constexpr std::pair<const char*, const char*> kRuntimeNames[] = {
    {"[python]", "cpython"}, {"[java ", "jvm"},  {"[jvm]", "jvm"}, {"[js]", "v8js"},
    {"[js ", "v8js"},        {"[ruby]", "ruby"}, {"[php]", "php"}, {"[perl]", "perl"}};
