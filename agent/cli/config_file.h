#pragma once

#include <fcntl.h>

#include <set>
#include <sstream>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"

namespace pmuagent {

// TOML whose keys are the long options, in any letter case and with `_` or `-`. A table `[labels]`
// gives --label. An unknown key is an error.
class ConfigFormat : public CLI::ConfigTOML {
 public:
  explicit ConfigFormat(const CLI::App& app) : app_(app) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    constexpr size_t kMaxBytes = 1 << 20;
    std::string text(kMaxBytes + 1, '\0');
    text.resize(file.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
    if (text.size() > kMaxBytes) throw CLI::ConfigError("the config file is larger than 1 MiB");
    if (text.find('\0') != std::string::npos)
      throw CLI::ConfigError("the config file is not text in UTF-8");
    std::istringstream lines(
        absl::StrReplaceAll(absl::StripPrefix(text, "\ufeff"), {{"\r", "\n"}}));
    std::vector<CLI::ConfigItem> items;
    CLI::ConfigItem labels{.name = "label"};
    std::set<const CLI::Option*> seen;
    for (CLI::ConfigItem& item : CLI::ConfigTOML::from_config(lines)) {
      if (item.name == "++" || item.name == "--") continue;  // A table's start and end.
      const std::string key =
          absl::StrReplaceAll(absl::AsciiStrToLower(item.fullname()), {{"_", "-"}});
      if (key == "label" || key == "labels") {
        labels.inputs.insert(labels.inputs.end(), item.inputs.begin(), item.inputs.end());
      } else if (key.starts_with("labels.") && item.parents.size() == 1) {
        for (const std::string& value : item.inputs)
          labels.inputs.push_back(item.name + "=" + value);
      } else {
        if (!seen.insert(OptionOf(key)).second)
          throw CLI::ConfigError("the config file has the key '" + key + "' twice");
        items.push_back({{}, key, std::move(item.inputs)});
      }
    }
    if (!labels.inputs.empty()) items.push_back(std::move(labels));
    return items;
  }

 private:
  const CLI::Option* OptionOf(const std::string& key) const {
    std::vector<std::string> known;
    for (const CLI::Option* option : app_.get_options()) {
      if (!option->get_configurable() || option == app_.get_config_ptr()) continue;
      if (option->check_lname(key)) return option;
      known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
    // What follows a key may be a secret that was put in the wrong place.
    const std::string word = key.substr(0, std::min<size_t>(key.find_first_of(" \t:"), 60));
    throw CLI::ConfigError(word != key
                               ? "the config file's line for '" + word + "' is not KEY = VALUE"
                               : "the config file has an unknown key '" + key + "'" +
                                     SuggestNearest(key, known));
  }

  const CLI::App& app_;
};

}  // namespace pmuagent
