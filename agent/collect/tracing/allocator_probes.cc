#include "agent/collect/tracing/allocator_probes.h"

#include <re2/re2.h>

#include <cmath>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <bpf/bpf.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/collect/tracing/allocator_places.h"
#include "agent/collect/tracing/probed_files.h"
#include "agent/target/process/mapped_files.h"

namespace pmuagent {
namespace {

bool IsNamedAsAllocator(StringView path) {
  static const RE2 name(R"(^(libc[.-]|ld-musl-|lib(je|tc|mi)malloc))");
  return RE2::PartialMatch(std::string(BaseName(path)), name);
}

// This runs in the sandbox.
std::vector<std::string> FindNeededLibraries(ParserContext& context, const FileJob<bool>& /*job*/) {
  constexpr uint64_t kMostBytes = 1 << 16;
  const std::unique_ptr<ElfFile> elf = ElfFile::Open(context.TakeFile());
  if (!elf) return {};
  const std::string names = elf->ReadSection(elf->FindSection(".dynstr"));
  const std::string entries = elf->ReadSection(elf->FindSection(".dynamic"), kMostBytes);
  std::vector<std::string> libraries;
  for (ByteReader reader(entries); reader.remaining() >= sizeof(Elf64_Dyn);) {
    const auto entry = reader.Read<Elf64_Dyn>();
    if (entry.d_tag != DT_NEEDED || entry.d_un.d_val >= names.size()) continue;
    libraries.emplace_back(ByteReader(StringView(names).substr(entry.d_un.d_val, 256)).CString());
  }
  return libraries;
}

std::vector<std::string> PreloadedLibraries(const std::vector<std::string>& command) {
  std::string list(absl::NullSafeStringView(std::getenv("LD_PRELOAD")));
  for (StringView word : command) {
    if (absl::ConsumePrefix(&word, "LD_PRELOAD=")) absl::StrAppend(&list, ":", word);
  }
  return absl::StrSplit(list, absl::ByAnyChar(": "), absl::SkipEmpty());
}

}  // namespace

absl::Status AllocatorProbes::ProbeFile(const TargetFile& file) {
  if (!file.file || !files_.emplace(file.version.status.st_dev, file.version.status.st_ino).second)
    return absl::OkStatus();
  std::vector<UserProbe> probes;
  for (const auto& [offset, cookie] : ParseFile(probes_.reader(), file, FindAllocatorPlaces, false)
                                          .value_or(std::vector<AllocatorPlace>{}))
    probes.push_back({"on_allocator_instruction", cookie, &file, {offset}});
  if (has_started_ && !probes.empty()) found_late_.emplace(BaseName(file.path));
  return probes_.Add(probes);
}

absl::Status AllocatorProbes::ProbeMappings(uint32_t pid) {
  const std::string program =
      ReadLink(proc_.LiveFolder(pid).value_or(proc_.Folder(pid)) + "/exe").value_or("");
  // Until its exec, COMMAND is a copy of the agent.
  if (program == ReadLink("/proc/self/exe")) return absl::OkStatus();
  TargetReader& reader = probes_.reader();
  for (const MappedRange& range : ReadMappings(reader, proc_, pid)) {
    const std::tuple mapping(range.device, range.inode, range.path);
    if (!(range.path == program || IsNamedAsAllocator(range.path)) || mappings_.contains(mapping))
      continue;
    const auto open = [proc = proc_, pid, range] {
      return OpenMappedFile(proc, {pid}, true, {range});
    };
    const OpenedFile opened =
        reader.Open({Blocker::kFileSystem, range.device}, open).value_or(OpenedFile{});
    if (opened.file) mappings_.insert(mapping);
    RETURN_IF_ERROR(
        ProbeFile({.path = opened.path, .file = opened.file, .version = {opened.status}}));
  }
  return absl::OkStatus();
}

absl::Status AllocatorProbes::ProbeFilesOfCommand(const std::vector<std::string>& command) {
  TargetReader& reader = probes_.reader();
  std::vector<std::string> names = PreloadedLibraries(command);
  names.insert(names.end(), {"libc.so.6", command.front()});
  if (const auto program = OpenProbedFile(reader, names.back()); program.ok()) {
    for (std::string& library : ParseFile(reader, *program, FindNeededLibraries, false)
                                    .value_or(std::vector<std::string>{})) {
      if (IsNamedAsAllocator(library) && BaseName(library) == library)
        names.push_back(std::move(library));
    }
  }
  for (const std::string& name : names) {
    if (const absl::StatusOr<TargetFile> file = OpenProbedFile(reader, name); file.ok())
      RETURN_IF_ERROR(ProbeFile(*file));
  }
  return absl::OkStatus();
}

std::vector<std::string> AllocatorProbes::Warnings(const pa_state& state) const {
  std::vector<std::string> warnings;
  if (!found_late_.empty()) {
    warnings.push_back(Printable(absl::StrCat(
        "the first calls of the allocator in ", absl::StrJoin(found_late_, ", ").substr(0, 200),
        " are missing, since probes follow a moment after it is loaded; to see a program from its "
        "start, make it COMMAND")));
  }
  if (const uint64_t unseen = state.unseen_allocations)
    warnings.push_back(absl::StrCat(unseen, " calls of the allocator are left out, because they ",
                                    "were not seen to return"));
  if (const uint64_t bytes = state.untracked_bytes) {
    warnings.push_back(absl::StrCat("`live` may lack up to ", bytes, " bytes, because more than ",
                                    PA_MAX_LIVE_BLOCKS,
                                    " large blocks were live; record for a shorter time"));
  }
  return warnings;
}

std::vector<pa_live_block> ReadLiveBlocks(const BpfObject& bpf,
                                          std::vector<std::string>& warnings) {
  constexpr double kLargestMargin = 0.1;
  const int map = bpf.MapFd("live_blocks");
  std::vector<pa_live_block> blocks;
  double total = 0;
  double variance = 0;
  pa_block_key key{};
  for (void* last = nullptr; bpf_map_get_next_key(map, last, &key) == 0; last = &key) {
    const pa_block_key of_exec{key.process, 0};
    pa_live_block block{};
    pa_live_block exec{};
    bpf_map_lookup_elem(map, &key, &block);
    bpf_map_lookup_elem(map, &of_exec, &exec);
    if (block.time_ns <= exec.time_ns) continue;
    blocks.push_back(block);
    total += static_cast<double>(block.bytes);
    variance += static_cast<double>(block.bytes) *
                static_cast<double>(block.bytes - std::min(block.bytes, block.size));
  }
  if (const double margin = 2 * std::sqrt(variance); margin > kLargestMargin * total) {
    warnings.push_back(
        absl::StrFormat("so many blocks were live that they were sampled, and `live` may be off by "
                        "%.0f%%; record for a shorter time",
                        100 * margin / total));
  }
  return blocks;
}

}  // namespace pmuagent
