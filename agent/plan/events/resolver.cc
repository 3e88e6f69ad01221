#include "agent/plan/events/resolver.h"

#include <linux/hw_breakpoint.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "agent/base/text.h"
#include "agent/plan/events/event_rates.h"
#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/parser.h"
#include "agent/plan/events/terms.h"
#include "agent/plan/events/vendor_events.h"

namespace pmuagent {
namespace {

using Evsels = std::vector<Evsel>;

class Resolver {
 public:
  Resolver(const Machine& machine, const EventSyntax& event, std::vector<std::string>& warnings)
      : machine_(machine),
        event_(event),
        name_(event.name.text),
        terms_(event.terms.value_or(std::vector<Term>{})),
        warnings_(warnings) {}

  absl::StatusOr<Evsels> Resolve() {
    if (event_.breakpoint) return Breakpoint(*event_.breakpoint);
    if (event_.probe) return Probe(*event_.probe);
    if (!event_.qualifiers.empty()) return Qualified();
    if (const auto generic = FindGenericEvent(name_)) return Generic(*generic);
    if (event_.terms) {
      const std::vector<const Pmu*> pmus = machine_.MatchPmus(name_);
      if (!pmus.empty()) return OnPmus(pmus, terms_, TermsText());
    }
    const std::vector<const Pmu*> owners = PmusWithAlias();
    if (!owners.empty()) return BareAlias(owners);
    const auto code = ParseRawCode(event_.name);
    if (code && !absl::StartsWith(name_, "r0x")) return Raw(*code);  // That form needs slashes.
    if (name_ == "duration_time" || name_ == "user_time" || name_ == "system_time") {
      return ErrorAt(
          event_.name.position,
          name_ + " is a figure of perf stat, not a counter; use cpu-clock, with :u or :k");
    }
    ASSIGN_OR_RETURN(Evsels vendor, Vendor(name_));
    if (vendor.empty()) return UnknownName();
    return vendor;
  }

 private:
  // What stands between the slashes.
  std::string TermsText() const {
    if (!event_.terms) return "";
    const size_t start = event_.bare_text.find('/', name_.size()) + 1;
    return event_.bare_text.substr(start, event_.bare_text.size() - start - 1);
  }

  // `base`, or `pmu/base/` where that is needed to tell several PMUs apart.
  std::string NameOn(const Pmu& pmu, bool several, StringView base) const {
    const std::string terms = TermsText();
    if (several) return absl::StrCat(pmu.name, "/", base, terms.empty() ? "" : ",", terms, "/");
    return terms.empty() ? std::string(base) : absl::StrCat(base, "/", terms, "/");
  }

  absl::Status Add(Evsel evsel, std::string name, Evsels& evsels) {
    evsel.name = std::move(name);
    RETURN_IF_ERROR(ApplyCommonTerms(terms_, evsel, warnings_));
    evsels.push_back(std::move(evsel));
    return absl::OkStatus();
  }

  absl::StatusOr<Evsels> Generic(const GenericEvent& generic) {
    const std::vector<const Pmu*> pmus = generic.type == PERF_TYPE_SOFTWARE
                                             ? std::vector{machine_.FindPmu("software")}
                                             : machine_.CorePmus();
    Evsels evsels;
    for (const Pmu* pmu : pmus) {
      RETURN_IF_ERROR(Add(GenericEvsel(machine_, *pmu, generic),
                          NameOn(*pmu, pmus.size() > 1, generic.name), evsels));
    }
    return evsels;
  }

  absl::StatusOr<Evsels> Raw(const absl::StatusOr<uint64_t>& code) {
    RETURN_IF_ERROR(code.status());
    Evsels evsels;
    for (const Pmu* pmu : machine_.CorePmus()) {
      Evsel evsel = BlankEvsel(*pmu);
      if (!machine_.is_hybrid()) evsel.type = PERF_TYPE_RAW;
      evsel.config[0] = *code;
      RETURN_IF_ERROR(Add(evsel, NameOn(*pmu, machine_.is_hybrid(), name_), evsels));
    }
    return evsels;
  }

  // As in perf, it is enough that some of the matching PMUs know the terms.
  absl::StatusOr<Evsels> OnPmus(const std::vector<const Pmu*>& pmus, const std::vector<Term>& terms,
                                StringView terms_text) {
    Evsels evsels;
    absl::Status first_error;
    for (const Pmu* pmu : pmus) {
      absl::StatusOr<Evsel> evsel = EncodePmuTerms(machine_, *pmu, terms, warnings_);
      first_error.Update(evsel.status());
      if (!evsel.ok()) continue;
      if (!evsel->named_by_user) evsel->name = absl::StrCat(pmu->name, "/", terms_text, "/");
      evsels.push_back(*std::move(evsel));
    }
    if (evsels.empty()) return first_error;
    return evsels;
  }

  std::vector<const Pmu*> PmusWithAlias() const {
    std::vector<const Pmu*> owners;
    for (const Pmu& pmu : machine_.pmus()) {
      if (pmu.FindAlias(name_) != nullptr && !(pmu.kind == PmuKind::kCore && pmu.cpus.empty()))
        owners.push_back(&pmu);
    }
    return owners;
  }

  absl::StatusOr<Evsels> BareAlias(const std::vector<const Pmu*>& owners) {
    std::vector<Term> terms = {{.key = event_.name}};
    terms.insert(terms.end(), terms_.begin(), terms_.end());
    ASSIGN_OR_RETURN(Evsels evsels, OnPmus(owners, terms, ""));
    for (Evsel& evsel : evsels) {
      if (evsel.named_by_user) continue;
      evsel.name = NameOn(*evsel.pmu, owners.size() > 1, evsel.pmu->FindAlias(name_)->name);
    }
    return evsels;
  }

  absl::StatusOr<Evsels> Vendor(const std::string& name) {
    const std::vector<const Pmu*> pmus = PmusWithVendorEvent(machine_, name);
    const std::string lower = absl::AsciiStrToLower(name);
    Evsels evsels;
    for (const Pmu* pmu : pmus) {
      std::vector<Term> terms = {{.key = {name, event_.name.position}}};
      terms.insert(terms.end(), terms_.begin(), terms_.end());
      ASSIGN_OR_RETURN(Evsel evsel, EncodePmuTerms(machine_, *pmu, terms, warnings_));
      if (!evsel.named_by_user) evsel.name = NameOn(*pmu, pmus.size() > 1, lower);
      evsels.push_back(std::move(evsel));
    }
    return evsels;
  }

  // `system:event`, or libpfm4's `EVENT:UMASK`.
  absl::StatusOr<Evsels> Qualified() {
    const Word& first = event_.qualifiers.front();
    Evsels evsels;
    if (event_.qualifiers.size() == 1) {
      for (const Tracepoint& tracepoint : machine_.MatchTracepoints(name_, first.text)) {
        Evsel evsel = BlankEvsel(*machine_.FindPmu("tracepoint"));
        evsel.config[0] = tracepoint.id;
        evsel.hook = Hook::kTracepoint;
        evsel.hook_name = tracepoint.name;
        evsel.can_sample = true;
        RETURN_IF_ERROR(Add(evsel, tracepoint.name, evsels));
      }
      if (!evsels.empty()) return evsels;
    }
    const bool takes_only_modifiers =
        FindGenericEvent(name_) || ParseRawCode(event_.name) || !PmusWithAlias().empty();
    if (takes_only_modifiers) {
      return ErrorAt(first.position,
                     absl::StrCat("'", first.text, "' is not a list of modifiers here; write one ",
                                  "colon and letters from ", kModifierLetters, " (case matters)"));
    }
    std::string whole = name_;
    for (const Word& qualifier : event_.qualifiers) {
      // libpfm4 would take these as privilege levels, which would then be lost.
      if (qualifier.text.find_first_of("ukh") == 0 &&
          (qualifier.text.size() == 1 || qualifier.text[1] == '=')) {
        return ErrorAt(qualifier.position, "modifiers come last; end the event with :u or :k");
      }
      absl::StrAppend(&whole, ":", qualifier.text);
    }
    ASSIGN_OR_RETURN(evsels, Vendor(whole));
    if (evsels.empty()) return UnknownTracepoint(whole);
    return evsels;
  }

  absl::StatusOr<Evsels> Probe(const ProbeSyntax& probe) {
    Evsel evsel = EvselOfHook(machine_, probe.kind == "kprobe" ? Hook::kKprobe
                                        : probe.kind == "usdt" ? Hook::kUsdt
                                                               : Hook::kUprobe);
    evsel.hook_binary = probe.binary;
    evsel.hook_name = probe.name;
    Evsels evsels;
    const std::string name =
        absl::StrCat(probe.kind, ":", probe.binary, probe.binary.empty() ? "" : ":", probe.name);
    RETURN_IF_ERROR(Add(evsel, Printable(name), evsels));
    return evsels;
  }

  absl::StatusOr<Evsels> Breakpoint(const BreakpointSyntax& breakpoint) {
    Evsel evsel = BlankEvsel(*machine_.FindPmu("breakpoint"));
    for (const char letter : breakpoint.access.text) {
      const uint32_t bit = letter == 'r'   ? HW_BREAKPOINT_R
                           : letter == 'w' ? HW_BREAKPOINT_W
                                           : HW_BREAKPOINT_X;
      if ((evsel.bp_type & bit) != 0) {
        return ErrorAt(breakpoint.access.position, "an access letter is repeated; give it once");
      }
      evsel.bp_type |= bit;
    }
    if (evsel.bp_type == 0) evsel.bp_type = HW_BREAKPOINT_RW;
    // An instruction breakpoint takes the length of a word on x86, and of an instruction on Arm.
    const bool arm = absl::StartsWith(machine_.CorePmus().front()->name, "arm");
    const uint64_t usual_length = evsel.bp_type == HW_BREAKPOINT_X && !arm ? 8 : 4;
    const uint64_t length = breakpoint.length.value_or(0);
    evsel.config = {0, breakpoint.address, length != 0 ? length : usual_length};
    Evsels evsels;
    RETURN_IF_ERROR(Add(evsel, event_.bare_text, evsels));
    return evsels;
  }

  absl::Status Unknown(StringView what, StringView name, const std::vector<std::string>& known) {
    std::string remedy = SuggestNearest(name, known);
    if (remedy.empty()) remedy = "; `pmuagent list` shows what there is";
    return ErrorAt(event_.name.position, absl::StrCat("unknown ", what, " '", name, "'", remedy,
                                                      machine_.HintAtMissingTable()));
  }

  absl::Status UnknownName() {
    if (const std::optional<std::string> pmu = PmuInVendorTable(machine_, name_)) {
      return ErrorAt(event_.name.position,
                     absl::StrCat(name_, " needs the PMU ", *pmu,
                                  ", which this machine lacks; virtual machines seldom have it"));
    }
    std::vector<std::string> known = GenericSpellings();
    for (const Pmu& pmu : machine_.pmus()) {
      if (event_.terms) known.insert(known.begin(), pmu.name);
      for (const Alias& alias : pmu.aliases) known.push_back(alias.name);
    }
    for (const auto& [name, event] : ListVendorEvents(machine_)) known.push_back(name);
    if (event_.terms && name_ == "cpu") {
      std::string remedy = machine_.has_core_pmu() ? "; use" : "; it has no hardware counters";
      for (const Pmu& pmu : machine_.pmus()) {
        if (pmu.kind == PmuKind::kCore) absl::StrAppend(&remedy, " ", pmu.name, "/.../");
      }
      return ErrorAt(event_.name.position, "this machine has no PMU named 'cpu'" + remedy);
    }
    return Unknown(event_.terms ? "PMU or event" : "event", name_, known);
  }

  absl::Status UnknownTracepoint(const std::string& name) {
    if (!machine_.has_tracepoints()) {
      return ErrorAt(event_.name.position,
                     absl::StrCat("unknown event '", name, "', and tracepoints cannot be read; ",
                                  "for those run as root, or mount a readable tracefs"));
    }
    std::vector<Tracepoint> near = machine_.MatchTracepoints(name_, "*");
    if (near.empty()) near = machine_.MatchTracepoints("*", "*");
    std::vector<std::string> known;
    for (const auto& [vendors, event] : ListVendorEvents(machine_)) known.push_back(vendors);
    for (Tracepoint& tracepoint : near) known.push_back(std::move(tracepoint.name));
    return Unknown("tracepoint or event", name, known);
  }

  const Machine& machine_;
  const EventSyntax& event_;
  const std::string& name_;
  const std::vector<Term> terms_;
  std::vector<std::string>& warnings_;
};

}  // namespace

absl::StatusOr<std::vector<Evsel>> ResolveEvent(const Machine& machine, const EventSyntax& event,
                                                std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(Evsels evsels, Resolver(machine, event, warnings).Resolve());
  for (Evsel& evsel : evsels) {
    evsel.requested = event.text;
    if (evsel.IsClock()) {
      evsel.meaning = Meaning::kClock;
      evsel.unit = "ns";
    }
    evsel.rates = RatesOf(machine, evsel);
    evsel.always_counts =
        evsel.meaning == Meaning::kCycles || evsel.meaning == Meaning::kInstructions;
    if (evsel.IsSoftware() && evsel.hook == Hook::kNone &&
        (evsel.config[0] == PERF_COUNT_SW_DUMMY || evsel.config[0] == PERF_COUNT_SW_BPF_OUTPUT)) {
      evsel.can_sample = false;  // It never overflows, so it must not be left to read others.
    }
  }
  return evsels;
}

}  // namespace pmuagent
