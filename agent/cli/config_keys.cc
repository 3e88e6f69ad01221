#include "agent/cli/config_keys.h"

#include <re2/re2.h>
#include <toml++/toml.h>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

class TomlFlattener {
 public:
  explicit TomlFlattener(const std::string& text) : lines_(absl::StrSplit(text, '\n')) {}

  void AddTable(const toml::table& table, std::vector<std::string> parents,
                std::vector<CLI::ConfigItem>& items) const {
    for (const auto& [key, node] : table) {
      if (node.is_table() && !node.as_table()->empty()) {
        parents.emplace_back(key.str());
        AddTable(*node.as_table(), parents, items);
        parents.pop_back();
        continue;
      }
      CLI::ConfigItem item{parents, std::string(key.str())};
      if (!node.is_table()) AddValues(node, item);
      items.push_back(std::move(item));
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

std::string Quoted(StringView typed) {
  static const RE2 quotes(R"(^\s*["'“”‘’]?|["'“”‘’]?\s*$)");
  std::string value(typed);
  RE2::GlobalReplace(&value, quotes, "");
  return "\"" + absl::StrReplaceAll(WithoutSecretsOfUrls(value), {{"\\", "\\\\"}, {"\"", "\\\""}}) +
         "\"";
}

// The line as TOML has it, or nothing if it is no key with a value. The message goes to a log, so a
// value that may be a secret is not repeated.
std::string Corrected(const std::string& line) {
  static const RE2 pair(R"(\s*(?:--)?([\w.-]{1,24})\s*[=:]\s*(\S.{0,200}?)(?:\s+[#;].*)?\s*)");
  static const RE2 secret("(?i)token|pass|secret|key|auth");
  std::string key;
  std::string value;
  if (!RE2::FullMatch(line, pair, &key, &value) || value == "[") return "";
  if (RE2::PartialMatch(key, secret)) return key + " = \"…\"";
  if (!value.starts_with('[') || !value.ends_with(']')) return key + " = " + Quoted(value);
  std::vector<std::string> elements =
      absl::StrSplit(value.substr(1, value.size() - 2), ',', absl::SkipWhitespace());
  for (std::string& element : elements) element = Quoted(element);
  return absl::StrCat(key, " = [", absl::StrJoin(elements, ", "), "]");
}

}  // namespace

std::vector<CLI::ConfigItem> ReadConfigKeys(const std::string& text) {
  std::vector<CLI::ConfigItem> items;
  try {
    TomlFlattener(text).AddTable(toml::parse(text), {}, items);
  } catch (const toml::parse_error& error) {
    const size_t number = error.source().begin.line;
    const std::vector<std::string> lines = absl::StrSplit(text, '\n');
    const std::string corrected = number - 1 < lines.size() ? Corrected(lines[number - 1]) : "";
    const std::string start =
        absl::StrCat("line ", number, " of the config file is not valid TOML");
    if (error.description().find("redefine") != std::string_view::npos)
      throw CLI::ConfigError(start + ", since its key or table is there twice; keep one");
    throw CLI::ConfigError(
        corrected.empty() ? start + "; write KEY = \"VALUE\", or KEY = [\"A\", \"B\"] for a list"
                          : start + "; write it as " + corrected);
  }
  return items;
}

}  // namespace pmuagent
