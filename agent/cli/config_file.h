// Turns the keys of the daemon's config file into options. CLI11 calls it while it parses the
// command line.
#pragma once

#include <set>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/cli/config_keys.h"

namespace pmuagent {

// TOML whose keys are the long options, in any letter case and with `_` or `-`. A table `[labels]`
// goes to `labels`, since those of the command line add to it. An unknown key is an error.
class ConfigFormat : public CLI::ConfigTOML {
 public:
  ConfigFormat(const CLI::App& app, std::vector<std::string>& labels)
      : app_(app), labels_(labels) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    constexpr size_t kMaxBytes = 1 << 20;
    std::string text(kMaxBytes + 1, '\0');
    text.resize(file.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
    if (text.size() > kMaxBytes) throw CLI::ConfigError("the config file is larger than 1 MiB");
    if (text.find('\0') != std::string::npos)
      throw CLI::ConfigError("the config file is not text in UTF-8");
    // The first comes with text that was copied from a web page.
    absl::StrReplaceAll({{"\u00a0", " "}, {"\r\n", "\n"}, {"\r", "\n"}}, &text);
    std::vector<CLI::ConfigItem> keys =
        ReadConfigKeys(std::string(absl::StripPrefix(text, "\ufeff")));
    std::vector<CLI::ConfigItem> items;
    std::set<const CLI::Option*> seen;
    for (CLI::ConfigItem& item : keys) {
      const std::string key =
          absl::StrReplaceAll(absl::AsciiStrToLower(item.fullname()), {{"_", "-"}});
      if (key == "label" || key == "labels") {
        labels_.insert(labels_.end(), item.inputs.begin(), item.inputs.end());
      } else if (key.starts_with("labels.") && item.parents.size() == 1) {
        const CLI::Option* option = app_.get_option_no_throw("--" + key.substr(key.find('.') + 1));
        if (option != nullptr && option->get_configurable()) {
          throw CLI::ConfigError("the config file has the option '" + item.name +
                                 "' in [labels]; move it above that line");
        }
        for (const std::string& value : item.inputs) labels_.push_back(item.name + "=" + value);
      } else {
        if (!seen.insert(OptionOf(key)).second)
          throw CLI::ConfigError("the config file has the key '" + key + "' twice");
        if (item.inputs.empty()) {
          RefuseIfTarget(key);
          continue;
        }
        const bool is_outranked = (key == "frequency" && app_.count("--period") != 0) ||
                                  (key == "period" && app_.count("--frequency") != 0);
        if (!is_outranked) items.push_back({{}, key, std::move(item.inputs)});
      }
    }
    return items;
  }

 private:
  static void RefuseIfTarget(const std::string& key) {
    if (std::set<std::string>{"pid", "tid", "comm", "cgroup", "cpu", "run-as"}.contains(key))
      throw CLI::ConfigError("the config file's '" + key +
                             "' is empty; give it a value or remove the line");
  }

  const CLI::Option* OptionOf(const std::string& key) const {
    std::vector<std::string> known;
    for (const CLI::Option* option : app_.get_options()) {
      if (!option->get_configurable() || option == app_.get_config_ptr()) continue;
      if (option->check_lname(key)) return option;
      known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
    // What follows a key, or is too long for one, may be a secret that was put in the wrong place.
    constexpr size_t kLongestKeyBytes = 24;
    std::string word = key.substr(0, key.find_first_of(" \t:"));
    if (word.size() > kLongestKeyBytes) word = word.substr(0, 4) + "…";
    throw CLI::ConfigError(word != key
                               ? "the config file's line for '" + word + "' is not KEY = VALUE"
                               : "the config file has an unknown key '" + key + "'" +
                                     SuggestNearest(key, known));
  }

  const CLI::App& app_;
  std::vector<std::string>& labels_;
};

}  // namespace pmuagent
