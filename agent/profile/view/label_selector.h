// A selector of labels in the syntax of Prometheus and Pyroscope:
// `{service_name="cart",host=~"a.*"}`. `report` applies it to stored windows, or sends it to a
// server.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/base/status.h"

namespace re2 {
class RE2;
}

namespace pmuagent {

using LabelSet = std::map<std::string, std::string>;

class LabelSelector {
 public:
  // The braces and the quotes may be left out. An empty selector matches everything.
  static absl::StatusOr<LabelSelector> Parse(StringView text);

  bool is_empty() const { return matchers_.empty(); }
  // A label that is absent has the empty value.
  bool Matches(const LabelSet& labels) const;
  // In its full syntax, and asking for exactly these values too.
  std::string ToString(const LabelSet& more = {}) const;

 private:
  struct Matcher {
    std::string name;
    std::string relation;
    std::string value;
    std::shared_ptr<const re2::RE2> pattern;
  };

  std::vector<Matcher> matchers_;
};

}  // namespace pmuagent
