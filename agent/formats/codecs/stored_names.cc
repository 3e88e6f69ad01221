#include "agent/formats/codecs/stored_names.h"

#include <re2/re2.h>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/profile/model/names.h"
#include "pmuagent/runtime_names.h"

namespace pmuagent {

// A path may have brackets of its own, so the search begins before the file's name.
void SplitStoredName(Call& call) {
  const StringView name = call.function;
  if (!absl::EndsWith(name, ")")) return;
  const size_t bracket = name.rfind(" (", name.size() - BaseName(call.file).size() - 3);
  if (bracket == StringView::npos || bracket == 0) return;
  Call split = call;
  split.function.resize(bracket);
  split.telling_parts = 1 + std::ranges::count(name.substr(bracket), '/');
  split.needs_start_line =
      call.start_line != 0 && absl::EndsWith(name, absl::StrCat(":", call.start_line, ")"));
  if (NameOf(split) == name) call = std::move(split);
}

bool ConsumeKernelSuffix(StringView& name) {
  return name != kKernelSuffix && absl::ConsumeSuffix(&name, kKernelSuffix);
}

Module ModuleFromStored(std::string path, std::string build_id) {
  Module module{std::move(path), std::move(build_id)};
  for (const auto& [prefix, runtime] : kRuntimeNames) {
    if (module.path.starts_with(prefix)) module.runtime = runtime;
  }
  return module;
}

Subject SubjectFromStored(const std::string& text) {
  static const RE2 command(
      "(?s)(a part of |the target of )?(?:`(.+)`(?:, (.*))?|several commands)");
  static const RE2 quoted("(?s)'(?:[^']*/)?([^'/]*)'(?: .*)?");
  static const RE2 plain("(?s)(perf record|[^ ]*)(?: .*)?");
  std::string before;
  std::string line;
  Subject subject;
  if (!RE2::FullMatch(text, command, &before, &line, &subject.description))
    return {.description = text};
  subject.kind = before.empty()           ? Subject::kRuns
                 : before == "a part of " ? Subject::kPartOfRuns
                                          : Subject::kTargetOfTool;
  std::string program;
  if (RE2::FullMatch(line, quoted, &program)) {
    subject.program = "'" + program + "'";
  } else if (RE2::FullMatch(line, plain, &program)) {
    subject.program = std::string(BaseName(program));
  }
  subject.KeepCommandLine(line);
  return subject;
}

}  // namespace pmuagent
