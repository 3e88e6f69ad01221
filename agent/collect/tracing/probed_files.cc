#include "agent/collect/tracing/probed_files.h"

#include <re2/re2.h>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"
#include "agent/target/process/mapped_files.h"
#include "pmuagent/types.h"

namespace pmuagent {
namespace {

#ifdef PA_X86_64
constexpr int kMachine = EM_X86_64;
constexpr char kMultiarchFolder[] = "/usr/lib/x86_64-linux-gnu";
#else
constexpr int kMachine = EM_AARCH64;
constexpr char kMultiarchFolder[] = "/usr/lib/aarch64-linux-gnu";
#endif

std::vector<std::string> PlacesOf(const std::string& name) {
  std::vector<std::string> paths = {name};
  if (absl::StrContains(name, '/')) return paths;
  for (const StringView folder :
       absl::StrSplit(absl::NullSafeStringView(std::getenv("PATH")), ':', absl::SkipEmpty())) {
    paths.push_back(absl::StrCat(folder, "/", name));
  }
  for (const char* folder :
       {kMultiarchFolder, "/usr/lib64", "/usr/lib", "/usr/local/lib", "/lib"}) {
    for (const std::string& file : ListDirectory(folder)) {
      if (file == name || absl::StartsWith(file, name + ".so") ||
          absl::StartsWith(file, name + "."))
        paths.push_back(absl::StrCat(folder, "/", file));
    }
  }
  return paths;
}

struct ProbeQuery {
  ProbeKind kind = ProbeKind::kEntry;
  std::string name;

  auto Members() { return std::tie(kind, name); }
};

// Go begins a call again after it has grown the stack, so a probe at the entry would count that
// call twice. Returns the length of the check of the stack's size, or 0 if the function has none.
size_t BytesOfGoStackCheck(const std::string& code) {
#ifdef PA_X86_64
  static const RE2 check(
      R"((?s)^((?:\x49|(?:\x4c\x8d|\x49\x89\xe4).{2,14}\x4d)\x3b\x66\x10(?:\x76.|\x0f\x86....)))",
      RE2::Latin1);
#else
  static const RE2 check(
      R"((?s)^(\x90\x0b\x40\xf9(?:....){1,6}?[\x09\x29\x49\x69\x89\xa9\xc9\xe9]..\x54))",
      RE2::Latin1);
#endif
  std::string matched;
  RE2::PartialMatch(code, check, &matched);
  return matched.size();
}

// These two run in the sandbox.
bool IsForThisMachine(ParserContext& context, const FileJob<bool>& /*job*/) {
  const std::unique_ptr<ElfFile> elf = ElfFile::Open(context.TakeFile());
  return elf && IsOfThisMachine(*elf);
}

ProbePlaces SearchFile(ParserContext& context, const FileJob<ProbeQuery>& job) {
  const auto& [kind, name] = job.arguments;
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {.refusal = job.path + " has just changed; try again"};
  const auto sites = (kind == ProbeKind::kUsdt ? FindUsdtSites : FindFunctionSites)(binary, name);
  if (!sites.ok()) return {.refusal = std::string(sites.status().message())};
  ProbePlaces places{*sites, IsGoProgram(binary)};
  const ControlFlow flow(*binary.elf());
  for (ProbeSite& site : places.sites) {
    const uint64_t entry = binary.elf()->AddressOfOffset(site.offset).value_or(0);
    uint64_t skipped = 0;
    if (kind == ProbeKind::kEntry) {
      skipped = places.is_go_program ? BytesOfGoStackCheck(binary.elf()->ReadAtAddress(entry, 40))
                                     : flow.BytesBeforeEntryProbe(entry);
    }
    site.offset += skipped;
    if (!flow.IsSafeToProbe(entry + skipped))
      return {.refusal = absl::StrCat(
                  "cannot probe ", name,
                  ": it begins with an AVX instruction that some kernels skip under a probe, which "
                  "would change the program's results; probe a function that calls it")};
  }
  if (kind != ProbeKind::kEntryAndReturn) return places;
  const auto refusal = [&](StringView cause) {
    return ProbePlaces{.refusal = absl::StrCat("cannot time ", job.arguments.name, ": ", cause,
                                               "; to count its calls, use -e uprobe:",
                                               binary.path(), ":", job.arguments.name)};
  };
  if (places.is_go_program)
    return refusal(binary.path() + " is a Go program, whose calls move between threads and stacks");
  for (const ProbeSite& site : places.sites) {
    absl::StatusOr<CallPlaces> found = FindCallPlaces(*binary.elf(), flow, site.offset);
    if (!found.ok()) return refusal(found.status().message());
    places.calls.push_back(*std::move(found));
  }
  return places;
}

}  // namespace

bool IsOfThisMachine(const ElfFile& elf) {
  return elf.header().e_machine == kMachine && elf.is_64_bit();
}

absl::StatusOr<TargetFile> OpenProbedFile(TargetReader& reader, const std::string& name) {
  for (const std::string& path : PlacesOf(name)) {
    const OpenedFile opened = OpenOwnFile(path);
    TargetFile file{.path = opened.path, .file = opened.file, .version = {opened.status}};
    if (file.file && ParseFile(reader, file, IsForThisMachine, false).value_or(false)) return file;
  }
  return UsageError("there is no 64-bit program or library '", name,
                    "' for this machine; give its path, in a container as /proc/PID/root/...");
}

absl::StatusOr<ProbePlaces> FindProbePlaces(TargetReader& reader, const TargetFile& file,
                                            ProbeKind kind, const std::string& name) {
  absl::StatusOr<ProbePlaces> places = ParseFile(reader, file, SearchFile, ProbeQuery{kind, name});
  if (!places.ok()) {
    return Failure("cannot look for ", name, " in ", file.path, ": ", places.status().message(),
                   "; check the file");
  }
  if (!places->refusal.empty()) return UsageError(places->refusal);
  return places;
}

}  // namespace pmuagent
