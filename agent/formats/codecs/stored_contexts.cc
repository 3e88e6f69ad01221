#include "agent/formats/codecs/stored_contexts.h"

#include <re2/re2.h>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/formats/codecs/stored_names.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// These are stored in files, so they never change.
constexpr char kDataAttribute[] = "data";
constexpr char kLineAttribute[] = "cacheline";
constexpr char kOffsetsAttribute[] = "offsets";
constexpr char kLoadAttribute[] = "load";
constexpr char kWakerAttribute[] = "waker";
constexpr char kWakerFramesAttribute[] = "waker_frames";

}  // namespace

Attributes AttributesOf(const Profile& profile, const SampleContext& context) {
  Attributes attributes = context.unknown;
  if (context.data) attributes[kDataAttribute] = context.data->name;
  if (context.data && context.data->line != 0) {
    attributes[kLineAttribute] = CacheLineName(context.data->line);
    attributes[kOffsetsAttribute] = absl::StrCat("0x", absl::Hex(context.data->offsets));
    if (!context.data->may_write) attributes[kLoadAttribute] = "true";
  }
  if (!context.waker) return attributes;
  attributes[kWakerAttribute] = context.waker->comm;
  const auto frames = FrameNamesOf(profile, profile.stacks[context.waker->stack]);
  if (!frames.empty()) attributes[kWakerFramesAttribute] = absl::StrJoin(frames, ";");
  return attributes;
}

absl::StatusOr<SampleContext> ContextReader::Read(uint64_t time_ns, Attributes attributes) {
  const auto take = [&](const char* name) {
    auto entry = attributes.extract(name);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
  };
  const auto take_number = [&](const char* name) {
    uint64_t value = 0;
    return absl::SimpleHexAtoi(take(name).value_or(""), &value) ? value : 0;
  };
  SampleContext context{time_ns};
  if (const auto name = take(kDataAttribute))
    context.data = {*name, take_number(kLineAttribute), take_number(kOffsetsAttribute),
                    !take(kLoadAttribute)};
  if (const auto comm = take(kWakerAttribute)) {
    ASSIGN_OR_RETURN(const uint32_t stack, StackOf(take(kWakerFramesAttribute).value_or("")));
    context.waker = {*comm, stack};
  }
  context.unknown = std::move(attributes);
  return context;
}

absl::StatusOr<uint32_t> ContextReader::StackOf(StringView frames) {
  std::vector<uint32_t> locations;
  pa_cut_reason cut = PA_WHOLE;
  for (const StringView frame : absl::StrSplit(frames, ';', absl::SkipEmpty())) {
    if (frame == kTruncated && locations.empty()) {
      cut = PA_CUT_UNKNOWN;
      continue;
    }
    const auto [known, is_new] = locations_.try_emplace(frame, profile_.locations.size());
    RETURN_IF_ERROR(budget_.Spend(sizeof(uint32_t) + (is_new ? 512 + 3 * frame.size() : 0)));
    if (is_new) profile_.locations.push_back(LocationOf(frame));
    locations.push_back(known->second);
  }
  return stacks_.Intern({locations, cut});
}

// Only the end of a script's path is stored, and that must not pass for a file of the profile's.
Location ContextReader::LocationOf(StringView frame) {
  static const RE2 unnamed(R"(\[([^/\[\]]+)\+0x([1-9a-f][0-9a-f]*)\])");
  Location location{.in_kernel = ConsumeKernelSuffix(frame), .calls = {{std::string(frame)}}};
  Module module{location.in_kernel ? kKernelModule : "[unknown]"};
  if (std::string file;
      !location.in_kernel && RE2::FullMatch(location.calls.front().function, unnamed, &file,
                                            RE2::Hex(&location.address))) {
    module.path = "[" + file + "]";
    location.calls.front().function.clear();
  } else if (!location.in_kernel && absl::EndsWith(frame, ")") && absl::StrContains(frame, " (")) {
    module = {.path = "[script]", .is_interpreted = true};
  }
  location.module = ModuleOf(std::move(module));
  return location;
}

uint32_t ContextReader::ModuleOf(Module module) {
  const auto [known, is_new] = modules_.try_emplace(module.path, profile_.modules.size());
  if (is_new) profile_.modules.push_back(std::move(module));
  return known->second;
}

}  // namespace pmuagent
