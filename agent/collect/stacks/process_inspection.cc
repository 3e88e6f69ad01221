#include "agent/collect/stacks/process_inspection.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/base/text.h"
#include "agent/collect/stacks/runtime_binaries.h"
#include "agent/target/elf/debug_files.h"
#include "agent/target/process/file_table.h"
#include "agent/target/runtimes/perf_map/map_file.h"
#include "agent/target/runtimes/runtime_set.h"

namespace pmuagent {
namespace {

struct FileFacts {
  bool has_symbols = false;
  pa_runtime_layout layout{};
  std::string warning;

  auto Members() { return std::tie(has_symbols, layout, warning); }
};

FileFacts FindFileFactsInSandbox(ParserContext& context, const FileJob<bool>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {};
  FileFacts facts{FindDebugFile(binary) != nullptr};
  for (const char* section : {".symtab", ".gnu_debugdata", ".gopclntab"})
    facts.has_symbols |= binary.elf()->FindSection(section) != nullptr;
  if (const auto layout = RecognizeRuntime(binary)) {
    facts.layout = layout->value_or(pa_runtime_layout{});
    facts.warning = std::string(layout->status().message());
  }
  return facts;
}

absl::StatusOr<std::string> RuntimeOfMapping(TargetReader& reader, const ProcFs& proc, uint32_t pid,
                                             const MappedRange& range, const FileFacts& facts) {
  absl::StatusOr<pa_runtime_layout> layout = facts.layout;
  if (!facts.warning.empty()) layout = Failure(facts.warning);
  if (IsJit(facts.layout.kind))
    layout = ReadJitLayoutOfProcess(reader, proc, pid, facts.layout, range);
  if (layout.ok()) return NameOfRuntime(*layout);
  return Failure(Printable(layout.status().message().substr(0, 1024)));
}

}  // namespace

absl::StatusOr<InspectedProcess> InspectProcess(const ProcFs& proc, Sandbox& sandbox,
                                                uint32_t pid) {
  if (!proc.LiveFolder(pid))
    return Failure("there is no process ", pid, " that runs a program; `ps` lists the ids");
  TargetReader reader(sandbox);
  std::vector<MappedRange> mappings = ReadMappings(reader, proc, pid);
  std::erase_if(mappings, [](const MappedRange& range) { return !range.is_code; });
  if (mappings.empty())
    return Failure("the memory of process ", pid, " cannot be read; run as root");
  // A JIT may map a part of its binary again, and the largest mapping is the real one.
  std::ranges::stable_sort(mappings, std::greater(),
                           [](const MappedRange& range) { return range.end - range.start; });

  InspectedProcess found{.pid = pid,
                         .name = Printable(absl::StrJoin(proc.StatusField(pid, "Name"), " ")),
                         .perf_map_switch = FindPerfMapSwitch(mappings)};
  ProcessTable processes;
  FileTable files(proc, processes, reader, [](TargetFile&) { return absl::OkStatus(); });
  std::set<uint32_t> seen = {PA_FILE_VDSO};
  for (const MappedRange& range : mappings) {
    // The kernel maps [vdso] and [vsyscall] into every process.
    found.has_generated_code |= IsAnonymous(range.path) && !absl::StartsWith(range.path, "[v");
    MappedFile mapped{range};
    const TargetFile* file = files.Resolve(processes.Find(pid, 0), mapped).file;
    if (file == nullptr || !file->file || !seen.insert(file->id).second) continue;
    const FileFacts facts =
        ParseFile(reader, *file, FindFileFactsInSandbox, false).value_or(FileFacts{});
    ++found.file_count;
    if (!facts.has_symbols) found.files_without_symbols.push_back(Printable(BaseName(file->path)));
    found.has_interpreter |= IsInterpreter(facts.layout.kind);
    if (facts.layout.kind != 0 || !facts.warning.empty())
      found.runtimes.push_back(RuntimeOfMapping(reader, proc, pid, range, facts));
  }
  PerfMap map(proc, reader, pid);
  map.Update(0, 0);
  found.has_perf_map = map.has_file();
  return found;
}

}  // namespace pmuagent
