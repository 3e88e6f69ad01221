#include "agent/target/process/process_memory.h"

#include <fcntl.h>

#include "agent/base/files.h"

namespace pmuagent {

Fd OpenMemory(const ProcFs& proc, uint32_t pid) {
  const auto folder = proc.LiveFolder(pid);
  return folder ? Fd(open((*folder + "/mem").c_str(), O_RDONLY | O_CLOEXEC)) : Fd();
}

Fd OpenMemory(TargetReader& reader, const ProcFs& proc, uint32_t pid) {
  return reader.Open({Blocker::kProcess, pid}, [proc, pid] { return OpenMemory(proc, pid); })
      .value_or(Fd());
}

std::string ProcessMemory::CString(uint64_t address, size_t most_bytes) {
  std::string text = Read(address, most_bytes);
  text.resize(std::min(text.size(), text.find('\0')));
  return text;
}

std::string ProcessMemory::Read(uint64_t address, size_t count) {
  constexpr size_t kMostBytesAtOnce = 4096;  // A length from the target may be far too large.
  std::string bytes;
  for (size_t done = 0; done == bytes.size() && done < count; done += kMostBytesAtOnce) {
    bytes.resize(std::min(count, done + kMostBytesAtOnce));
    bytes.resize(done + pages_.Copy(file_, address + done, &bytes[done], bytes.size() - done));
  }
  return bytes;
}

}  // namespace pmuagent
