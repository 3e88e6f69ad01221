// Writes a command's results to a file or to stdout. It runs on the main thread.
#pragma once

#include <functional>
#include <string>

#include "agent/base/status.h"

namespace pmuagent {

// Content that is made a piece at a time, so that a large output is never held in memory whole.
using TextSink = std::function<void(StringView piece)>;
using TextProducer = std::function<void(const TextSink& sink)>;

// Tells before a long run whether WriteWholeFile could write `path`.
absl::Status CheckWritable(const std::string& path);

// Replaces `path` with `content`, or leaves it as it was. Under sudo the file belongs to the user
// who ran sudo.
absl::Status WriteWholeFile(const std::string& path, StringView content);
absl::Status WriteWholeFile(const std::string& path, const TextProducer& content);

absl::Status WriteStdout(StringView content);
absl::Status WriteStdout(const TextProducer& content);

}  // namespace pmuagent
