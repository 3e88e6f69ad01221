#include "agent/target/elf/debug_files.h"

#include <lzma.h>

#include <functional>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/target/elf/debug_file_access.h"

namespace pmuagent {
namespace {

constexpr size_t kMaxMiniDebugInfoBytes = 32 << 20;

std::string BuildIdPath(const std::string& build_id) {
  return absl::StrCat(kDebugFolder, "/.build-id/", build_id.substr(0, 2), "/", build_id.substr(2),
                      ".debug");
}

std::string FolderOf(const Binary& binary) {
  return binary.path().substr(0, binary.path().rfind('/') + 1);
}

std::string PathFrom(const std::string& folder, const std::string& path) {
  return path.starts_with('/') ? path : folder + path;
}

struct SharedFileLink {
  std::string path;
  std::string id;  // In hexadecimal.
};

// DWARF 5 has a section of its own for this, with a version and a flag before the path.
SharedFileLink ReadSharedFileLink(const ElfFile& file) {
  const Section* standard = file.FindSection(".debug_sup");
  const std::string bytes =
      file.ReadSection(standard != nullptr ? standard : file.FindSection(".gnu_debugaltlink"));
  ByteReader reader(bytes, standard != nullptr ? 3 : 0);
  const std::string path(reader.CString());
  const uint64_t id_bytes = standard != nullptr ? reader.Uleb() : reader.remaining();
  return {path, absl::BytesToHexString(reader.Bytes(id_bytes))};
}

uint32_t Crc32Of(const Fd& file) {
  constexpr size_t kBlockBytes = 1 << 20;
  uint32_t crc = 0;
  for (off_t offset = 0; offset < kMaxDebugFileBytes; offset += kBlockBytes) {
    const std::string block = ReadAt(file, offset, kBlockBytes);
    if (block.empty()) break;
    crc = lzma_crc32(reinterpret_cast<const uint8_t*>(block.data()), block.size(), crc);
  }
  return crc;
}

std::unique_ptr<ElfFile> Search(const Binary& binary, const DebugFileQuery& query,
                                const std::function<bool(const ElfFile&)>& belongs) {
  if (query.paths.empty() && !query.download) return nullptr;
  for (Fd& file : binary.OpenDebugFiles(query)) {
    std::unique_ptr<ElfFile> candidate = ElfFile::Open(std::move(file));
    if (candidate && belongs(*candidate)) return candidate;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<ElfFile> FindDebugFile(const Binary& binary) {
  const ElfFile& elf = *binary.elf();
  std::vector<std::string> paths;
  if (!elf.build_id().empty()) paths.push_back(BuildIdPath(elf.build_id()));

  const std::string link = elf.ReadSection(elf.FindSection(".gnu_debuglink"));
  ByteReader reader(link);
  const StringView name = reader.CString();
  reader.Bytes(-reader.position() % 4);
  const auto crc = reader.Read<uint32_t>();
  if (reader.ok() && !absl::StrContains(name, '/')) {
    const std::string folder = FolderOf(binary);
    paths.push_back(absl::StrCat(folder, name));
    paths.push_back(absl::StrCat(folder, ".debug/", name));
    paths.push_back(absl::StrCat(kDebugFolder, folder, name));
  }
  return Search(binary, {paths}, [&](const ElfFile& candidate) {
    return elf.build_id().empty() ? Crc32Of(candidate.fd()) == crc
                                  : candidate.build_id() == elf.build_id();
  });
}

std::unique_ptr<ElfFile> FindSharedDebugFile(const Binary& binary, const ElfFile& debug_file) {
  const SharedFileLink link = ReadSharedFileLink(debug_file);
  if (link.id.size() < 4) return nullptr;
  std::vector<std::string> paths = {BuildIdPath(link.id), PathFrom(FolderOf(binary), link.path)};
  // A relative path starts from the debug file's folder, which we may have come to through a link.
  if (const size_t folder = link.path.find("../.dwz/"); folder != std::string::npos)
    paths.push_back(kDebugFolder + link.path.substr(folder + 2));
  return Search(binary, {paths}, [&](const ElfFile& candidate) {
    return candidate.build_id() == link.id || (candidate.FindSection(".debug_sup") != nullptr &&
                                               ReadSharedFileLink(candidate).path.empty() &&
                                               ReadSharedFileLink(candidate).id == link.id);
  });
}

std::unique_ptr<ElfFile> FindDwarfPackage(const Binary& binary) {
  return Search(binary, {{binary.path() + ".dwp", kDebugFolder + binary.path() + ".dwp"}},
                [](const ElfFile& file) { return file.FindSection(".debug_cu_index") != nullptr; });
}

std::unique_ptr<ElfFile> FindSplitDwarfFile(const Binary& binary, const std::string& built_in,
                                            const std::string& name,
                                            const std::function<bool(const ElfFile&)>& belongs) {
  const std::string folder = FolderOf(binary);
  return Search(binary,
                {{PathFrom(PathFrom(folder, built_in) + "/", name), PathFrom(folder, name),
                  absl::StrCat(folder, BaseName(name))}},
                belongs);
}

std::unique_ptr<ElfFile> OpenMiniDebugInfo(const ElfFile& elf) {
  const std::string packed = elf.ReadSection(elf.FindSection(".gnu_debugdata"));
  if (packed.empty()) return nullptr;
  const auto buffer = std::make_unique_for_overwrite<char[]>(kMaxMiniDebugInfoBytes);
  uint64_t memory_limit = 128 << 20;
  size_t read = 0;
  size_t written = 0;
  if (lzma_stream_buffer_decode(&memory_limit, 0, nullptr,
                                reinterpret_cast<const uint8_t*>(packed.data()), &read,
                                packed.size(), reinterpret_cast<uint8_t*>(buffer.get()), &written,
                                kMaxMiniDebugInfoBytes) != LZMA_OK) {
    return nullptr;
  }
  return ElfFile::Open(MemoryFile({buffer.get(), written}));
}

std::unique_ptr<ElfFile> FindDebugFileOnServers(const Binary& binary) {
  return Search(binary, {.download = true}, [&](const ElfFile& candidate) {
    return candidate.build_id() == binary.elf()->build_id();
  });
}

}  // namespace pmuagent
