// Perl 5. The binary tells its version; BPF reads the frames and sends the names of each sub once
// (bpf/runtimes/perl.h).
#include <absl/strings/match.h>

#include "agent/base/text.h"
#include "agent/target/runtimes/binary_facts.h"
#include "agent/target/runtimes/described_runtime.h"
#include "agent/target/runtimes/perl/shared.h"

namespace pmuagent {
namespace {

constexpr pa_perl_offsets kPerlOffsets[] = {
#include "agent/target/runtimes/perl/offsets.inc"
};

bool IsNamedLikePerl(StringView name) {
  return absl::StartsWith(name, "perl") || absl::StartsWith(name, "libperl");
}

// A version that is not in the table is taken to be like its two neighbours, if those agree.
const pa_perl_offsets* FindPerlOffsets(uint32_t version) {
  const pa_perl_offsets* next =
      std::ranges::lower_bound(kPerlOffsets, version, {}, &pa_perl_offsets::version);
  if (next == std::end(kPerlOffsets)) return nullptr;
  if (next->version == version) return next;
  if (next == std::begin(kPerlOffsets)) return nullptr;
  pa_perl_offsets previous = *std::prev(next);
  previous.version = next->version;
  return std::memcmp(&previous, next, sizeof(previous)) == 0 ? next : nullptr;
}

std::optional<absl::StatusOr<pa_runtime_layout>> RecognizePerl(const Binary& binary) {
  // A program may have any name, whereas a library keeps its own.
  if (!IsNamedLikePerl(BaseName(binary.path())) && !binary.elf()->is_dynamic_program())
    return std::nullopt;
  const BinaryFacts facts(*binary.elf());
  const uint64_t loop = facts.Exported("Perl_runops_standard").st_value;
  if (loop == 0) return std::nullopt;
  const uint32_t version =
      ByteReader(binary.elf()->ReadAtAddress(facts.Exported("PL_version").st_value, 1))
          .Read<uint8_t>();
  const pa_perl_offsets* offsets = FindPerlOffsets(version);
  const Elf64_Sym interpreter = facts.Exported("PL_current_context");
  const uint64_t statement = facts.Exported("PL_curcop").st_value;
  const bool has_threads = ELF64_ST_TYPE(interpreter.st_info) == STT_TLS;
  if (offsets == nullptr || !facts.is_x86_64() || (!has_threads && statement == 0)) {
    return UnreadableRuntime(binary.path(), absl::StrCat("Perl 5.", version),
                             "pmuagent reads 5.36 to 5.44 on x86-64");
  }
  pa_perl_layout layout{*offsets};
  layout.at.version = version;
  facts.FindParts(loop, layout.code.entry);
  if (has_threads) layout.locals = facts.FindThreadLocals();
  layout.interpreter = interpreter.st_value;
  layout.statement = facts.FromBase(statement);
  layout.stack = facts.FromBase(facts.Exported("PL_curstackinfo").st_value);
  return PackLayout(PA_KIND_perl, layout);
}

}  // namespace

RuntimeKind perl_runtime() {
  return {.recognize = RecognizePerl,
          .start = [](const ProcFs&, TargetReader&) -> std::unique_ptr<Runtime> {
            return std::make_unique<FunctionNoticeRuntime>(
                DescribedRuntime::Traits{"Perl", "[perl]", "perl", true});
          },
          .is_likely_binary = IsNamedLikePerl,
          .name =
              [](const pa_runtime_layout& layout) {
                return absl::StrCat("Perl 5.", UnpackLayout<pa_perl_layout>(layout).at.version);
              }};
}

}  // namespace pmuagent
