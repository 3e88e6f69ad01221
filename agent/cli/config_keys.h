// Reads the text of a config file into keys and values. ConfigFormat calls it, and then decides
// what the keys mean.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

namespace pmuagent {

struct ConfigKeys {
  std::vector<CLI::ConfigItem> items;
  // Set if the text is not TOML. It has then been read by the looser rules of release 0.1, under
  // which a value needs no quotes and a backslash is a plain character.
  std::optional<size_t> line_that_is_not_toml;
};

// It throws CLI::ConfigError, since CLI11 is its caller's caller.
ConfigKeys ReadConfigKeys(const std::string& text);

}  // namespace pmuagent
