#include "agent/elf/debug_files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <lzma.h>
#include <sys/stat.h>

#include <cstdlib>
#include <functional>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <elfutils/debuginfod.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr off_t kMaxDebugFileBytes = 1'000'000'000;
constexpr size_t kMaxMiniDebugInfoBytes = 32 << 20;
constexpr char kDebugFolder[] = "/usr/lib/debug";

std::string BuildIdPath(const std::string& build_id) {
  return absl::StrCat(kDebugFolder, "/.build-id/", build_id.substr(0, 2), "/", build_id.substr(2),
                      ".debug");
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

// Only root and the binary's owner may say what its functions are called.
std::unique_ptr<ElfFile> Search(const Binary& binary, const std::vector<std::string>& paths,
                                const std::function<bool(const ElfFile&)>& belongs) {
  const Fd our_root(open("/", O_PATH | O_CLOEXEC));
  const struct stat original = StatusOf(binary.elf()->fd());
  for (const Fd* root : {binary.root(), &our_root}) {
    if (root == nullptr) continue;
    for (const std::string& path : paths) {
      // Outside its root, a process may only lead us to the folder of installed debug files.
      if (root == &our_root &&
          (!absl::StartsWith(path, kDebugFolder) || absl::StrContains(path, "/../"))) {
        continue;
      }
      Fd file = OpenRegularFileInRoot(*root, path);
      const struct stat status = StatusOf(file);
      if (!file.valid() || (status.st_uid != 0 && status.st_uid != original.st_uid) ||
          status.st_size >= kMaxDebugFileBytes ||
          (status.st_dev == original.st_dev && status.st_ino == original.st_ino)) {
        continue;
      }
      std::unique_ptr<ElfFile> candidate = ElfFile::Open(std::move(file));
      if (candidate && belongs(*candidate)) return candidate;
    }
  }
  return nullptr;
}

// Loaded on request, because it brings an HTTP and a TLS library into every run otherwise.
void* DebuginfodLibrary() { return dlopen(DEBUGINFOD_SONAME, RTLD_NOW); }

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
    const std::string folder = binary.path().substr(0, binary.path().rfind('/') + 1);
    paths.push_back(absl::StrCat(folder, name));
    paths.push_back(absl::StrCat(folder, ".debug/", name));
    paths.push_back(absl::StrCat(kDebugFolder, folder, name));
  }
  return Search(binary, paths, [&](const ElfFile& candidate) {
    return elf.build_id().empty() ? Crc32Of(candidate.fd()) == crc
                                  : candidate.build_id() == elf.build_id();
  });
}

std::unique_ptr<ElfFile> FindSharedDebugFile(const Binary& binary, const ElfFile& debug_file) {
  const std::string link = debug_file.ReadSection(debug_file.FindSection(".gnu_debugaltlink"));
  ByteReader reader(link);
  const std::string path(reader.CString());
  if (reader.remaining() < 2) return nullptr;
  const std::string build_id = absl::BytesToHexString(reader.Bytes(reader.remaining()));
  return Search(binary, {BuildIdPath(build_id), path},
                [&](const ElfFile& candidate) { return candidate.build_id() == build_id; });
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

absl::Status CheckDebuginfod() {
  if (absl::NullSafeStringView(std::getenv(DEBUGINFOD_URLS_ENV_VAR)).empty()) {
    return UsageError("--debuginfod has no server to ask; set " DEBUGINFOD_URLS_ENV_VAR);
  }
  if (DebuginfodLibrary() == nullptr) {
    return Failure("--debuginfod needs " DEBUGINFOD_SONAME "; install libdebuginfod1");
  }
  return absl::OkStatus();
}

std::unique_ptr<ElfFile> DownloadDebugFile(const ElfFile& elf) {
  void* library = DebuginfodLibrary();
  if (library == nullptr || elf.build_id().empty()) return nullptr;
#define PMUAGENT_IMPORT(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
  debuginfod_client* client = PMUAGENT_IMPORT(debuginfod_begin)();
  if (client == nullptr) return nullptr;
  const absl::Cleanup end = [&] { PMUAGENT_IMPORT(debuginfod_end)(client); };
  const auto* hexadecimal = reinterpret_cast<const unsigned char*>(elf.build_id().c_str());
  std::unique_ptr<ElfFile> file = ElfFile::Open(
      Fd(PMUAGENT_IMPORT(debuginfod_find_debuginfo)(client, hexadecimal, 0, nullptr)));
#undef PMUAGENT_IMPORT
  return file && file->build_id() == elf.build_id() ? std::move(file) : nullptr;
}

}  // namespace pmuagent
