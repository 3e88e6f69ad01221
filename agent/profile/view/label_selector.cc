#include "agent/profile/view/label_selector.h"

#include <re2/re2.h>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace pmuagent {

absl::StatusOr<LabelSelector> LabelSelector::Parse(StringView text) {
  static const RE2 one(
      R"re(\s*([a-zA-Z_][\w.]*)\s*(=~|!~|!=|==?)\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,"'{}]+))\s*(?:,\s*|$))re");
  StringView inner = absl::StripAsciiWhitespace(text);
  if (absl::StartsWith(inner, "{") && absl::ConsumeSuffix(&inner, "}")) inner.remove_prefix(1);
  inner = absl::StripAsciiWhitespace(inner);
  LabelSelector selector;
  for (re2::StringPiece rest(inner.data(), inner.size()); !rest.empty();) {
    Matcher& matcher = selector.matchers_.emplace_back();
    std::string quoted;
    std::string raw;
    std::string bare;
    if (!RE2::Consume(&rest, one, &matcher.name, &matcher.relation, &quoted, &raw, &bare)) {
      return UsageError("'", text.substr(0, 200), "' is not a selector; write it like ",
                        R"('{service_name="cart",host=~"web-.*"}')");
    }
    if (matcher.name.find('.') != std::string::npos)
      return UsageError("no label is called '", matcher.name,
                        "'; they have _ for a dot, as in service_name");
    // A pattern's own backslashes are often typed once.
    if (!absl::CUnescape(quoted, &matcher.value)) matcher.value = quoted;
    matcher.value += raw + bare;
    if (matcher.relation == "==") matcher.relation = "=";
    if (!matcher.relation.ends_with('~')) continue;
    matcher.pattern = std::make_shared<RE2>(matcher.value, RE2::Quiet);
    if (!matcher.pattern->ok())
      return UsageError("the selector's pattern for ", matcher.name,
                        " is wrong: ", matcher.pattern->error(), "; `.*` matches any text");
  }
  return selector;
}

bool LabelSelector::Matches(const LabelSet& labels) const {
  return std::ranges::all_of(matchers_, [&](const Matcher& matcher) {
    const std::string value = labels.contains(matcher.name) ? labels.at(matcher.name) : "";
    return (matcher.pattern ? RE2::FullMatch(value, *matcher.pattern) : value == matcher.value) ==
           matcher.relation.starts_with('=');
  });
}

std::string LabelSelector::ToString(const LabelSet& more) const {
  std::vector<std::string> parts;
  const auto add = [&](StringView name, StringView relation, StringView value) {
    parts.push_back(absl::StrCat(
        name, relation, "\"",
        absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\""));
  };
  for (const Matcher& matcher : matchers_) add(matcher.name, matcher.relation, matcher.value);
  for (const auto& [name, value] : more) add(name, "=", value);
  return absl::StrCat("{", absl::StrJoin(parts, ","), "}");
}

}  // namespace pmuagent
