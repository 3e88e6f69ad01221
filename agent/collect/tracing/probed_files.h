// Opens the file that a probe names, and asks the sandbox where in it the probe goes. It runs
// before the recording starts.
#pragma once

#include <string>
#include <vector>

#include "agent/collect/tracing/call_probes.h"
#include "agent/target/process/target_file.h"
#include "agent/target/symbols/probe_sites.h"

namespace pmuagent {

bool IsOfThisMachine(const ElfFile& elf);

// `name` is a path, a program on $PATH, or a library such as `libc`.
absl::StatusOr<TargetFile> OpenProbedFile(TargetReader& reader, const std::string& name);

enum class ProbeKind { kEntry, kEntryAndReturn, kUsdt };

struct ProbePlaces {
  std::vector<ProbeSite> sites;
  bool is_go_program = false;
  std::vector<CallPlaces> calls;  // For kEntryAndReturn, one for each site.
  std::string refusal;            // Why the probe cannot be set, or empty.

  auto Members() { return std::tie(sites, is_go_program, calls, refusal); }
};

absl::StatusOr<ProbePlaces> FindProbePlaces(TargetReader& reader, const TargetFile& file,
                                            ProbeKind kind, const std::string& name);

}  // namespace pmuagent
