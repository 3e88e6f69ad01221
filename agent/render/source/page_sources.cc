#include "agent/render/source/page_sources.h"

#include <future>
#include <set>
#include <thread>

#include <absl/strings/match.h>

#include "agent/base/log.h"
#include "agent/render/source/source_files.h"

namespace pmuagent {
namespace {

struct WantedLines {
  std::vector<std::string> paths;  // Those of the heaviest functions come first.
  std::map<std::string, std::set<uint32_t>> by_path;
};

bool MayRead(const std::string& path, const View& view) {
  return view.sources == View::kPublicSourcesToo ||
         (!absl::StrContains(path, "..") &&
          (!path.starts_with('/') || path.starts_with(view.source_folder + "/")));
}

WantedLines ChooseLines(const Profile& profile, const View& view) {
  constexpr size_t kMostLines = 20'000;
  constexpr uint32_t kLinesAround = 4;
  const std::map<std::string, LinesByFile> functions =
      AddUpSourceLines(profile, view.inlined_calls);
  std::multimap<uint64_t, const LinesByFile*, std::greater<>> heaviest;
  for (const auto& [name, files] : functions) {
    uint64_t value = 0;
    for (const auto& [file, lines] : files) {
      for (const auto& [number, line] : lines) value += line.with_callees.ValueOf(view.value.ids);
    }
    heaviest.emplace(value, &files);
  }
  WantedLines wanted;
  size_t count = 0;
  for (const auto& [value, files] : heaviest) {
    for (const auto& [file, lines] : *files) {
      if (!MayRead(file, view)) continue;
      if (wanted.by_path.try_emplace(file).second) wanted.paths.push_back(file);
      for (const auto& [number, line] : lines) {
        const uint64_t first = number - std::min(number - 1, kLinesAround);
        for (uint64_t near = first; near <= uint64_t{number} + kLinesAround; ++near)
          count += count < kMostLines && wanted.by_path[file].insert(near).second ? 1 : 0;
      }
    }
  }
  return wanted;
}

}  // namespace

SourceTexts ReadSourcesForPage(const Profile& profile, const View& view) {
  constexpr auto kLongestWait = std::chrono::seconds(2);
  std::packaged_task<SourceTexts()> read(
      [wanted = ChooseLines(profile, view), folder = view.source_folder,
       reads_only_folder = view.sources == View::kSourcesInFolder] {
        SourceTexts texts;
        SourceFiles placed(std::nullopt, folder, reads_only_folder);
        for (const std::string& path : wanted.paths) {
          if (placed.PlaceFolderBy(path)) break;
        }
        for (const auto& [path, numbers] : wanted.by_path) {
          SourceFiles files = placed;  // So that only one file is in memory at a time.
          for (const uint32_t number : numbers) {
            if (std::optional<std::string> line = files.IndentedLine(path, number))
              texts[path][number] = *std::move(line);
          }
        }
        return texts;
      });
  std::future<SourceTexts> texts = read.get_future();
  std::thread(std::move(read)).detach();
  if (texts.wait_for(kLongestWait) == std::future_status::ready) return texts.get();
  LogWarning("the page has no source code, because the files did not answer in time; try again");
  return {};
}

}  // namespace pmuagent
