#include "agent/tracing/allocator_probes.h"

#include <re2/re2.h>

#include <cmath>

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <bpf/bpf.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/kernel/target_list.h"
#include "agent/perf/host_checks.h"
#include "agent/process/mapped_files.h"
#include "agent/tracing/probe_events.h"
#include "agent/tracing/probed_files.h"
#include "agent/tracing/probed_threads.h"

namespace pmuagent {
namespace {

// Without uprobe links, removing a process's probes takes a second in which no other can be put
// in. They then stay to the end of the run, also if the process does not.
size_t MostProbedProcesses() { return HasUprobeLinks() ? 256 : 8; }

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

absl::StatusOr<bool> AllocatorProbes::ProbeFile(uint32_t pid, const TargetFile& file) {
  const FileId id{file.version.status.st_dev, file.version.status.st_ino};
  ProbedProcess& process = processes_[pid];
  if (!file.file || !process.files.insert(id).second) return false;
  if (!places_.contains(id)) {
    places_[id] = ParseFile(reader_, file, FindAllocatorPlaces, false)
                      .value_or(std::vector<AllocatorPlace>{});
  }
  if (places_[id].empty()) return false;
  std::vector<uint64_t> offsets;
  std::vector<uint64_t> cookies;
  for (const auto& [offset, cookie] : places_[id]) {
    offsets.push_back(offset);
    cookies.push_back(cookie);
  }
  const int thread = ThreadToProbe(proc_, pid);
  process.threads.insert(thread);
  RETURN_IF_ERROR(WatchProbedThread(bpf_, thread));
  // A link can belong only to a main thread.
  if (HasUprobeLinks() && std::cmp_equal(thread, pid)) {
    ASSIGN_OR_RETURN(process.links.emplace_back(),
                     bpf_.AttachToUprobes("on_allocator_link", *file.file, pid, offsets, cookies));
  } else {
    for (const auto& [offset, cookie] : places_[id]) {
      ASSIGN_OR_RETURN(
          process.links.emplace_back(),
          AttachUprobe(machine_, bpf_, "on_allocator_event", cookie, file, {offset}, thread));
    }
  }
  process.has_lost_probes |= !process.links.back().valid();
  return true;
}

absl::StatusOr<bool> AllocatorProbes::ProbeMappings(uint32_t pid) {
  const std::string program =
      ReadLink(proc_.LiveFolder(pid).value_or(proc_.Folder(pid)) + "/exe").value_or("");
  // Until its exec, COMMAND is a copy of the agent.
  if (program == ReadLink("/proc/self/exe")) return false;
  bool has_probed = false;
  for (const MappedRange& range : ReadMappings(reader_, proc_, pid)) {
    if (!(range.path == program || IsNamedAsAllocator(range.path)) ||
        !processes_[pid].mappings.insert(absl::StrCat(range.inode, range.path)).second)
      continue;
    const auto open = [proc = proc_, pid, range] {
      return OpenMappedFile(proc, {pid}, true, {range});
    };
    const OpenedFile opened =
        reader_.Open({Blocker::kFileSystem, range.device}, open).value_or(OpenedFile{});
    ASSIGN_OR_RETURN(
        const bool is_new,
        ProbeFile(pid, {.path = opened.path, .file = opened.file, .version = {opened.status}}));
    has_probed |= is_new;
  }
  return has_probed;
}

absl::Status AllocatorProbes::Start(const Target& target) {
  if (target.command) {
    std::vector<std::string> names = PreloadedLibraries(target.command_words);
    names.insert(names.end(), {"libc.so.6", target.command_words.front()});
    if (const auto program = OpenProbedFile(reader_, names.back()); program.ok()) {
      for (std::string& library : ParseFile(reader_, *program, FindNeededLibraries, false)
                                      .value_or(std::vector<std::string>{})) {
        if (IsNamedAsAllocator(library) && BaseName(library) == library)
          names.push_back(std::move(library));
      }
    }
    for (const std::string& name : names) {
      if (const absl::StatusOr<TargetFile> file = OpenProbedFile(reader_, name); file.ok())
        RETURN_IF_ERROR(ProbeFile(target.command_pid, *file).status());
    }
  }
  for (const uint32_t pid : target.Processes(proc_)) {
    if (processes_.size() < MostProbedProcesses()) RETURN_IF_ERROR(ProbeMappings(pid).status());
  }
  for (const auto& [pid, process] : processes_) probed_in_time_.insert(pid);
  watcher_.emplace("pmuagent-probes", std::vector<int>{}, [this] { return Watch(); });
  return absl::OkStatus();
}

uint64_t AllocatorProbes::Watch() {
  constexpr uint64_t kPauseNs = 20 * kNsPerMs;
  for (const uint32_t pid : TargetList(bpf_).Processes()) {
    const auto known = processes_.find(pid);
    if (!proc_.LiveFolder(pid)) {
      if (known == processes_.end() || !HasUprobeLinks()) continue;
      Remove(known->second);
      processes_.erase(known);
      continue;
    }
    if (known == processes_.end() && processes_.size() >= MostProbedProcesses()) {
      has_left_out_any_ = true;
      continue;
    }
    if (known != processes_.end()) ForgetProbesOfEndedThread(known->second);
    const absl::StatusOr<bool> is_late = ProbeMappings(pid);
    failure_.Update(is_late.status());
    if (is_late.value_or(false)) probed_in_time_.erase(pid);
  }
  std::erase_if(removals_, [](const std::future<void>& removal) {
    return removal.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  return kPauseNs;
}

// The kernel keeps a probe's breakpoints only while its thread lives.
void AllocatorProbes::ForgetProbesOfEndedThread(ProbedProcess& process) {
  for (const int thread : process.threads)
    process.has_lost_probes |= TakeWhetherOutlived(bpf_, thread);
  if (!process.has_lost_probes) return;
  // A link would see the breakpoints of the new probes too, and count each call twice.
  if (HasUprobeLinks()) process.links.clear();
  process = {.links = std::move(process.links)};
}

// The kernel waits for a grace period at each removal, and several waits can share one.
void AllocatorProbes::Remove(ProbedProcess& process) {
  for (Fd& link : process.links)
    removals_.push_back(std::async([link = std::move(link)]() mutable { link = Fd(); }));
}

std::vector<std::string> AllocatorProbes::Stop() {
  watcher_.reset();
  std::vector<std::string> warnings;
  const std::vector<uint32_t> pids = TargetList(bpf_).Processes();
  const auto missed =
      std::ranges::count_if(pids, [&](uint32_t pid) { return !probed_in_time_.contains(pid); });
  for (auto& [pid, process] : processes_) Remove(process);
  removals_.clear();
  if (missed != 0) {
    warnings.push_back(absl::StrCat(
        "some allocations of ", missed, missed == 1 ? " process are" : " processes are",
        " missing, since probes follow a moment after a new process, a new allocator or the end of "
        "a main thread; to see a program from its start, make it COMMAND"));
  }
  if (has_left_out_any_)
    warnings.push_back(absl::StrCat("only ", MostProbedProcesses(),
                                    " processes could be probed; name fewer with --pid"));
  if (!failure_.ok()) warnings.emplace_back(failure_.message());
  if (const uint64_t unseen = bpf_.state().unseen_allocations)
    warnings.push_back(absl::StrCat(unseen, " calls of the allocator are left out, because they ",
                                    "were not seen to return"));
  if (const uint64_t bytes = bpf_.state().untracked_bytes) {
    warnings.push_back(absl::StrCat("`live` may lack up to ", bytes, " bytes, because more than ",
                                    PA_MAX_LIVE_BLOCKS, " sampled blocks were live; lower -F"));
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
        absl::StrFormat("`live` rests on few samples, and may be off by %.0f%%; record for longer",
                        100 * margin / total));
  }
  return blocks;
}

}  // namespace pmuagent
