// The names in one piece of a runtime's code, such as a compiled method. A runtime makes these in
// the sandbox, and DescribedCode keeps them.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"

namespace pmuagent {

struct SourceFunction {
  std::string name;
  std::string file;
  uint32_t start_line = 0;
  bool is_known_by_file = false;  // As in NamedCall.

  auto Members() { return std::tie(name, file, start_line, is_known_by_file); }
  PMUAGENT_KEY(SourceFunction, name, file, start_line, is_known_by_file)
};

struct CodeDescription {
  static constexpr uint32_t kNoCaller = UINT32_MAX;

  // A function at a line. If it is inlined, its caller is an earlier scope.
  struct Scope {
    uint32_t function = 0;
    uint32_t line = 0;
    uint32_t caller = kNoCaller;
  };
  // The positions from the previous row's end up to this one's are in that scope.
  struct Row {
    uint32_t end = 0;
    uint32_t scope = 0;
  };

  std::string module;
  std::vector<SourceFunction> functions;
  // Positions beyond the last row are in the first scope. Empty if the code could not be read.
  std::vector<Scope> scopes;
  std::vector<Row> rows;

  auto Members() { return std::tie(module, functions, scopes, rows); }

  // These return the number of what they add.
  uint32_t AddFunction(SourceFunction function) {
    functions.push_back(std::move(function));
    return functions.size() - 1;
  }
  uint32_t AddScope(const Scope& scope) {
    scopes.push_back(scope);
    return scopes.size() - 1;
  }

  // Adds the scope unless the index has an equal one.
  using ScopeIndex = absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint32_t>, uint32_t>;
  uint32_t InternScope(const Scope& scope, ScopeIndex& index) {
    const auto [same, is_new] = index.try_emplace({scope.function, scope.line, scope.caller});
    if (is_new) same->second = AddScope(scope);
    return same->second;
  }

  // Rows must come in order. One that ends no later than the last is ignored.
  void AddRow(uint32_t end, uint32_t scope) {
    if (!rows.empty() && end <= rows.back().end) return;
    if (!rows.empty() && rows.back().scope == scope) rows.pop_back();
    rows.push_back({end, scope});
  }
};

}  // namespace pmuagent
