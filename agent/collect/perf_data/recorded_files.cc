#include "agent/collect/perf_data/recorded_files.h"

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/collect/perf_data/recorded_kernel.h"
#include "agent/collect/symbolize/local_build.h"
#include "agent/target/process/mapped_files.h"
#include "agent/target/symbols/binary_names.h"

namespace pmuagent {

uint32_t RecordedFiles::Add(const SideBandRecord& mmap) {
  const std::string path = PathOf(mmap.range);
  const auto [entry, added] =
      ids_.try_emplace({path, mmap.build_id, mmap.range.inode}, PA_FIRST_FILE_ID + files_.size());
  if (added)
    files_.push_back({{.path = path, .build_id = mmap.build_id, .inode = mmap.range.inode}});
  return entry->second;
}

void RecordedFiles::KeepOpen(File& file, std::optional<Binary> binary) {
  constexpr size_t kMostOpenFiles = 400;  // Within the usual limit, with their debug files.
  file.is_here = binary.has_value();
  if (!binary) return;
  if (open_files_.size() == kMostOpenFiles) {
    open_files_.front()->compiler.reset();
    open_files_.front()->binary.reset();
    open_files_.pop_front();
  }
  file.binary = std::move(binary);
  open_files_.push_back(&file);
}

RecordedFiles::File& RecordedFiles::Sought(uint32_t id) {
  File& file = files_.at(id - PA_FIRST_FILE_ID);
  if (std::exchange(file.was_sought, true)) return file;
  Module& module = file.module;
  if (module.build_id.empty()) module.build_id = header_.BuildIdOf(module.path);
  if (module.path == "[vdso]" && module.build_id.empty() && IsOfRunningKernel(header_)) {
    if (const std::unique_ptr<ElfFile> vdso = ElfFile::Open(OpenOwnVdso()))
      module.build_id = vdso->build_id();
  }
  if (!module.path.starts_with('/') && module.path != "[vdso]") return file;
  std::optional<Binary> binary = OpenLocalBuild(module.path, module.build_id, module.inode);
  if (!binary ||
      (module.build_id.empty() && ToNs(StatusOf(binary->elf()->fd()).st_mtim) > written_ns_)) {
    module.inode = 0;  // It vouches for no file here.
    return file;
  }
  module.build_id = binary->elf()->build_id();
  KeepOpen(file, std::move(binary));
  return file;
}

RecordedFiles::File& RecordedFiles::Opened(uint32_t id) {
  File& file = Sought(id);
  if (file.is_here && !file.binary)
    KeepOpen(file, OpenLocalBuild(file.module.path, file.module.build_id, file.module.inode));
  return file;
}

TargetFile RecordedFiles::Describe(uint32_t id) {
  const File& file = Sought(id);
  TargetFile described{.id = id, .path = file.module.path};
  described.version.build_id = file.module.build_id;
  described.version.status.st_ino = file.module.inode;
  return described;
}

std::vector<LoadSegment> RecordedFiles::SegmentsOf(uint32_t id) {
  const File& file = Opened(id);
  return file.binary ? LoadSegmentsOf(*file.binary->elf()) : std::vector<LoadSegment>{};
}

std::vector<std::string> RecordedFiles::NameVariables(const TargetFile& described,
                                                      const std::vector<uint64_t>& addresses) {
  const File& file = Opened(described.id);
  return file.binary ? BinaryNamer(*file.binary, {}).NameVariables(addresses)
                     : std::vector<std::string>(addresses.size());
}

FrameRule RecordedFiles::RuleIn(uint32_t id, uint64_t offset) {
  const uint64_t frame = pa_file_frame(id, offset);
  if (rules_ && rules_->Has(frame)) return {frame, rules_->RuleAt(frame)};
  File& file = Opened(id);
  // Without the file, a guess by the frame pointer could give a caller that is not one.
  if (!file.binary) return {frame, {.kind = PA_RULE_UNSUPPORTED}};
  if (!rules_) {
    arena_.resize(32 * PA_MIN_ARENA_WORDS);
    rules_.emplace(arena_, [](uint64_t, const pa_chunk*) {});
  }
  if (!file.compiler) file.compiler = std::make_unique<RuleCompiler>(*file.binary);
  const uint64_t chunk_offset = (frame & PA_FRAME_OFFSET_MASK) / PA_CHUNK_BYTES * PA_CHUNK_BYTES;
  rules_->Add(frame, file.compiler->Compile(chunk_offset));
  return {frame, rules_->RuleAt(frame)};
}

}  // namespace pmuagent
