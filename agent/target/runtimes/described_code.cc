#include "agent/target/runtimes/described_code.h"

#include <algorithm>

#include "pmuagent/code_notices.h"

namespace pmuagent {

bool DescribedCode::Touch(uint64_t id) const {
  const auto code = codes_.find(id);
  if (code != codes_.end()) code->second.use = Use::kRecent;
  return code != codes_.end();
}

bool DescribedCode::HasRoom(uint64_t image) const {
  const auto own = bytes_by_image_.find(image);
  return bytes_ < kBudgetBytes &&
         (own == bytes_by_image_.end() || own->second < kMostBytesOfAProcess);
}

template <typename Functions>
void DescribedCode::Keep(uint64_t id, Code code, const Functions& functions) {
  size_t bytes = sizeof(code) + code.scopes.size() * sizeof(code.scopes[0]) +
                 code.rows.size() * sizeof(code.rows[0]);
  for (CodeDescription::Scope& scope : code.scopes) {
    const SourceFunction& function = functions[scope.function];
    const uint32_t count = functions_.size();
    scope.function = functions_.Intern(function);
    if (functions_.size() > count)
      bytes += sizeof(function) + function.name.size() + function.file.size();
  }
  bytes_ += bytes;
  bytes_by_image_[code.image] += bytes;
  codes_.emplace(id, std::move(code));
}

void DescribedCode::Add(uint64_t id, uint64_t image, CodeDescription description) {
  constexpr size_t kLongestModule = 32;
  constexpr size_t kMostModules = 64;
  const auto& [module, functions, scopes, rows] = description;
  if (scopes.empty() || codes_.contains(id) || !HasRoom(image)) return;
  if (module.size() > kLongestModule || modules_.Find(module) == kMostModules) return;
  for (size_t index = 0; index < scopes.size(); ++index) {
    const CodeDescription::Scope& scope = scopes[index];
    if (scope.function >= functions.size() ||
        (scope.caller >= index && scope.caller != CodeDescription::kNoCaller))
      return;
  }
  if (std::ranges::any_of(rows, [&](auto& row) { return row.scope >= description.scopes.size(); }))
    return;
  Keep(id, {image, modules_.Intern(module), Use::kRecent, scopes, rows}, functions);
}

RuntimeFrame DescribedCode::NameOf(uint64_t frame) const {
  constexpr size_t kDeepestInlining = 128;
  RuntimeFrame named{.address = frame & PA_POSITION_MASK};
  if (!Touch(frame & PA_CODE_ID_MASK)) return named;
  const Code& code = codes_.at(frame & PA_CODE_ID_MASK);
  named.module = modules_[code.module];
  const auto row =
      std::ranges::upper_bound(code.rows, named.address, {}, &CodeDescription::Row::end);
  for (uint32_t index = row != code.rows.end() ? row->scope : 0;
       index != CodeDescription::kNoCaller && named.name.size() < kDeepestInlining;
       index = code.scopes[index].caller) {
    const SourceFunction& function = functions_[code.scopes[index].function];
    named.name.push_back({function.name, function.file, code.scopes[index].line,
                          function.start_line, function.is_known_by_file});
  }
  std::ranges::reverse(named.name);
  return named;
}

bool DescribedCode::Age() {
  const auto is_marked = [](const auto& entry) { return entry.second.use == Use::kMarked; };
  if (std::ranges::any_of(codes_, is_marked)) {
    DescribedCode old = std::exchange(*this, {});
    modules_ = std::move(old.modules_);
    for (auto& entry : old.codes_) {
      if (!is_marked(entry)) Keep(entry.first, std::move(entry.second), old.functions_);
    }
  }
  const bool holds_much = bytes_ >= kBudgetBytes / 16;
  for (auto& [id, code] : codes_)
    code.use = holds_much && code.use == Use::kIdle ? Use::kMarked : Use::kIdle;
  return std::ranges::any_of(codes_, is_marked);
}

}  // namespace pmuagent
