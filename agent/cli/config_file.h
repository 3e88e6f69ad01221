#pragma once

#include <re2/re2.h>

#include <set>
#include <sstream>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"

namespace pmuagent {

// TOML whose keys are the long options, in any letter case and with `_` or `-`. A table `[labels]`
// goes to `labels`, since those of the command line add to it. An unknown key is an error.
class ConfigFormat : public CLI::ConfigTOML {
 public:
  ConfigFormat(const CLI::App& app, std::vector<std::string>& labels) : app_(app), labels_(labels) {
    comment('\0');
  }

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    constexpr size_t kMaxBytes = 1 << 20;
    std::string text(kMaxBytes + 1, '\0');
    text.resize(file.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
    if (text.size() > kMaxBytes) throw CLI::ConfigError("the config file is larger than 1 MiB");
    if (text.find('\0') != std::string::npos)
      throw CLI::ConfigError("the config file is not text in UTF-8");
    absl::StrReplaceAll({{"\u00a0", " "}}, &text);  // Copied from a web page.
    std::istringstream lines(OneKeyToALine(absl::StripPrefix(text, "\ufeff")));
    std::vector<CLI::ConfigItem> items;
    std::set<const CLI::Option*> seen;
    for (CLI::ConfigItem& item : CLI::ConfigTOML::from_config(lines)) {
      if (item.name == "++" || item.name == "--") continue;  // A table's start and end.
      const std::string key =
          absl::StrReplaceAll(absl::AsciiStrToLower(item.fullname()), {{"_", "-"}});
      if (key == "label" || key == "labels") {
        if (!item.inputs.empty() && item.inputs.front().starts_with('{'))
          throw CLI::ConfigError("the config file has labels in braces; write a [labels] table");
        labels_.insert(labels_.end(), item.inputs.begin(), item.inputs.end());
      } else if (key.starts_with("labels.") && item.parents.size() == 1) {
        if (app_.get_option_no_throw("--" + key.substr(key.find('.') + 1)) != nullptr) {
          throw CLI::ConfigError("the config file has the option '" + item.name +
                                 "' in [labels]; move it above that line");
        }
        for (const std::string& value : item.inputs) labels_.push_back(item.name + "=" + value);
      } else {
        if (!seen.insert(OptionOf(key)).second)
          throw CLI::ConfigError("the config file has the key '" + key + "' twice");
        const bool is_outranked = (key == "frequency" && app_.count("--period") != 0) ||
                                  (key == "period" && app_.count("--frequency") != 0);
        if (!is_outranked) items.push_back({{}, key, std::move(item.inputs)});
      }
    }
    return items;
  }

 private:
  // CLI11 reads no array of several lines, and takes a `#` inside quotes for a comment.
  static std::string OneKeyToALine(StringView text) {
    const RE2 code(R"(^(?:[^"'#]|"[^"]*"|'[^']*')*)", RE2::Latin1);
    const RE2 open_array(R"(=\s*\[(?:[^"'\]]|"[^"]*"|'[^']*')*$)", RE2::Latin1);
    std::string joined;
    std::string line;
    for (const StringView part : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
      re2::StringPiece kept;
      code.Match({part.data(), part.size()}, 0, part.size(), RE2::ANCHOR_START, &kept, 1);
      const bool has_comment = part.substr(kept.size(), 1) == "#";
      absl::StrAppend(&line,
                      absl::StripAsciiWhitespace(has_comment ? part.substr(0, kept.size()) : part));
      if (line.size() < 65536 && RE2::PartialMatch(line, open_array)) continue;
      if (line.ends_with(",]")) line.erase(line.size() - 2, 1);
      joined += std::exchange(line, "") + "\n";
    }
    if (!line.empty()) throw CLI::ConfigError("the config file has a [ that is not closed");
    return joined;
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
