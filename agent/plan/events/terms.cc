#include "agent/plan/events/terms.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "agent/base/text.h"
#include "agent/plan/events/parser.h"
#include "agent/plan/events/vendor_events.h"

namespace pmuagent {
namespace {

constexpr std::array<StringView, 4> kConfigTerms = {"config", "config1", "config2", "config3"};
constexpr std::array<StringView, 3> kSamplingTerms = {"name", "period", "freq"};
// These shape the records that perf writes, and pmuagent writes none.
constexpr std::array<StringView, 14> kRecordTerms = {
    "time",       "call-graph", "stack-size",      "max-stack",    "nr",
    "inherit",    "no-inherit", "overwrite",       "no-overwrite", "percore",
    "aux-output", "metric-id",  "aux-sample-size", "branch_type"};

template <typename List>
bool IsOneOf(StringView key, const List& list) {
  return std::find(list.begin(), list.end(), key) != list.end();
}

bool IsCommon(StringView key) {
  return IsOneOf(key, kConfigTerms) || IsOneOf(key, kSamplingTerms) || IsOneOf(key, kRecordTerms) ||
         absl::StartsWith(key, "@");
}

// A term without a value is a flag.
absl::StatusOr<uint64_t> NumberOf(const Term& term) {
  return term.value ? ParseNumber(*term.value) : 1;
}

absl::Status RefuseRepeats(const std::vector<Term>& terms) {
  std::set<std::string> seen;
  for (const Term& term : terms) {
    if (!seen.insert(term.key.text).second) {
      return ErrorAt(term.key.position,
                     absl::StrCat("the term '", term.key.text, "' is given twice; keep one"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRecordTerm(const Term& term) {
  constexpr std::array<StringView, 19> kBranchTypes = {
      "u",         "k",         "hv",    "any",  "any_call", "any_ret", "ind_call",
      "abort_tx",  "in_tx",     "no_tx", "cond", "ind_jmp",  "call",    "no_flags",
      "no_cycles", "save_type", "stack", "priv", "no"};
  const std::string& key = term.key.text;
  bool valid = true;
  if (key == "branch_type") {
    valid = term.value && IsOneOf(term.value->text, kBranchTypes);
  } else if (key == "call-graph" || key == "metric-id") {
    valid = term.value && !absl::ascii_isdigit(term.value->text.front());
  } else if (key.front() != '@') {
    ASSIGN_OR_RETURN(const uint64_t value, NumberOf(term));
    valid = value <= 1 || (key != "time" && key != "percore");
  }
  return valid ? absl::OkStatus()
               : ErrorAt(term.key.position, key + " cannot have this value; leave the term out");
}

absl::Status ApplyCommonTerm(const Term& term, Evsel& evsel, std::vector<std::string>& warnings) {
  const std::string& key = term.key.text;
  if (key == "name") {
    if (!term.value || absl::ascii_isdigit(term.value->text.front())) {
      return ErrorAt(term.key.position, "name= needs a name that starts with a letter");
    }
    evsel.name = Printable(term.value->text);
    evsel.named_by_user = true;
  } else if (key == "period" || key == "freq") {
    ASSIGN_OR_RETURN(const uint64_t value, NumberOf(term));
    if (value >> 63 != 0) return ErrorAt(term.key.position, key + " is too large; use under 2^63");
    evsel.sample_period = key == "period" ? value : 0;
    evsel.sample_freq = key == "freq" ? value : 0;
  } else if (IsOneOf(key, kConfigTerms)) {
    ASSIGN_OR_RETURN(evsel.config[key == "config" ? 0 : key.back() - '0'], NumberOf(term));
  } else {
    RETURN_IF_ERROR(CheckRecordTerm(term));
    const std::string warning =
        absl::StrCat("the term '", key, "' is ignored: it only shapes perf's sample records");
    if (!IsOneOf(warning, warnings)) warnings.push_back(warning);
  }
  return absl::OkStatus();
}

// Spreads a value over the field's bits, lowest first.
absl::StatusOr<uint64_t> Deposit(const Term& term, const TermFormat& format) {
  ASSIGN_OR_RETURN(uint64_t value, NumberOf(term));
  const int width = std::popcount(format.bits);
  if (width < 64 && value >> width != 0) {
    return ErrorAt(term.value->position,
                   absl::StrCat(term.key.text, " is ", width, width == 1 ? " bit" : " bits",
                                " wide; use at most ", (uint64_t{1} << width) - 1));
  }
  uint64_t placed = 0;
  for (uint64_t bits = format.bits; value != 0; bits &= bits - 1, value >>= 1) {
    if ((value & 1) != 0) placed |= bits & -bits;
  }
  return placed;
}

absl::Status UnknownTerm(const Pmu& pmu, const Word& key) {
  std::vector<std::string> fields;
  fields.reserve(pmu.formats.size());
  for (const auto& [name, format] : pmu.formats) fields.push_back(name);
  fields.insert(fields.end(), {"config", "name", "period", "freq"});
  std::vector<std::string> known = fields;
  for (const Alias& alias : pmu.aliases) known.push_back(alias.name);
  std::string remedy = SuggestNearest(key.text, known);
  if (remedy.empty()) remedy = "; its terms are " + absl::StrJoin(fields, ", ");
  return ErrorAt(key.position,
                 absl::StrCat(pmu.name, " has no term or event '", key.text, "'", remedy));
}

class PmuEncoder {
 public:
  PmuEncoder(const Machine& machine, const Pmu& pmu, std::vector<std::string>& warnings)
      : machine_(machine), pmu_(pmu), warnings_(warnings), evsel_(BlankEvsel(pmu)) {}

  // The named event is the base, whole config words replace it, and fields go on top.
  absl::StatusOr<Evsel> Encode(const std::vector<Term>& terms) {
    RETURN_IF_ERROR(RefuseRepeats(terms));
    for (const Term& term : terms) RETURN_IF_ERROR(Classify(term));
    if (event_) RETURN_IF_ERROR(ApplyEvent(*event_));
    for (const Term& term : common_) RETURN_IF_ERROR(ApplyCommonTerm(term, evsel_, warnings_));
    std::array<uint64_t, 4> set{};
    for (const Term& term : fields_) {
      const TermFormat& format = pmu_.formats.at(term.key.text);
      ASSIGN_OR_RETURN(const uint64_t placed, Deposit(term, format));
      evsel_.config[format.word] &= ~format.bits;
      set[format.word] |= placed;  // Fields may overlap.
    }
    for (size_t word = 0; word < set.size(); ++word) evsel_.config[word] |= set[word];
    if (event_ && fields_.empty() && pmu_.kind == PmuKind::kCore) {
      evsel_.meaning = MeaningOf(evsel_.type, evsel_.config[0], event_->text);
    }
    return evsel_;
  }

 private:
  absl::Status Classify(const Term& term) {
    const std::string& key = term.key.text;
    if (key == "event" && term.value && absl::ascii_isalpha(term.value->text.front())) {
      return SetEvent(*term.value);
    }
    if (IsCommon(key)) {
      common_.push_back(term);
    } else if (pmu_.formats.contains(key)) {
      fields_.push_back(term);
    } else if (!term.value || (term.value->text == "1" && pmu_.FindAlias(key) != nullptr)) {
      return SetEvent(term.key);
    } else {
      return UnknownTerm(pmu_, term.key);
    }
    return absl::OkStatus();
  }

  absl::Status SetEvent(const Word& name) {
    if (event_) {
      if (pmu_.FindAlias(name.text) == nullptr) return UnknownTerm(pmu_, name);
      return ErrorAt(name.position, absl::StrCat("'", event_->text, "' and '", name.text,
                                                 "' are two events; give each its own slashes"));
    }
    event_ = name;
    return absl::OkStatus();
  }

  absl::Status ApplyEvent(const Word& name) {
    if (const Alias* alias = pmu_.FindAlias(name.text)) return ApplyAlias(*alias, name.position);
    if (const auto code = ParseRawCode(name)) {
      ASSIGN_OR_RETURN(evsel_.config[0], *code);
      return absl::OkStatus();
    }
    const std::optional<GenericEvent> generic = FindGenericEvent(name.text);
    if (generic && (generic->type == PERF_TYPE_SOFTWARE ? pmu_.name == "software"
                                                        : pmu_.kind == PmuKind::kCore)) {
      // Fields apply to the PMU's own encoding, which a generic number is not.
      if (!fields_.empty()) {
        const Alias* own = generic->name == "cycles" ? pmu_.FindAlias("cpu-cycles") : nullptr;
        if (own != nullptr) return ApplyAlias(*own, name.position);
        return ErrorAt(
            fields_.front().key.position,
            absl::StrCat("'", name.text,
                         "' is a generic event and takes no fields; use event= instead"));
      }
      evsel_ = GenericEvsel(machine_, pmu_, *generic);
      return absl::OkStatus();
    }
    if (const std::optional<Alias> vendors = FindVendorEvent(machine_, pmu_, name.text))
      return ApplyAlias(*vendors, name.position);
    return UnknownTerm(pmu_, name);
  }

  absl::Status ApplyAlias(const Alias& alias, size_t position) {
    const auto damaged = [&] {
      return ErrorAt(position,
                     absl::StrCat(pmu_.name, "/", alias.name, "/ is described as '", alias.terms,
                                  "', which the PMU's formats in sysfs cannot encode"));
    };
    const absl::StatusOr<std::vector<Term>> terms = ParseTerms(alias.terms);
    if (!terms.ok()) return damaged();
    std::vector<std::string> missing;
    for (const Term& term : *terms) {
      const std::string& key = term.key.text;
      if (std::any_of(fields_.begin(), fields_.end(),
                      [&](const Term& given) { return given.key.text == key; })) {
        continue;
      }
      if (term.value && term.value->text == "?") {
        missing.push_back(key + "=VALUE");
      } else if (IsCommon(key)) {
        if (!ApplyCommonTerm(term, evsel_, warnings_).ok()) return damaged();
      } else {
        const auto format = pmu_.formats.find(key);
        if (format == pmu_.formats.end()) return damaged();
        const absl::StatusOr<uint64_t> placed = Deposit(term, format->second);
        if (!placed.ok()) return damaged();
        evsel_.config[format->second.word] |= *placed;
      }
    }
    if (!missing.empty()) {
      return ErrorAt(
          position, absl::StrCat(alias.name, " has parameters; add ", absl::StrJoin(missing, ",")));
    }
    evsel_.unit = alias.unit;
    evsel_.scale = alias.scale;
    evsel_.snapshot = alias.snapshot;
    return absl::OkStatus();
  }

  const Machine& machine_;
  const Pmu& pmu_;
  std::vector<std::string>& warnings_;
  Evsel evsel_;
  std::optional<Word> event_;
  std::vector<Term> common_;
  std::vector<Term> fields_;
};

}  // namespace

Evsel BlankEvsel(const Pmu& pmu) {
  return {.pmu = &pmu, .cpus = pmu.cpus, .type = pmu.type, .can_sample = pmu.CanSample()};
}

Evsel EvselOfHook(const Machine& machine, Hook hook) {
  Evsel evsel = BlankEvsel(*machine.FindPmu("software"));
  evsel.config[0] = PERF_COUNT_SW_DUMMY;
  evsel.hook = hook;
  return evsel;
}

Evsel GenericEvsel(const Machine& machine, const Pmu& pmu, const GenericEvent& event) {
  Evsel evsel = BlankEvsel(pmu);
  evsel.type = event.type;
  evsel.config[0] = event.config;
  evsel.meaning = MeaningOf(event.type, event.config, event.name);
  if (pmu.kind == PmuKind::kCore && machine.is_hybrid()) {
    evsel.config[0] |= uint64_t{pmu.type} << PERF_PMU_TYPE_SHIFT;
  }
  return evsel;
}

std::optional<absl::StatusOr<uint64_t>> ParseRawCode(const Word& word) {
  StringView digits = word.text;
  if (!absl::ConsumePrefix(&digits, "r")) return std::nullopt;
  absl::ConsumePrefix(&digits, "0x");
  if (digits.empty() || !std::all_of(digits.begin(), digits.end(), absl::ascii_isxdigit)) {
    return std::nullopt;
  }
  return ParseNumber({absl::StrCat("0x", digits), word.position});
}

absl::StatusOr<Evsel> EncodePmuTerms(const Machine& machine, const Pmu& pmu,
                                     const std::vector<Term>& terms,
                                     std::vector<std::string>& warnings) {
  return PmuEncoder(machine, pmu, warnings).Encode(terms);
}

absl::Status ApplyCommonTerms(const std::vector<Term>& terms, Evsel& evsel,
                              std::vector<std::string>& warnings) {
  RETURN_IF_ERROR(RefuseRepeats(terms));
  for (const Term& term : terms) {
    const std::string& key = term.key.text;
    const bool fixed = evsel.type == PERF_TYPE_TRACEPOINT && IsOneOf(key, kConfigTerms);
    if (!IsCommon(key) || fixed) {
      return ErrorAt(term.key.position,
                     absl::StrCat("this event takes no term '", key,
                                  "'; use name=, period= or freq=, or write PMU/terms/"));
    }
    RETURN_IF_ERROR(ApplyCommonTerm(term, evsel, warnings));
    if (key == "config") evsel.meaning = Meaning::kOther;
  }
  return absl::OkStatus();
}

}  // namespace pmuagent
