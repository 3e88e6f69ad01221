#include "agent/cli/outputs.h"

#include <array>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/formats/folded.h"
#include "agent/formats/profile_json.h"
#include "agent/formats/text_report.h"

namespace pmuagent {
namespace {

constexpr StringView kEventField = "{event}";

struct FormatEntry {
  Format format;
  StringView name;
  StringView ending;
  std::string (*render)(const Profile&, const View&);
};

constexpr std::array<FormatEntry, 3> kFormats = {{
    {Format::kText, "text", ".txt", FormatTextReport},
    {Format::kFolded, "folded", ".folded", FormatFolded},
    {Format::kJson, "json", ".json", FormatProfileJson},
}};

std::string Render(Format format, const Profile& profile, const View& view) {
  return kFormats[static_cast<size_t>(format)].render(profile, view);
}

absl::Status WriteFile(const std::string& path, Format format, const Profile& profile,
                       const View& view) {
  RETURN_IF_ERROR(WriteWholeFile(path, Render(format, profile, view)));
  LogInfo("wrote " + path);
  return absl::OkStatus();
}

absl::Status WritePerEvent(const Output& output, const Profile& profile, View view) {
  absl::Status status;
  std::set<std::string> used;
  for (const Event& event : profile.events) {
    if (!event.Counted() || !event.has_stacks) continue;
    std::string name = absl::StrReplaceAll(event.name, {{"/", "_"}});
    while (!used.insert(name).second) name += '_';
    view.value = {event.name, {event.id}};
    status.Update(WriteFile(absl::StrReplaceAll(output.path, {{kEventField, name}}), output.format,
                            profile, view));
  }
  return status;
}

}  // namespace

absl::StatusOr<std::vector<Output>> PlanOutputs(const std::vector<std::string>& paths,
                                                StringView stdout_format) {
  const auto* for_stdout =
      std::find_if(kFormats.begin(), kFormats.end(), [&](const FormatEntry& entry) {
        return absl::EqualsIgnoreCase(entry.name, absl::StripAsciiWhitespace(stdout_format));
      });
  if (for_stdout == kFormats.end())
    return UsageError("unknown format '", stdout_format, "'; use text, folded or json");
  if (paths.empty()) return std::vector<Output>{{for_stdout->format, ""}};
  std::vector<Output> outputs;
  for (const std::string& path : paths) {
    const auto* entry =
        std::find_if(kFormats.begin(), kFormats.end(), [&](const FormatEntry& candidate) {
          return absl::EndsWithIgnoreCase(path, candidate.ending);
        });
    if (entry == kFormats.end()) {
      return UsageError("cannot tell a format from the name ", path,
                        "; end it in .txt, .folded or .json");
    }
    RETURN_IF_ERROR(CheckWritable(path));
    outputs.push_back({entry->format, path});
  }
  return outputs;
}

absl::Status WriteOutputs(const std::vector<Output>& outputs, const Profile& profile,
                          const View& view) {
  absl::Status status;
  for (const Output& output : outputs) {
    if (output.path.empty()) {
      status.Update(WriteStdout(Render(output.format, profile, view)));
    } else if (absl::StrContains(output.path, kEventField)) {
      status.Update(WritePerEvent(output, profile, view));
    } else {
      status.Update(WriteFile(output.path, output.format, profile, view));
    }
  }
  return status;
}

}  // namespace pmuagent
