#include "agent/cli/outputs.h"

#include <sys/ioctl.h>

#include <array>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/formats/codecs/folded.h"
#include "agent/formats/codecs/pprof_writer.h"
#include "agent/formats/codecs/profile_json.h"
#include "agent/formats/codecs/viewer_formats.h"
#include "agent/profile/analysis/comparison.h"
#include "agent/profile/analysis/pmu_sums.h"
#include "agent/profile/model/output_size.h"
#include "agent/render/flame/flame_page.h"
#include "agent/render/flame/flame_svg.h"
#include "agent/render/source/page_sources.h"
#include "agent/render/text/comparison_report.h"
#include "agent/render/text/text_report.h"

namespace pmuagent {
namespace {

constexpr StringView kEventField = "{event}";

using NamedFormat = std::pair<StringView, Format>;
constexpr std::array<NamedFormat, 3> kStdoutFormats = {
    {{"text", Format::kText}, {"folded", Format::kFolded}, {"json", Format::kJson}}};
constexpr std::array<NamedFormat, 10> kEndings = {{{".speedscope.json", Format::kSpeedscope},
                                                   {".firefox.json", Format::kFirefox},
                                                   {".txt", Format::kText},
                                                   {".folded", Format::kFolded},
                                                   {".json", Format::kJson},
                                                   {".pb.gz", Format::kPprof},
                                                   {".pprof", Format::kPprof},
                                                   {".pgo", Format::kPgo},
                                                   {".html", Format::kHtml},
                                                   {".svg", Format::kSvg}}};

std::string FormatPageWithSources(const Profile& profile, const View& view) {
  const SourceTexts sources =
      view.sources != View::kNoSources ? ReadSourcesForPage(profile, view) : SourceTexts{};
  if (!sources.empty()) {
    LogInfo(absl::StrCat("the page has lines of ", sources.size(), " source ",
                         sources.size() == 1 ? "file" : "files",
                         ", which whoever gets it can read"));
  }
  return FormatFlamePage(profile, view, sources);
}

std::string RenderFlameGraph(decltype(&FormatFlameSvg) format, const Profile& profile, View view) {
  if (view.draws_comms) view.sort.insert(view.sort.begin(), SortKey::kComm);
  if (view.value.ids.size() == 1) return format(profile, view);
  Profile now = profile;
  Profile base = view.base != nullptr ? *view.base : Profile{};
  AddSumsOverPmus(now, view.base != nullptr ? &base : nullptr, view.value);
  if (view.base != nullptr) view.base = &base;
  return format(now, view);
}

void Render(Format format, const Profile& profile, const View& view, const TextSink& sink) {
  const bool compares = view.base != nullptr;
  switch (format) {
    case Format::kText:
      return sink(FormatComparison(profile, view));
    case Format::kFolded:
      return compares ? sink(FormatFoldedComparison(profile, view))
                      : WriteFolded(profile, view, sink);
    case Format::kJson:
      return sink(FormatProfileJson(profile, view));
    case Format::kPprof:
      return sink(FormatPprof(profile, view, IsOfGoProgram(profile)));
    case Format::kPgo:
      return sink(FormatPprof(profile, view, true));
    case Format::kHtml:
      return sink(RenderFlameGraph(FormatPageWithSources, profile, view));
    case Format::kSvg:
      return sink(RenderFlameGraph(FormatFlameSvg, profile, view));
    case Format::kSpeedscope:
      return sink(FormatSpeedscope(profile, view));
    case Format::kFirefox:
      return sink(FormatFirefoxProfile(profile, view));
  }
}

absl::Status WriteTo(const std::string& path, const TextProducer& content) {
  if (path.empty()) return WriteStdout(content);
  RETURN_IF_ERROR(WriteWholeFile(path, content));
  LogInfo("wrote " + path);
  return absl::OkStatus();
}

absl::Status WriteFile(const std::string& path, Format format, const Profile& profile, View view) {
  if (path.empty()) view.width = TerminalWidth();
  if (format == Format::kText && view.base == nullptr) {
    if (view.as_tree || !view.callers_of.empty()) RETURN_IF_ERROR(CheckSizeSpeltOut(profile));
    ASSIGN_OR_RETURN(const std::string text, FormatTextReport(profile, view));
    return WriteText({format, path}, text);
  }
  if (format == Format::kFolded || format == Format::kJson || format == Format::kSvg) {
    RETURN_IF_ERROR(CheckSizeSpeltOut(profile));
    if (view.base != nullptr) RETURN_IF_ERROR(CheckSizeSpeltOut(*view.base));
  }
  return WriteTo(path, [&](const TextSink& sink) { Render(format, profile, view, sink); });
}

}  // namespace

absl::StatusOr<std::vector<Output>> PlanOutputs(const std::vector<std::string>& paths,
                                                StringView stdout_format) {
  const auto* for_stdout =
      std::find_if(kStdoutFormats.begin(), kStdoutFormats.end(), [&](const NamedFormat& entry) {
        return absl::EqualsIgnoreCase(entry.first, absl::StripAsciiWhitespace(stdout_format));
      });
  if (for_stdout == kStdoutFormats.end())
    return UsageError("unknown format '", stdout_format,
                      "'; use text, folded or json, or -o for the others");
  if (paths.empty()) return std::vector<Output>{{for_stdout->second, ""}};
  std::vector<Output> outputs;
  for (const std::string& path : paths) {
    const auto* entry =
        std::find_if(kEndings.begin(), kEndings.end(), [&](const NamedFormat& candidate) {
          return absl::EndsWithIgnoreCase(path, candidate.first);
        });
    if (entry == kEndings.end()) {
      return UsageError("cannot tell a format from the name ", path,
                        "; end it in .txt, .folded, .json, .pb.gz, .pprof, .pgo, .html, .svg, "
                        ".speedscope.json or .firefox.json");
    }
    RETURN_IF_ERROR(CheckWritable(path));
    outputs.push_back({entry->second, path});
  }
  return outputs;
}

bool Writes(const std::vector<Output>& outputs, Format format) {
  return std::any_of(outputs.begin(), outputs.end(), [&](const Output& output) {
    return output.format == format || (format == Format::kPprof && output.format == Format::kPgo);
  });
}

size_t TerminalWidth() {
  constexpr size_t kUsualWidth = 80;
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col != 0 ? size.ws_col : kUsualWidth;
}

absl::Status WriteText(const Output& output, StringView text) {
  return WriteTo(output.path, [&](const TextSink& sink) { sink(text); });
}

absl::Status SaveDefaultProfile(const Profile& profile, const View& view) {
  RETURN_IF_ERROR(CheckWritable(kDefaultProfile));
  const std::string content = FormatPprof(profile, view, IsOfGoProgram(profile));
  if (std::rename(kDefaultProfile, absl::StrCat(kDefaultProfile, ".old").c_str()) != 0 &&
      errno != ENOENT) {
    return SystemFailure(absl::StrCat("keep the last ", kDefaultProfile), errno);
  }
  RETURN_IF_ERROR(WriteWholeFile(kDefaultProfile, content));
  LogInfo(absl::StrCat("saved ", kDefaultProfile, "; `pmuagent report` shows it again"));
  return absl::OkStatus();
}

std::vector<OutputFile> FilesOf(const Output& output, const Profile& profile, const View& view) {
  if (!absl::StrContains(output.path, kEventField)) return {{output.path, view.value}};
  std::vector<OutputFile> files;
  std::set<std::string> used;
  for (const Event* event :
       view.base != nullptr ? SharedColumns(*view.base, profile) : ColumnsOf(profile)) {
    std::string name = absl::StrReplaceAll(event->name, {{"/", "_"}});
    if (name == "..") name = "__";
    while (!used.insert(name).second) name += '_';
    files.push_back(
        {absl::StrReplaceAll(output.path, {{kEventField, name}}), {event->name, {event->id}}});
  }
  return files;
}

absl::Status WriteOutputs(const std::vector<Output>& outputs, const Profile& profile,
                          const View& view) {
  absl::Status status;
  View of_file = view;
  for (const Output& output : outputs) {
    for (const OutputFile& file : FilesOf(output, profile, view)) {
      of_file.value = file.value;
      status.Update(WriteFile(file.path, output.format, profile, of_file));
    }
  }
  return status;
}

}  // namespace pmuagent
