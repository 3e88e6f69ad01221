#include "agent/base/log.h"

#include <unistd.h>

#include <cstdio>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "agent/base/text.h"

namespace pmuagent {
namespace {

void Log(spdlog::level::level_enum level, StringView prefix, StringView message) {
  if (!spdlog::should_log(level)) return;
  ShowProgress("");
  spdlog::log(level, spdlog::string_view_t(absl::StrCat(prefix, Printable(message))));
}

}  // namespace

void SetUpLogging() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("pmuagent"));
  spdlog::set_pattern("%n: %v");
}

void EnableDebugLogging() { spdlog::set_level(spdlog::level::debug); }

void LogDebug(StringView message) { Log(spdlog::level::debug, "debug: ", message); }
void LogInfo(StringView message) { Log(spdlog::level::info, "", message); }
void LogWarning(StringView message) { Log(spdlog::level::warn, "warning: ", message); }
void LogError(StringView message) { Log(spdlog::level::err, "error: ", message); }

void ShowProgress(StringView text) {
  // The cursor goes back to the margin, so that a command's own output overwrites the line.
  if (isatty(STDERR_FILENO) != 0) std::fputs(absl::StrCat("\033[K", text, "\r").c_str(), stderr);
}

}  // namespace pmuagent
