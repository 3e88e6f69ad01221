#include "agent/process/process_memory.h"

#include <fcntl.h>

#include "agent/base/files.h"

namespace pmuagent {

Fd OpenMemory(const ProcFs& proc, uint32_t pid) {
  const auto folder = proc.LiveFolder(pid);
  return folder ? Fd(open((*folder + "/mem").c_str(), O_RDONLY | O_CLOEXEC)) : Fd();
}

std::string ProcessMemory::CString(uint64_t address, size_t most_bytes) {
  std::string text = Read(address, most_bytes);
  text.resize(std::min(text.size(), text.find('\0')));
  return text;
}

std::string ProcessMemory::Read(uint64_t address, size_t count) {
  constexpr uint64_t kPageBytes = 4096;
  constexpr size_t kMostPages = 256;
  std::string bytes;
  while (bytes.size() < count) {
    const uint64_t next = address + bytes.size();
    if (pages_.size() == kMostPages) pages_.clear();
    const auto [page, is_new] = pages_.try_emplace(next / kPageBytes);
    if (is_new) page->second = ReadAt(file_, page->first * kPageBytes, kPageBytes);
    if (page->second.size() != kPageBytes) break;
    bytes.append(page->second, next % kPageBytes, count - bytes.size());
  }
  return bytes;
}

}  // namespace pmuagent
