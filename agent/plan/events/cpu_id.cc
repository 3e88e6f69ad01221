#include "agent/plan/events/cpu_id.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <re2/re2.h>

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr uint64_t kRevisionBits = 0xf0000f;  // The MIDR's variant and revision.

bool IsAnyOf(uint32_t model, std::initializer_list<uint32_t> models) {
  return std::find(models.begin(), models.end(), model) != models.end();
}

bool IsAlderLake(uint32_t model) { return IsAnyOf(model, {0x97, 0x9a, 0xb7, 0xba, 0xbf}); }
bool IsMeteorLake(uint32_t model) { return IsAnyOf(model, {0xaa, 0xac, 0xb5}); }

Core IntelCore(uint32_t model, bool is_atom) {
  if (IsAnyOf(model, {0x4e, 0x55, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6})) return Core::kSkylake;
  if (IsAnyOf(model, {0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7})) return Core::kIceLake;
  if (model == 0xbe || (IsAlderLake(model) && is_atom)) return Core::kGracemont;
  if (IsAnyOf(model, {0xaf, 0xb6}) || (IsMeteorLake(model) && is_atom)) return Core::kCrestmont;
  const bool is_golden_cove =
      IsAlderLake(model) || IsMeteorLake(model) || IsAnyOf(model, {0x8f, 0xad, 0xae, 0xcf});
  return is_golden_cove ? Core::kGoldenCove : Core::kOther;
}

std::optional<CpuId> IfValid(StringView text) {
  const absl::StatusOr<CpuId> id = CpuId::Parse(text);
  return id.ok() ? std::optional(*id) : std::nullopt;
}

std::optional<CpuId> OfMidrFile(const std::string& sysfs, int cpu) {
  return IfValid(ReadValue(absl::StrCat(sysfs, "/devices/system/cpu/cpu", cpu,
                                        "/regs/identification/midr_el1"))
                     .value_or(""));
}

}  // namespace

absl::StatusOr<CpuId> CpuId::Parse(StringView text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  CpuId id;
  std::string vendor;
  std::string stepping;
  if (RE2::FullMatch(lower, "0x([0-9a-f]{7,16})", RE2::Hex(&id.midr))) {
    id.vendor = Vendor::kArm;
    return id;
  }
  if (RE2::FullMatch(lower,
                     R"((genuineintel|authenticamd)-(\d{1,3})-([0-9a-f]{1,2})(?:-([0-9a-f]))?)",
                     &vendor, &id.family, RE2::Hex(&id.model), &stepping) &&
      absl::SimpleHexAtoi("0" + stepping, &id.stepping)) {
    id.vendor = vendor == "genuineintel" ? Vendor::kIntel : Vendor::kAmd;
    return id;
  }
  return UsageError("'", text.substr(0, 100),
                    "' is not a CPU id; write it like GenuineIntel-6-8F-8, AuthenticAMD-25-11-1 or "
                    "0x00000000410fd4f0");
}

std::optional<CpuId> CpuId::OfHost([[maybe_unused]] const std::string& sysfs,
                                   [[maybe_unused]] int cpu) {
#ifdef __x86_64__
  std::array<uint32_t, 3> vendor{};
  std::array<uint32_t, 3> unused{};
  uint32_t signature = 0;
  __get_cpuid(0, &unused[0], &vendor[0], &vendor[2], &vendor[1]);
  __get_cpuid(1, &signature, &unused[0], &unused[1], &unused[2]);
  return IfValid(absl::StrFormat("%s-%d-%X-%X",
                                 StringView(reinterpret_cast<char*>(vendor.data()), sizeof(vendor)),
                                 (signature >> 8 & 15) + (signature >> 20 & 255),
                                 (signature >> 4 & 15) | (signature >> 12 & 0xf0), signature & 15));
#else
  return OfMidrFile(sysfs, cpu);
#endif
}

std::optional<CpuId> CpuId::OfDescribed(const std::string& sysfs, const Pmu& core) {
  if (const auto id = OfMidrFile(sysfs, core.cpus.empty() ? 0 : *core.cpus.begin())) return id;
  for (const auto& [name, model] : {std::pair{"skylake", 0x5eU},
                                    {"icelake", 0x6a},
                                    {"sapphire_rapids", 0x8f},
                                    {"granite_rapids", 0xad},
                                    {"alderlake_hybrid", 0x97},
                                    {"meteorlake_hybrid", 0xaa}}) {
    if (core.capabilities.Find("pmu_name") == name) return CpuId{Vendor::kIntel, 6, model};
  }
  return std::nullopt;
}

std::string CpuId::ToString() const {
  if (vendor == Vendor::kArm) return absl::StrFormat("0x%016x", midr);
  return absl::StrFormat("%s-%d-%X-%X", vendor == Vendor::kIntel ? "GenuineIntel" : "AuthenticAMD",
                         family, model, stepping);
}

bool CpuId::Matches(const std::string& pattern) const {
  if (vendor == Vendor::kArm) {
    uint64_t other = 0;
    return pattern.starts_with("0x") && absl::SimpleHexAtoi(pattern, &other) && IsAtLeast(other);
  }
  const RE2 expression(pattern, RE2::Quiet);
  const std::string whole = ToString();
  return RE2::FullMatch(whole, expression) ||
         RE2::FullMatch(whole.substr(0, whole.rfind('-')), expression);
}

bool CpuId::IsAtLeast(uint64_t other) const {
  return (midr & ~kRevisionBits) == (other & ~kRevisionBits) &&
         (midr & kRevisionBits) >= (other & kRevisionBits);
}

bool CpuId::is_hybrid() const {
  constexpr uint32_t kLunarLake = 0xbd;
  constexpr uint32_t kArrowLake = 0xc6;
  return vendor == Vendor::kIntel && family == 6 &&
         (IsAlderLake(model) || IsMeteorLake(model) || model == kLunarLake || model == kArrowLake);
}

Core CpuId::CoreOn(StringView pmu) const {
  if (vendor == Vendor::kIntel)
    return family == 6 ? IntelCore(model, pmu == "cpu_atom") : Core::kOther;
  if (vendor == Vendor::kAmd) {
    if (family == 25 && (model >> 4 == 1 || (model >= 0x60 && model <= 0xaf))) return Core::kZen4;
    return family == 26 && model < 0x80 && model >> 4 != 5 ? Core::kZen5 : Core::kOther;
  }
  constexpr uint64_t kCobalt100 = 0x6d0fd490;  // Microsoft's N2.
  if (IsAtLeast(0x410fd490) || IsAtLeast(kCobalt100)) return Core::kNeoverseN2;
  if (IsAtLeast(0x410fd400)) return Core::kNeoverseV1;
  return IsAtLeast(0x410fd4f0) ? Core::kNeoverseV2 : Core::kOther;
}

}  // namespace pmuagent
