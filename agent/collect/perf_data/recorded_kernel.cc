#include "agent/collect/perf_data/recorded_kernel.h"

#include <elf.h>
#include <sys/utsname.h>

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/collect/symbolize/local_build.h"
#include "agent/target/symbols/kallsyms.h"

namespace pmuagent {
namespace {

constexpr char kKernelPath[] = "[kernel.kallsyms]";

std::string RunningBuildId() {
  const std::string notes = ReadFile("/sys/kernel/notes").value_or("");
  for (ByteReader reader(notes); !reader.done();) {
    const auto note = reader.Read<Elf64_Nhdr>();
    const StringView name = reader.Bytes((note.n_namesz + uint64_t{3}) / 4 * 4);
    const StringView content = reader.Bytes((note.n_descsz + uint64_t{3}) / 4 * 4);
    if (note.n_type == NT_GNU_BUILD_ID && absl::StartsWith(name, "GNU"))
      return absl::BytesToHexString(content.substr(0, note.n_descsz));
  }
  return "";
}

std::string ReadKallsymsOf(const PerfHeader& header) {
  constexpr size_t kMostBytes = 128 << 20;
  if (IsOfRunningKernel(header)) return ReadFile("/proc/kallsyms").value_or("");
  const std::string build_id = header.BuildIdOf(kKernelPath);
  if (build_id.empty()) return "";
  return ReadUpTo(OpenRegularFile(absl::StrCat(PerfBuildIdCache(), "/", kKernelPath, "/", build_id,
                                               "/kallsyms")),
                  kMostBytes)
      .value_or("");
}

// A frame has its top bit set, which the addresses of a 32-bit kernel lack.
uint64_t AddressOfKernelFrame(uint64_t frame) {
  return frame >> 32 == 1U << 31 ? frame & UINT32_MAX : frame;
}

}  // namespace

bool IsOfRunningKernel(const PerfHeader& header) {
  if (const std::string build_id = header.BuildIdOf(kKernelPath); !build_id.empty())
    return build_id == RunningBuildId();
  utsname system{};
  uname(&system);
  return header.host().kernel == system.release && header.host().name == system.nodename;
}

void RecordedKernel::AddMapping(const MappedRange& range) {
  if (StringView symbol = range.path; absl::ConsumePrefix(&symbol, kKernelPath)) {
    known_symbol_ = std::string(symbol);
    known_address_ = range.offset;
    return;
  }
  MappedRange module = range;
  const StringView name = BaseName(range.path);
  if (!absl::StartsWith(name, "[") && !absl::StrContains(name, ".ko")) return;
  if (name[0] != '[')
    module.path =
        absl::StrCat("[", absl::StrReplaceAll(name.substr(0, name.find(".ko")), {{"-", "_"}}), "]");
  modules_.Map(module, 0);
  modules_.ForgetReplacedBefore(UINT64_MAX);
}

StringView RecordedKernel::ModuleAt(uint64_t frame) const {
  const MappedFile* module = modules_.Find(AddressOfKernelFrame(frame), 0);
  return module != nullptr ? StringView(module->range.path) : "";
}

KernelNames RecordedKernel::Names(const PerfHeader& header,
                                  std::vector<std::string>& warnings) const {
  const auto symbols = std::make_shared<const Kallsyms>(ReadKallsymsOf(header));
  const KernelSymbol* known = known_address_ != 0 ? symbols->FindByName(known_symbol_) : nullptr;
  if (known == nullptr)
    warnings.emplace_back(
        "kernel frames have no names, because the symbols of the kernel that ran are not here; "
        "report where the profile was taken, as root");
  return KernelNames([this, symbols, known](uint64_t frame) {
    const StringView module = ModuleAt(frame);
    KernelName name{"", module.empty() ? kKernelModule : std::string(module), module.empty()};
    // After a boot, modules are somewhere else again.
    if (known == nullptr || (!name.is_in_image && known->address != known_address_)) return name;
    const KernelSymbol* symbol =
        symbols->Find(AddressOfKernelFrame(frame) + known->address - known_address_);
    if (symbol != nullptr && symbol->module == name.module)
      name.function = std::string(symbol->name);
    return name;
  });
}

}  // namespace pmuagent
