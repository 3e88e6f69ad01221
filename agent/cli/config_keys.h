// Reads the text of a config file into keys and values.
#pragma once

#include <string>
#include <vector>

#include <CLI/CLI.hpp>

namespace pmuagent {

// An empty list or table is a key with no values. It throws CLI::ConfigError, since CLI11 is its
// caller's caller.
std::vector<CLI::ConfigItem> ReadConfigKeys(const std::string& text);

}  // namespace pmuagent
