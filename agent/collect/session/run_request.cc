#include "agent/collect/session/run_request.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/collect/perf/perf_event.h"
#include "agent/profile/model/sampling_ways.h"

namespace pmuagent {

Subject SubjectOf(const RunRequest& request) {
  constexpr size_t kLongestLine = 80;
  const Target& target = request.options.target;
  std::vector<std::string> parts;
  if (!target.pids.empty())
    parts.push_back("pid " + absl::StrJoin(target.pids, ",") +
                    (target.with_children ? " with children" : ""));
  if (!target.tids.empty()) parts.push_back("tid " + absl::StrJoin(target.tids, ","));
  if (!target.cgroup.empty()) parts.push_back("cgroup " + target.cgroup);
  if (!target.comm.empty()) parts.push_back("threads named " + target.comm);
  if (parts.empty() && !target.command) parts.emplace_back("the host");
  if (const auto& cpus = request.options.counters.cpus)
    parts.push_back("on CPUs " + FormatCpuMap(*cpus));
  Subject subject{.description = Printable(absl::StrJoin(parts, ", "))};
  if (!target.command) return subject;
  std::vector<std::string> words = target.command_words;
  const char* quote = absl::StrContains(words.front(), ' ') ? "'" : "";
  subject.kind = Subject::kRuns;
  subject.program = Printable(absl::StrCat(quote, BaseName(words.front()), quote));
  words.front() = quote + words.front() + quote;
  if (request.keeps_arguments)
    subject.KeepCommandLine(Printable(
        absl::StrJoin(words, " ").substr(0, std::max(kLongestLine, words.front().size()))));
  return subject;
}

std::string DescribeSampling(const Plan& plan, const Sampling& usual) {
  SamplingWays ways;
  for (const Group& group : plan.groups) {
    for (const Evsel& member : group.members) {
      // No frequency applies to the hits of a tracepoint or a probe.
      const bool counts_hits =
          member.hook != Hook::kNone && !member.IsWeighed() && member.sample_freq == 0;
      if (RoleOf(group, member) != Role::kSamples || (counts_hits && usual.period == 0)) continue;
      if (member.sample_period != 0 || member.sample_freq != 0) {
        ways.Add(member.sample_freq, member.sample_period);
      } else {
        ways.Add(usual.frequency, usual.period);
      }
    }
  }
  return ways.Describe();
}

}  // namespace pmuagent
