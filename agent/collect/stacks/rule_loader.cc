#include "agent/collect/stacks/rule_loader.h"

#include <bit>

#include <absl/strings/match.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/target/runtimes/runtime_set.h"
#include "agent/target/unwind/rule_compiler.h"

namespace pmuagent {
namespace {

struct Inspection {
  bool is_elf = false;
  std::string build_id;
  uint32_t checksum = 0;
  pa_runtime_layout layout{};  // Its kind is 0 unless the file is a runtime's.
  std::string warning;
  std::vector<LoadSegment> segments;

  auto Members() { return std::tie(is_elf, build_id, checksum, layout, warning, segments); }
};

// The next three run in the sandbox.
Inspection InspectFile(ParserContext& context, const FileJob<bool>& job) {
  const Binary binary = OpenBinaryOfJob(context, job.path, job.version);
  if (binary.elf() == nullptr) return {};
  Inspection found{.is_elf = true,
                   .build_id = binary.elf()->build_id(),
                   .checksum = ChecksumOf(*binary.elf()),
                   .segments = LoadSegmentsOf(*binary.elf())};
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
      context.Kept<ReaderCache<RuleCompiler, 4 << 20>>().Get(context, job);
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
  file.version.checksum = found.checksum;
  file.segments = found.segments;
  if (!found.warning.empty()) WarnOfRuntime(found.warning);
  if (found.layout.kind != 0) PublishLayout(file.id, found.layout);
  if (file.id != PA_FILE_VDSO) Publish(file);  // BPF knows the vDSO by its address.
  return absl::OkStatus();
}

void RuleLoader::WarnOfRuntime(StringView warning) {
  constexpr size_t kMostWarnings = 8;
  const std::string text = Printable(warning.substr(0, 1024));
  if (warnings_.size() < kMostWarnings && std::ranges::count(warnings_, text) == 0)
    warnings_.push_back(text);
}

void RuleLoader::PublishLayout(uint32_t file_id, const pa_runtime_layout& layout) {
  // BPF gets a JIT's layout for each process instead.
  if (IsJit(layout.kind)) layouts_[file_id] = {0, layout};
  if (!IsInterpreter(layout.kind)) return;
  std::set<uint16_t> taken;
  for (const auto& [id, known] : layouts_) taken.insert(known.first);
  uint16_t index = 1;
  while (taken.contains(index)) ++index;
  if (tables_ == nullptr || index == PA_MAX_RUNTIME_LAYOUTS) return;
  layouts_[file_id] = {index, layout};
  tables_->PublishLayout(index, layout);
}

const pa_runtime_layout* RuleLoader::LayoutOf(uint32_t file_id) const {
  const auto layout = layouts_.find(file_id);
  return layout != layouts_.end() ? &layout->second.second : nullptr;
}

bool RuleLoader::HasJitCode(uint32_t file_id) const {
  const pa_runtime_layout* layout = LayoutOf(file_id);
  return layout != nullptr && layout->code_bytes != 0;
}

pa_file RuleLoader::EntryOf(const TargetFile& file) const {
  const auto layout = layouts_.find(file.id);
  return {.id = file.id,
          .has_rules = file.file ? uint8_t{1} : uint8_t{0},
          .has_jit_code = HasJitCode(file.id) ? uint8_t{1} : uint8_t{0},
          .runtime_layout = layout != layouts_.end() ? layout->second.first : uint16_t{0}};
}

void RuleLoader::Publish(const TargetFile& file) {
  const auto identity = tables_ != nullptr ? tables_->Identify(*file.file) : std::nullopt;
  if (!identity) return;
  // One file seen through several overlay mounts has several ids here, but one key in BPF. The
  // first that was published with rules keeps the key.
  const auto known = published_.find(std::bit_cast<FileKey>(identity->key));
  if (known != published_.end() && known->second.entry.has_rules != 0 &&
      known->second.entry.changed_ns == identity->changed_ns)
    return;
  pa_file entry = EntryOf(file);
  entry.changed_ns = identity->changed_ns;
  PublishEntry(identity->key, entry);
}

void RuleLoader::PublishWithoutRules(const pa_file_key& key, const TargetFile* file) {
  PublishForAWhile(key, {.id = file != nullptr ? file->id : 0});
}

void RuleLoader::PublishCopiedCode(const pa_file_key& key, const TargetFile* file,
                                   uint64_t offset_minus_address) {
  pa_file entry = file != nullptr ? EntryOf(*file) : pa_file{};
  entry.offset_minus_address = offset_minus_address;
  PublishForAWhile(key, entry);
}

void RuleLoader::PublishForAWhile(const pa_file_key& key, const pa_file& entry) {
  if (tables_ == nullptr) return;
  const auto known = published_.find(std::bit_cast<FileKey>(key));
  if (known == published_.end() || !known->second.is_temporary) {
    if (temporary_.size() == PA_MAX_OTHER_FILES) WithdrawOldestTemporary();
    temporary_.push_back(std::bit_cast<FileKey>(key));
  }
  PublishEntry(key, entry);
  published_[std::bit_cast<FileKey>(key)].is_temporary = true;
}

void RuleLoader::WithdrawOldestTemporary() {
  const auto oldest = published_.find(temporary_.front());
  temporary_.pop_front();
  if (oldest == published_.end() || !oldest->second.is_temporary) return;
  tables_->WithdrawFile(std::bit_cast<pa_file_key>(oldest->first));
  published_.erase(oldest);
}

void RuleLoader::AskAgain() {
  while (!temporary_.empty()) WithdrawOldestTemporary();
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
  FrameRule& recent = recent_rules_[pa_mix(0, frame) % recent_rules_.size()];
  if (recent.frame == frame && rules_.Has(frame)) return recent;
  if (!rules_.Has(frame) && !LoadChunks(*file, {frame & PA_FRAME_OFFSET_MASK}))
    return {.frame = frame, .is_stalled = true};
  return recent = {frame, rules_.RuleAt(frame), false, HasJitCode(file->id)};
}

std::optional<FrameRule> RuleLoader::RuleByKey(const pa_sample& miss, uint64_t address) {
  const auto known = published_.find(std::bit_cast<FileKey>(miss.missed_file));
  if (known == published_.end()) return std::nullopt;
  pa_file entry = known->second.entry;
  const TargetFile* file = files_.Find(entry.id);
  const bool has_changed = entry.has_rules != 0 && entry.changed_ns != miss.missed_changed_ns;
  if (has_changed && (file == nullptr || files_.ForgetIfOverwritten(*file))) {
    tables_->WithdrawFile(miss.missed_file);
    published_.erase(known);
    return std::nullopt;
  }
  entry.changed_ns = miss.missed_changed_ns;
  if (has_changed || known->second.is_withdrawn) PublishEntry(miss.missed_file, entry);
  return RuleIn(file, miss.missed_offset, address);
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

void RuleLoader::PreloadOwnCodeNear(uint64_t address) {
  for (const MappedRange& range : ParseExecutableRanges(ReadFile("/proc/self/maps").value_or(""))) {
    for (const uint64_t near : {address - PA_CHUNK_BYTES / 2, address + PA_CHUNK_BYTES / 2}) {
      if (near >= range.start && near < range.end)
        RuleIn(files_.OpenOwn("/proc/self/exe"), near - range.start + range.offset, near);
    }
  }
}

void RuleLoader::PreloadCommonLibraries() {
  Preload(*files_.Find(PA_FILE_VDSO));
  for (const MappedRange& range : ParseExecutableRanges(ReadFile("/proc/self/maps").value_or(""))) {
    const StringView name = BaseName(range.path);
    if (absl::StartsWith(name, "libc.so") || absl::StartsWith(name, "ld-")) Preload(range.path);
  }
}

void RuleLoader::CloseIdleFiles(const std::set<uint32_t>& used) {
  AskAgain();
  const IdleFiles::Verdict verdict = idle_files_.Judge(files_.Ids(), used, MonotonicNs());
  const std::set<uint32_t> withdrawn(verdict.withdrawn.begin(), verdict.withdrawn.end());
  for (auto& [key, file] : published_) file.is_withdrawn |= withdrawn.contains(file.entry.id);
  std::erase_if(published_, [&](const auto& published) {
    const uint32_t id = published.second.entry.id;
    const bool is_dropped = std::binary_search(verdict.dropped.begin(), verdict.dropped.end(), id);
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
  verdict.dropped.empty() ? reader_.TrimParser() : reader_.EndParser();
}

uint64_t RuleLoader::TakeChunksLoaded() {
  return rules_.chunks_loaded() - std::exchange(reported_chunks_, rules_.chunks_loaded());
}

}  // namespace pmuagent
