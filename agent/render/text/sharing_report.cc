#include "agent/render/text/sharing_report.h"

#include <absl/strings/str_join.h>

#include "agent/profile/analysis/false_sharing.h"
#include "agent/profile/model/names.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/table.h"

namespace pmuagent {

std::string FormatFalseSharing(const Profile& profile, const View& view) {
  constexpr size_t kMostThreads = 4;
  std::vector<SharedLine> lines = FindFalseSharing(profile, view.value.ids);
  if (lines.empty()) return "";
  const size_t hidden = view.rows == 0 ? 0 : lines.size() - std::min(lines.size(), view.rows);
  lines.resize(lines.size() - hidden);
  Table table;
  table.AddColumn(view.value.name, Table::kRight);
  for (const char* heading : {"cacheline", "data", "cpus", "offsets, by thread"})
    table.AddColumn(heading, Table::kLeft);
  for (const SharedLine& shared : lines) {
    std::vector<std::string> threads;
    threads.reserve(shared.offsets_by_thread.size());
    for (const auto& [tid, offsets] : shared.offsets_by_thread)
      threads.push_back(absl::StrCat(tid, ": ", absl::StrJoin(OffsetsIn(offsets), ",")));
    if (threads.size() > kMostThreads) {
      threads.resize(kMostThreads);
      threads.emplace_back("...");
    }
    table.AddRow(
        {Amount(shared.counts.ValueOf(view.value.ids), *profile.FindEvent(view.value.ids.front())),
         CacheLineName(shared.line), absl::StrJoin(shared.names, ", "),
         absl::StrJoin(shared.cpus, ","), absl::StrJoin(threads, "; ")});
  }
  return absl::StrCat(
      "\nLikely false sharing: threads on several CPUs write to different parts of one cache "
      "line.\n",
      table.Render(), hidden == 0 ? "" : absl::StrCat(hidden, " more lines; --rows 0 shows all.\n"),
      "Give each thread's part a cache line of its own, for example with alignas(64).\n");
}

}  // namespace pmuagent
