// Writes warnings, errors and progress to stderr. Any thread may log.
#pragma once

#include "agent/base/status.h"

// Everything that is not a result goes to stderr through these, as one printable line each.
namespace pmuagent {

void SetUpLogging();
void EnableDebugLogging();

void LogDebug(StringView message);
void LogInfo(StringView message);
void LogWarning(StringView message);
void LogError(StringView message);

// Rewrites the last line of a terminal; the next message, or an empty text, removes it.
void ShowProgress(StringView text);

}  // namespace pmuagent
