#include "agent/record/rule_loader.h"

#include <bit>

#include <absl/strings/match.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/runtimes/runtime_set.h"
#include "agent/unwind/rule_compiler.h"

namespace pmuagent {
namespace {

struct Inspection {
  bool is_elf = false;
  std::string build_id;
  pa_runtime_layout layout{};  // Its kind is 0 unless the file is a runtime's.
  std::string warning;

  auto Members() { return std::tie(is_elf, build_id, layout, warning); }
};

// The next three run in the sandbox.
Inspection InspectFile(ParserContext& context, const FileJob<bool>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {};
  Inspection found{true, binary.elf()->build_id()};
  if (const auto layout = RecognizeRuntime(binary)) {
    found.layout = layout->value_or(pa_runtime_layout{});
    found.warning = std::string(layout->status().message());
  }
  return found;
}

std::vector<uint64_t> FindFirstChunks(ParserContext& context, const FileJob<uint64_t>& job) {
  std::vector<uint64_t> offsets;
  const std::unique_ptr<ElfFile> elf = ElfFile::Open(context.TakeFile());
  if (!elf) return offsets;
  for (const Elf64_Phdr& segment : elf->segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    for (uint64_t offset = segment.p_offset - segment.p_offset % PA_CHUNK_BYTES;
         offset < segment.p_offset + segment.p_filesz && offsets.size() < job.arguments;
         offset += PA_CHUNK_BYTES)
      offsets.push_back(offset);
  }
  return offsets;
}

std::vector<CompiledChunk> CompileChunks(ParserContext& context,
                                         const FileJob<std::vector<uint64_t>>& job) {
  const RuleCompiler* compiler =
      context.Kept<ReaderCache<RuleCompiler, 8 << 20>>().Get(context, job);
  std::vector<CompiledChunk> chunks;
  for (const uint64_t offset : job.arguments) {
    if (compiler != nullptr) chunks.push_back(compiler->Compile(offset - offset % PA_CHUNK_BYTES));
  }
  return chunks;
}

}  // namespace

RuleLoader::RuleLoader(const ProcFs& proc, ProcessTable& processes, TargetReader& reader,
                       const UnwindTables* tables)
    : reader_(reader),
      tables_(tables),
      own_arena_(tables != nullptr ? 0 : 8 * PA_MIN_ARENA_WORDS),
      rules_(tables != nullptr ? tables->rule_arena() : own_arena_,
             [tables](uint64_t key, const pa_chunk* chunk) {
               if (tables != nullptr) tables->PublishChunk(key, chunk);
             }),
      files_(proc, processes, reader, [this](TargetFile& file) { return Inspect(file); }) {}

absl::Status RuleLoader::Inspect(TargetFile& file) {
  ASSIGN_OR_RETURN(const Inspection found, ParseFile(reader_, file, InspectFile, false));
  if (!found.is_elf) return absl::DataLossError("it is not ELF");
  file.version.build_id = Printable(found.build_id.substr(0, 128));
  if (!found.warning.empty() && warnings_.empty()) warnings_.push_back(Printable(found.warning));
  if (found.layout.kind != 0) PublishLayout(file.id, found.layout);
  if (file.id != PA_FILE_VDSO) Publish(file);  // BPF knows the vDSO by its address.
  return absl::OkStatus();
}

void RuleLoader::PublishLayout(uint32_t file_id, const pa_runtime_layout& layout) {
  std::set<uint16_t> taken;
  for (const auto& [id, index] : layouts_) taken.insert(index);
  uint16_t index = 1;
  while (taken.contains(index)) ++index;
  if (tables_ == nullptr || index == PA_MAX_RUNTIME_LAYOUTS) return;
  layouts_[file_id] = index;
  tables_->PublishLayout(index, layout);
}

void RuleLoader::Publish(const TargetFile& file) {
  const std::optional<pa_file_key> key =
      tables_ != nullptr ? tables_->KeyOf(*file.file) : std::nullopt;
  if (!key) return;
  // Each overlay mount shows one file as another, and the first of them serves for all.
  const auto known = published_.find(std::bit_cast<FileKey>(*key));
  if (known != published_.end() && known->second.entry.has_rules != 0) return;
  const auto layout = layouts_.find(file.id);
  PublishEntry(*key, {.id = file.id,
                      .has_rules = 1,
                      .runtime_layout = layout != layouts_.end() ? layout->second : uint16_t{0}});
}

void RuleLoader::PublishWithoutRules(const pa_file_key& key, const TargetFile* file) {
  if (tables_ != nullptr) PublishEntry(key, {.id = file != nullptr ? file->id : 0});
}

void RuleLoader::PublishEntry(const pa_file_key& key, const pa_file& entry) {
  idle_files_.Revive(entry.id);
  tables_->PublishFile(key, entry);
  published_[std::bit_cast<FileKey>(key)] = {entry};
}

bool RuleLoader::LoadChunks(const TargetFile& file, const std::vector<uint64_t>& offsets) {
  std::vector<CompiledChunk> chunks;
  if (!damaged_.contains(file.id)) {
    auto compiled = ParseFile(reader_, file, CompileChunks, offsets);
    // The parser may have been killed for lack of memory, so a new one has a second try.
    if (absl::IsDataLoss(compiled.status()))
      compiled = ParseFile(reader_, file, CompileChunks, offsets);
    if (absl::IsUnavailable(compiled.status())) return false;
    if (!compiled.ok()) damaged_.insert(file.id);
    chunks = std::move(compiled).value_or(std::vector<CompiledChunk>{});
  }
  chunks.resize(offsets.size());
  for (size_t index = 0; index < offsets.size(); ++index)
    rules_.Add(pa_file_frame(file.id, offsets[index]), chunks[index]);
  return true;
}

FrameRule RuleLoader::RuleIn(const TargetFile* file, uint64_t offset, uint64_t address) {
  if (file == nullptr) return {pa_frame(PA_KIND_ANONYMOUS, address)};
  const uint64_t frame = pa_file_frame(file->id, offset);
  if (!file->file) return {frame};
  if (!rules_.Has(frame) && !LoadChunks(*file, {frame & PA_FRAME_OFFSET_MASK}))
    return {.frame = frame, .is_stalled = true};
  return {frame, rules_.RuleAt(frame)};
}

std::optional<FrameRule> RuleLoader::RuleByKey(const pa_file_key& key, uint64_t offset,
                                               uint64_t address) {
  const auto known = published_.find(std::bit_cast<FileKey>(key));
  if (known == published_.end()) return std::nullopt;
  const pa_file entry = known->second.entry;
  if (known->second.is_withdrawn) PublishEntry(key, entry);
  return RuleIn(files_.Find(entry.id), offset, address);
}

void RuleLoader::Preload(const TargetFile& file) {
  constexpr uint64_t kMostChunks = 32;  // That is 2 MiB of code.
  if (!file.file) return;
  std::vector<uint64_t> offsets =
      ParseFile(reader_, file, FindFirstChunks, kMostChunks).value_or(std::vector<uint64_t>{});
  std::erase_if(offsets,
                [&](uint64_t offset) { return rules_.Has(pa_file_frame(file.id, offset)); });
  LoadChunks(file, offsets);
}

void RuleLoader::Preload(const std::string& path) {
  if (const TargetFile* file = files_.OpenOwn(path)) Preload(*file);
}

void RuleLoader::PreloadCommonLibraries() {
  Preload(*files_.Find(PA_FILE_VDSO));
  for (const MappedRange& range : ParseExecutableRanges(ReadFile("/proc/self/maps").value_or(""))) {
    const StringView name = BaseName(range.path);
    if (absl::StartsWith(name, "libc.so") || absl::StartsWith(name, "ld-")) Preload(range.path);
  }
}

void RuleLoader::CloseIdleFiles(const std::set<uint32_t>& used) {
  const IdleFiles::Verdict verdict = idle_files_.Judge(files_.Ids(), used, MonotonicNs());
  const std::set<uint32_t> withdrawn(verdict.withdrawn.begin(), verdict.withdrawn.end());
  for (auto& [key, file] : published_) file.is_withdrawn |= withdrawn.contains(file.entry.id);
  std::erase_if(published_, [&](const auto& published) {
    const uint32_t id = published.second.entry.id;
    const bool is_dropped =
        id == 0 || std::binary_search(verdict.dropped.begin(), verdict.dropped.end(), id);
    if (is_dropped || withdrawn.contains(id))
      tables_->WithdrawFile(std::bit_cast<pa_file_key>(published.first));
    return is_dropped;
  });
  for (const uint32_t id : verdict.dropped) {
    layouts_.erase(id);
    damaged_.erase(id);
  }
  files_.Drop(verdict.dropped);
  // The parser has descriptors of its own, which would keep a deleted file's space.
  if (!verdict.dropped.empty()) reader_.EndParser();
}

uint64_t RuleLoader::TakeChunksLoaded() {
  return rules_.chunks_loaded() - std::exchange(reported_chunks_, rules_.chunks_loaded());
}

}  // namespace pmuagent
