#include "agent/profile/model/cuts.h"

namespace pmuagent {
namespace {

struct CutWords {
  StringView name;
  StringView explanation;
};
#define PMUAGENT_CUT_WORDS(enumerator, name, explanation) {name, explanation},
constexpr CutWords kCutWords[] = {PA_FOR_EACH_CUT_REASON(PMUAGENT_CUT_WORDS)};

}  // namespace

StringView CutName(pa_cut_reason reason) { return kCutWords[reason].name; }

StringView CutExplanation(pa_cut_reason reason) { return kCutWords[reason].explanation; }

pa_cut_reason CutNamed(StringView name) {
  for (int reason = PA_CUT_UNKNOWN; reason < PA_CUT_REASON_COUNT; ++reason) {
    if (kCutWords[reason].name == name) return static_cast<pa_cut_reason>(reason);
  }
  return PA_CUT_UNKNOWN;
}

std::map<pa_cut_reason, Columns> AddUpCuts(const Profile& profile) {
  std::map<pa_cut_reason, Columns> sums;
  for (const Sample& sample : profile.samples)
    sums[profile.stacks[sample.stack].cut].Add(sample.evsel, sample.weight);
  return sums;
}

}  // namespace pmuagent
