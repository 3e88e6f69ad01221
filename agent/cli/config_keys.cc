#include "agent/cli/config_keys.h"

#include <toml++/toml.h>

#include <sstream>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "agent/base/status.h"

namespace pmuagent {
namespace {

class TomlFlattener {
 public:
  explicit TomlFlattener(const std::string& text) : lines_(absl::StrSplit(text, '\n')) {}

  void AddTable(const toml::table& table, std::vector<std::string> parents,
                std::vector<CLI::ConfigItem>& items) const {
    for (const auto& [key, node] : table) {
      if (node.is_table()) {
        parents.emplace_back(key.str());
        AddTable(*node.as_table(), parents, items);
        parents.pop_back();
        continue;
      }
      CLI::ConfigItem item{parents, std::string(key.str())};
      AddValues(node, item);
      if (!item.inputs.empty()) items.push_back(std::move(item));
    }
  }

 private:
  void AddValues(const toml::node& node, CLI::ConfigItem& item) const {
    if (node.is_table()) {
      throw CLI::ConfigError(
          absl::StrCat("line ", node.source().begin.line,
                       " of the config file has a table in a list; write KEY = VALUE"));
    }
    if (node.is_array()) {
      for (const toml::node& element : *node.as_array()) AddValues(element, item);
    } else if (node.is_string()) {
      item.inputs.push_back(node.as_string()->get());
    } else if (node.is_integer() && item.parents.empty()) {
      item.inputs.push_back(absl::StrCat(node.as_integer()->get()));
    } else {
      item.inputs.push_back(AsWritten(node));
    }
  }

  // A label `release = 1.10` must not become 1.1. Columns count characters, not bytes.
  std::string AsWritten(const toml::node& node) const {
    const toml::source_position begin = node.source().begin;
    std::string text;
    size_t column = 0;
    for (const char byte : lines_.at(begin.line - 1)) {
      if ((byte & 0xc0) != 0x80) ++column;
      if (column < begin.column) continue;
      if (StringView(",]}#").find(byte) != StringView::npos) break;
      text += byte;
    }
    return std::string(absl::StripAsciiWhitespace(text));
  }

  const std::vector<StringView> lines_;
};

// CLI11 reads no array of several lines, and takes a `#` inside quotes for a comment.
std::string OneKeyToALine(StringView text) {
  std::string joined;
  bool is_in_array = false;
  for (const StringView line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    size_t end = 0;
    for (; end < line.size() && line[end] != '#'; ++end) {
      if (line[end] == '"' || line[end] == '\'') {
        end = std::min(line.find(line[end], end + 1), line.size());
      } else if (line[end] == ']') {
        is_in_array = false;
      } else if (line[end] == '[') {
        is_in_array |= absl::EndsWith(absl::StripTrailingAsciiWhitespace(line.substr(0, end)), "=");
      }
    }
    absl::StrAppend(&joined, absl::StripAsciiWhitespace(line.substr(0, end)));
    if (is_in_array) continue;
    if (joined.ends_with(",]")) joined.erase(joined.size() - 2, 1);
    joined += '\n';
  }
  if (is_in_array) throw CLI::ConfigError("the config file has a [ that is not closed");
  return joined;
}

}  // namespace

ConfigKeys ReadConfigKeys(const std::string& text) {
  ConfigKeys keys;
  try {
    TomlFlattener(text).AddTable(toml::parse(text), {}, keys.items);
  } catch (const toml::parse_error& error) {
    keys.line_that_is_not_toml = error.source().begin.line;
    std::istringstream lines(OneKeyToALine(text));
    CLI::ConfigTOML loose;
    keys.items = loose.comment('\0')->from_config(lines);
    // These mark a table's start and end.
    std::erase_if(keys.items, [](const CLI::ConfigItem& item) {
      return item.name == "++" || item.name == "--";
    });
  }
  return keys;
}

}  // namespace pmuagent
