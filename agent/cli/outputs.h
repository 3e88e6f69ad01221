// Chooses a format for each output, and writes a profile in it. It runs on the main thread.
#pragma once

#include <string>
#include <vector>

#include "agent/base/status.h"
#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

inline constexpr char kDefaultProfile[] = "pmuagent.pb.gz";

enum class Format { kText, kFolded, kJson, kPprof, kPgo, kHtml, kSvg, kSpeedscope, kFirefox };

struct Output {
  Format format = Format::kText;
  std::string path;  // Empty for stdout. May hold `{event}`.
};

// The files of `-o`, each checked to be writable; or stdout, if there are none.
absl::StatusOr<std::vector<Output>> PlanOutputs(const std::vector<std::string>& paths,
                                                StringView stdout_format);

// A .pgo file is pprof too.
bool Writes(const std::vector<Output>& outputs, Format format);

// Of stdout; 0 if that is no terminal.
size_t TerminalWidth();

absl::Status WriteText(const Output& output, StringView text);

// Writes kDefaultProfile, and keeps the one before as `.old`.
absl::Status SaveDefaultProfile(const Profile& profile, const View& view);

struct OutputFile {
  std::string path;
  ValueChoice value;
};

// One, or one for each event if the path holds `{event}`.
std::vector<OutputFile> FilesOf(const Output& output, const Profile& profile, const View& view);

// Writes every output that can be written, and returns the first failure.
absl::Status WriteOutputs(const std::vector<Output>& outputs, const Profile& profile,
                          const View& view);

}  // namespace pmuagent
