#include "agent/target/process/target_file.h"

#include "agent/target/elf/debug_file_access.h"
#include "agent/target/elf/debuginfod.h"

namespace pmuagent {
namespace {

std::vector<SharedFd> ShareAll(std::vector<Fd> files) {
  std::vector<SharedFd> shared;
  shared.reserve(files.size());
  for (Fd& file : files) shared.push_back(ShareTargetFd(std::move(file)));
  return shared;
}

}  // namespace

TargetReader::FileServer DebugFileServer(TargetReader& reader, const TargetFile& file,
                                         bool may_download) {
  return [&reader, &file, may_download](StringView request) -> std::vector<SharedFd> {
    DebugFileQuery query;
    if (!Unpack(request, query) || (query.download && !may_download)) return {};
    if (query.download) return ShareAll(DownloadDebugFile(file.version.build_id));
    const auto open = [paths = query.paths, root = file.root, status = file.version.status] {
      return ShareAll(OpenDebugFileCandidates(paths, root.get(), status));
    };
    return reader.Open({Blocker::kDebugFileLookup, file.file_system().id}, open)
        .value_or(std::vector<SharedFd>{});
  };
}

Binary OpenBinaryOfJob(ParserContext& context, const std::string& path,
                       const FileVersion& version) {
  return {path, ElfFile::Open(context.TakeFile()), version,
          [&context](const DebugFileQuery& query) { return context.AskForFiles(Pack(query)); }};
}

}  // namespace pmuagent
