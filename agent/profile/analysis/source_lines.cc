#include "agent/profile/analysis/source_lines.h"

#include <span>

#include "agent/profile/model/names.h"

namespace pmuagent {

std::map<std::string, LinesByFile> AddUpSourceLines(const Profile& profile,
                                                    bool with_inlined_calls) {
  std::map<std::string, LinesByFile> functions;
  const FrameNames names(profile, false, FunctionName);
  // Each location's lines, from the outermost. A call that has no line has null.
  std::vector<std::vector<SourceLine*>> of_location(profile.locations.size());
  for (uint32_t index = 0; index < of_location.size(); ++index) {
    const std::vector<Call>& calls = profile.locations[index].calls;
    for (size_t depth = 0; depth < (with_inlined_calls ? calls.size() : 1); ++depth) {
      const Call& call = calls[depth];
      const std::string name = depth == 0 ? names.At(index).front() : FoldedName(NameOf(call));
      of_location[index].push_back(call.line != 0 ? &functions[name][call.file][call.line]
                                                  : nullptr);
    }
  }
  std::vector<SourceLine*> lines;
  for (const Sample& sample : functions.empty() ? std::span<const Sample>() : profile.samples) {
    lines.clear();
    const Event* event = profile.FindEvent(sample.evsel);
    const bool is_wait = event != nullptr && event->meaning == Meaning::kWait;
    SourceLine* own = nullptr;
    for (const uint32_t location : profile.stacks[sample.stack].locations) {
      lines.insert(lines.end(), of_location[location].begin(), of_location[location].end());
      // A wait belongs to the code that entered the kernel.
      if (!is_wait || !profile.locations[location].in_kernel) own = lines.back();
    }
    if (own != nullptr) own->self.Add(sample.evsel, sample.weight);
    std::erase(lines, nullptr);
    std::ranges::sort(lines);
    lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
    for (SourceLine* line : lines) line->with_callees.Add(sample.evsel, sample.weight);
  }
  for (auto& [name, files] : functions) {
    for (auto& [file, by_line] : files)
      std::erase_if(by_line, [](const auto& line) { return line.second.with_callees.empty(); });
    std::erase_if(files, [](const auto& file) { return file.second.empty(); });
  }
  return functions;
}

}  // namespace pmuagent
