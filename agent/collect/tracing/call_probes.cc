#include "agent/collect/tracing/call_probes.h"

#include "pmuagent/calls.h"

namespace pmuagent {

absl::StatusOr<CallPlaces> FindCallPlaces(const ElfFile& elf, const ControlFlow& flow,
                                          uint64_t entry) {
  // The kernel takes up to a tenth of a second to remove a probe.
  constexpr size_t kMostReturns = 256;
  constexpr size_t kMostCalls = 64;
  const uint64_t address = elf.AddressOfOffset(entry).value_or(0);
  ASSIGN_OR_RETURN(const ControlFlow::Frame frame, flow.FrameFrom(address));
  if (frame.returns.size() > kMostReturns)
    return UsageError("it returns in more than ", kMostReturns, " places");
  const auto offset_of = [&](uint64_t place) { return elf.OffsetOfAddress(place).value_or(0); };
  CallPlaces places{entry, flow.BytesBeforeEntryProbe(address)};
  for (const uint64_t place : frame.returns) places.returns.push_back(offset_of(place));
  for (const uint64_t place :
       frame.may_leave ? flow.AfterCallsOf(address, kMostCalls) : std::set<uint64_t>{}) {
    if (flow.IsSafeToProbe(place)) places.after_calls.push_back(offset_of(place));
  }
  for (const uint64_t place : frame.tail_callees) {
    if (places.tail_callees.size() < kMostCalls && flow.IsSafeToProbe(place))
      places.tail_callees.push_back(offset_of(place));
  }
  for (const auto& [from, to, next] : frame.jumps)
    places.jumps.push_back({offset_of(from), offset_of(to),
                            next != 0 && flow.IsSafeToProbe(next) ? offset_of(next) : 0});
  if (!places.returns.empty() || !places.after_calls.empty()) return places;
  return UsageError(frame.may_leave ? "it ends by jumping through a pointer or to another file, so "
                                      "trace the function that it jumps to"
                                    : "it never returns");
}

std::optional<uint32_t> CallProbes::Add(uint32_t function, const CallPlaces& places) {
  const auto [known, added] = functions_.try_emplace(places.entry, function, places);
  return added ? std::nullopt : std::optional(known->second.first);
}

std::map<uint64_t, uint64_t> CallProbes::Cookies() const {
  std::map<uint64_t, uint64_t> cookies;
  for (const auto& [entry, function] : functions_) {
    const auto& [number, places] = function;
    cookies[entry] |= PA_AT_ENTRY | uint64_t{number} << PA_FUNCTION_SHIFT;
    for (const uint64_t offset : places.returns) cookies[offset] |= PA_AT_RETURN;
    for (const uint64_t offset : places.after_calls) cookies[offset] |= PA_AFTER_CALL;
    for (const uint64_t offset : places.tail_callees) {
      if (!functions_.contains(offset)) cookies[offset] |= PA_AT_TAIL_CALLEE;
    }
  }
  for (const auto& [entry, function] : functions_) {
    for (const auto& [from, to, if_not_taken] : function.second.jumps) {
      const auto target = cookies.find(to);
      if (target == cookies.end() || (target->second & (PA_AT_ENTRY | PA_AT_TAIL_CALLEE)) == 0)
        continue;
      cookies[from] |= PA_AT_JUMP_TO_ENTRY;
      if (if_not_taken != 0) cookies[if_not_taken] |= PA_AFTER_JUMP;
    }
  }
  for (const auto& [entry, function] : functions_) {
    const uint64_t cookie = cookies.extract(entry).mapped();
    cookies[entry + function.second.bytes_before_entry_probe] |= cookie;
  }
  return cookies;
}

}  // namespace pmuagent
