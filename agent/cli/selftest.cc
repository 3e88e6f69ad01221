#include <sched.h>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include "agent/base/log.h"
#include "agent/base/output_file.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/collect/perf/host_checks.h"
#include "agent/collect/perf/host_description.h"
#include "agent/collect/selftest/checks.h"
#include "agent/collect/session/described_host.h"
#include "agent/formats/codecs/profile_json.h"

namespace pmuagent {
namespace {

using selftest::AllChecks;

struct Outcome {
  std::string name;
  std::string status;  // `pass`, `fail` or `skipped`
  std::string expected;
  std::string got;
  std::string reason;
};

absl::StatusOr<std::vector<const selftest::Check*>> ChooseChecks(std::vector<std::string> names) {
  std::vector<std::string> known;
  for (const selftest::Check& check : AllChecks()) known.emplace_back(check.name);
  for (std::string& name : names) {
    name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
    if (std::find(known.begin(), known.end(), name) != known.end()) continue;
    const std::string nearest = SuggestNearest(name, known);
    return UsageError("unknown check '", name, "'",
                      nearest.empty() ? "; `pmuagent selftest` alone runs them all" : nearest);
  }
  std::vector<const selftest::Check*> chosen;
  for (const selftest::Check& check : AllChecks()) {
    if (names.empty() || std::find(names.begin(), names.end(), check.name) != names.end())
      chosen.push_back(&check);
  }
  return chosen;
}

// The last one, since CPU 0 often has the most interrupts.
std::optional<int> AllowedCpuOf(const CpuMap& cpus) {
  cpu_set_t allowed;
  const bool is_known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  for (auto cpu = cpus.rbegin(); cpu != cpus.rend(); ++cpu) {
    if (!is_known || CPU_ISSET(*cpu, &allowed)) return *cpu;
  }
  return std::nullopt;
}

Outcome RunCheck(const selftest::Check& check, std::string name, const Machine& machine,
                 const CpuMap& cpus) {
  const std::optional<int> cpu = AllowedCpuOf(cpus);
  if (check.needs_pmu && !machine.has_core_pmu())
    return {std::move(name), "skipped", "", "", "this machine has no hardware PMU"};
  if (!cpu) return {std::move(name), "skipped", "", "", "this process may run on none of its CPUs"};
  ShowProgress("checking " + name);
  const absl::StatusOr<selftest::Verdict> verdict = check.run({machine, *cpu});
  ShowProgress("");
  if (verdict.ok())
    return {std::move(name), verdict->passed ? "pass" : "fail", verdict->expected, verdict->got};
  return {std::move(name), absl::IsUnavailable(verdict.status()) ? "skipped" : "fail", "", "",
          Printable(verdict.status().message())};
}

std::string OutcomeText(const Outcome& outcome) {
  const std::string head = absl::StrFormat("%-7s  %-18s  ", outcome.status, outcome.name);
  if (!outcome.reason.empty()) return absl::StrCat(head, outcome.reason, "\n");
  return absl::StrCat(head, outcome.got, "\n", std::string(head.size(), ' '),
                      "expected: ", outcome.expected, "\n");
}

std::string OutcomesJson(const std::vector<Outcome>& outcomes, const Machine& machine) {
  Json json = {{"schema", 1}, {"checks", Json::array()}};
  for (const Outcome& outcome : outcomes) {
    json["checks"].push_back({{"name", outcome.name},
                              {"status", outcome.status},
                              {"expected", outcome.expected},
                              {"got", outcome.got},
                              {"reason", outcome.reason}});
  }
  AddHostsJson({DescribeHost(machine)}, json);
  return Dump(json, 2) + "\n";
}

}  // namespace

absl::StatusOr<int> RunSelftest(const std::vector<std::string>& names, bool json) {
  ASSIGN_OR_RETURN(const std::vector<const selftest::Check*> checks, ChooseChecks(names));
  RETURN_IF_ERROR(CheckPrivilege());
  ASSIGN_OR_RETURN(const DescribedHost host, DescribedHost::Read({}));
  const Machine& machine = host.machine;
  std::vector<Outcome> outcomes;
  const auto run = [&](const selftest::Check& check, StringView suffix, const CpuMap& cpus) {
    outcomes.push_back(RunCheck(check, absl::StrCat(check.name, suffix), machine, cpus));
    return json ? absl::OkStatus() : WriteStdout(OutcomeText(outcomes.back()));
  };
  for (const selftest::Check* check : checks) {
    if (!check->needs_pmu || !machine.is_hybrid()) {
      RETURN_IF_ERROR(run(*check, "", machine.online()));
      continue;
    }
    for (const Pmu* pmu : machine.CorePmus())
      RETURN_IF_ERROR(run(*check, "/" + pmu->name, pmu->cpus));
  }
  const auto count = [&](StringView status) {
    return std::count_if(outcomes.begin(), outcomes.end(),
                         [&](const Outcome& outcome) { return outcome.status == status; });
  };
  RETURN_IF_ERROR(WriteStdout(
      json ? OutcomesJson(outcomes, machine)
           : absl::StrCat("\nChecks: ", count("pass"), " pass, ", count("fail"), " fail, ",
                          count("skipped"), " skipped.\n",
                          count("fail") == 0 ? ""
                                             : "Attach the output of `pmuagent selftest --format "
                                               "json` to a bug report.\n")));
  return count("fail") == 0 ? 0 : 1;
}

}  // namespace pmuagent
