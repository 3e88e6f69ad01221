#include "agent/plan/metrics/catalog.h"

#include <re2/re2.h>

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/text.h"
#include "agent/plan/events/generic_events.h"
#include "agent/plan/events/planner.h"
#include "agent/plan/events/vendor_events.h"
#include "agent/plan/metrics/formula.h"
#include "agent/plan/metrics/literals.h"

namespace pmuagent {
namespace {

struct GeneralMetric {
  const char* name;
  const char* formula;
  const char* description;
  bool is_fraction = false;
  bool higher_is_better = false;
};

constexpr GeneralMetric kGeneralMetrics[] = {
    {"ipc", "instructions / cycles", "instructions per cycle", false, true},
    {"cpi", "cycles / instructions", "cycles per instruction"},
    {"ghz", "cycles / cpu-clock", "cycles per nanosecond on a CPU", false, true},
    {"cache_miss_rate", "cache-misses / cache-references", "cache references that miss", true},
    {"cache_mpki", "1000 * cache-misses / instructions", "cache misses per 1,000 instructions"},
    {"branch_miss_rate", "branch-misses / branches", "branches that are mispredicted", true},
    {"branch_mpki", "1000 * branch-misses / instructions",
     "mispredicted branches per 1,000 instructions"},
    {"cpus_used", "cpu-clock / 1e9 / duration_time", "CPUs that are kept busy"},
    {"faults_per_ms", "page-faults / (cpu-clock / 1e6)", "page faults per millisecond on a CPU"},
    {"switches_per_ms", "context-switches / (cpu-clock / 1e6)",
     "context switches per millisecond on a CPU"}};

constexpr char kTopdownGroup[] = "topdown";
constexpr char kTopdownLevel1Group[] = "topdown1";

bool HasName(const std::vector<std::string>& names, StringView name) {
  return std::ranges::any_of(
      names, [&](const std::string& one) { return absl::EqualsIgnoreCase(one, name); });
}

// A hybrid CPU has each of its vendor's metrics once for each kind of core.
std::string ShownName(const VendorMetric& metric) {
  return metric.pmu.empty() ? metric.name : absl::StrCat(metric.pmu, "/", metric.name, "/");
}

}  // namespace

MetricCatalog::MetricCatalog(const Machine* machine, MetricUse use) : machine_(machine), use_(use) {
  for (const auto& [name, formula, description, is_fraction, higher_is_better] : kGeneralMetrics) {
    const Expression expression = ParseFormula(formula).value();
    ours_.push_back(
        {{{name, description, "", expression, is_fraction, higher_is_better}, expression.Names()}});
  }
  if (machine == nullptr) return;
  for (WantedMetric& wanted : TopdownMetrics(*machine, use)) {
    Entry& entry = ours_.emplace_back(Entry{std::move(wanted), {kTopdownGroup}});
    if (!entry.wanted.metric.is_detail) entry.groups.emplace_back(kTopdownLevel1Group);
  }
}

std::vector<std::string> MetricCatalog::SplitList(StringView list) {
  std::vector<std::string> items(1);
  int brackets = 0;
  char closing = 0;
  for (const char letter : list) {
    if (closing != 0) {
      if (letter == closing) closing = 0;
    } else if (absl::StrContains("@\"'", letter)) {
      closing = letter;
    } else if (letter == ',' && brackets <= 0) {
      items.emplace_back();
      continue;
    } else {
      brackets += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    }
    items.back() += letter;
  }
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  std::erase(items, "");
  return items;
}

absl::StatusOr<std::vector<WantedMetric>> MetricCatalog::Select(
    const std::vector<std::string>& lists) {
  std::vector<WantedMetric> all;
  for (const std::string& list : lists) {
    if (SplitList(list).empty()) return UsageError("-M is empty; name a metric, such as ipc");
    for (const std::string& item : SplitList(list)) {
      ASSIGN_OR_RETURN(std::vector<WantedMetric> selected, SelectOne(item));
      for (WantedMetric& wanted : selected) {
        const auto same = std::ranges::find_if(all, [&](const WantedMetric& other) {
          return absl::EqualsIgnoreCase(other.metric.name, wanted.metric.name);
        });
        if (same == all.end()) {
          all.push_back(std::move(wanted));
        } else if (absl::StrContains(item, '=') && StoredFormula(same->metric.expression) !=
                                                       StoredFormula(wanted.metric.expression)) {
          return UsageError("two metrics are called '", wanted.metric.name, "'; rename one");
        } else {
          same->metric.is_detail &= wanted.metric.is_detail;
        }
      }
      if (all.size() > kMaxMetrics)
        return UsageError("-M gives more than ", kMaxMetrics, " metrics; name fewer");
    }
  }
  return all;
}

absl::StatusOr<std::vector<WantedMetric>> MetricCatalog::SelectOne(const std::string& item) {
  if (const size_t equals = item.find('='); equals != std::string::npos) {
    const std::string name(absl::StripAsciiWhitespace(item.substr(0, equals)));
    ASSIGN_OR_RETURN(WantedMetric defined,
                     Define(name, absl::StripAsciiWhitespace(StringView(item).substr(equals + 1))));
    ours_.insert(ours_.begin(), {defined});
    return std::vector{std::move(defined)};
  }
  std::vector<WantedMetric> selected;
  for (const Entry& entry : ours_) {
    if (HasName(entry.groups, item)) selected.push_back(entry.wanted);
    if (!absl::EqualsIgnoreCase(entry.wanted.metric.name, item)) continue;
    selected = {entry.wanted};
    selected.front().metric.is_detail = false;
    break;
  }
  if (!selected.empty()) return selected;
  for (const VendorMetric& vendors : VendorMetrics()) {
    if (HasName({vendors.name, ShownName(vendors)}, item) || HasName(vendors.groups, item))
      selected.push_back(EntryOf(vendors).wanted);
  }
  if (selected.empty()) return Unknown(item);
  if (std::ranges::any_of(selected,
                          [](const WantedMetric& wanted) { return wanted.metric.reason.empty(); }))
    return selected;
  return UsageError(item, " cannot be computed here: ", selected.front().metric.reason,
                    "; `pmuagent list metrics` shows which can");
}

absl::StatusOr<WantedMetric> MetricCatalog::Define(const std::string& name, StringView formula) {
  if (!RE2::FullMatch(name, R"([A-Za-z_][\w.%-]{0,99})")) {
    return UsageError("a metric cannot be called '", name.substr(0, 100),
                      "'; write NAME=EXPRESSION, with a name of letters, digits and _");
  }
  absl::StatusOr<Expression> expression = ParseFormula(formula);
  if (expression.ok() && !expression->Events().empty())
    expression = UsageError("it has a $; write an event's name");
  if (expression.ok())
    expression =
        expression->ReplaceNames([&](const std::string& inner) { return LookUp(inner, nullptr); });
  if (!expression.ok())
    return UsageError("in the metric ", name, ", ", expression.status().message());
  return WantedMetric{{.name = name, .description = Printable(formula), .expression = *expression},
                      expression->Names()};
}

absl::Status MetricCatalog::Unknown(const std::string& name) const {
  std::vector<std::string> ours;
  for (const GeneralMetric& general : kGeneralMetrics) ours.emplace_back(general.name);
  if (ours_.back().wanted.metric.is_fraction) ours.emplace_back(kTopdownGroup);
  const std::string existing = absl::StrCat(
      "; use ", absl::StrJoin(ours, ", "), " or NAME=EXPRESSION",
      VendorMetrics().empty() ? ""
                              : absl::StrCat(", or one of the vendor's ", VendorMetrics().size(),
                                             " that `pmuagent list metrics` shows"));
  if (HasName({kTopdownGroup, kTopdownLevel1Group}, name)) {
    if (machine_ == nullptr)
      return UsageError("the profile was recorded without -M topdown", existing);
    const std::optional<CpuId> id = machine_->CpuIdOf(*machine_->CorePmus().front());
    return UsageError("there is no top-down formula for ",
                      id ? "the CPU " + id->ToString() : "this CPU, whose id is not known",
                      existing);
  }
  std::vector<std::string> known;
  known.reserve(ours_.size());
  for (const Entry& entry : ours_) known.push_back(entry.wanted.metric.name);
  known.emplace_back(kTopdownGroup);
  for (const VendorMetric& vendors : VendorMetrics()) {
    known.push_back(vendors.name);
    known.insert(known.end(), vendors.groups.begin(), vendors.groups.end());
  }
  return UsageError("unknown metric '", name.substr(0, 100), "'", SuggestNearest(name, known),
                    existing, machine_ != nullptr ? machine_->HintAtMissingTable() : "");
}

std::vector<MetricCatalog::Entry> MetricCatalog::All(bool with_vendors) {
  std::vector<Entry> all = ours_;
  if (!with_vendors) return all;
  for (const VendorMetric& vendors : VendorMetrics()) {
    const auto hides_it = [&](const Entry& ours) {
      return ours.wanted.metric.name == ShownName(vendors);
    };
    if (std::ranges::none_of(ours_, hides_it)) all.push_back(EntryOf(vendors));
  }
  return all;
}

const std::vector<VendorMetric>& MetricCatalog::VendorMetrics() const {
  static const std::vector<VendorMetric> kNone;
  if (machine_ == nullptr) return kNone;
  const absl::StatusOr<VendorTable>& table = machine_->TableOf(*machine_->CorePmus().front());
  return table.ok() ? table->metrics : kNone;
}

// The tables give percentages both as fractions with a scale of 100 and as they are.
MetricCatalog::Entry MetricCatalog::EntryOf(const VendorMetric& vendors) {
  Metric metric{
      .name = ShownName(vendors),
      .description = vendors.description,
      .is_fraction = vendors.unit.starts_with('%') || vendors.unit.starts_with("percent")};
  if (!metric.is_fraction) metric.unit = vendors.unit;
  metric.higher_is_better = RE2::PartialMatch(vendors.name, "(?i)(ipc|retiring)$");
  const absl::StatusOr<Expression> expression = Expand(vendors);
  // Such a formula falls back on 0 where its events are missing.
  if (expression.ok() && expression->kind() == Expression::Kind::kConstant) {
    metric.reason = "it needs events that this machine lacks";
  } else if (expression.ok()) {
    const double scale = metric.is_fraction ? vendors.scale / 100 : vendors.scale;
    metric.expression = scale == 1 ? *expression : Expression::Constant(scale) * *expression;
  } else {
    const StringView cause = expression.status().message();
    metric.reason = std::string(cause.substr(0, cause.find("; ")));
  }
  return {{metric, metric.expression.Names()}, vendors.groups};
}

absl::StatusOr<Expression> MetricCatalog::Expand(const VendorMetric& vendors) {
  const auto [entry, added] =
      expanded_.try_emplace(&vendors, UsageError(vendors.name, " is defined in terms of itself"));
  if (!added) return entry->second;
  absl::StatusOr<Expression> expression = ParseFormula(vendors.formula);
  if (expression.ok() && !expression->Events().empty())
    expression = UsageError("its formula has a $");
  if (expression.ok())
    expression =
        expression->ReplaceNames([&](const std::string& name) { return LookUp(name, &vendors); });
  for (const std::string& event : expression.value_or(Expression()).Names()) {
    if (absl::Status status = CheckEvent(event); !status.ok())
      return entry->second = std::move(status);
  }
  return entry->second = expression;
}

// `user` is the vendor's metric whose formula has the name, or null for the user's own.
absl::StatusOr<Expression> MetricCatalog::LookUp(const std::string& name,
                                                 const VendorMetric* user) {
  const bool may_be_metric = !FindGenericEvent(name);
  for (const Entry& entry : ours_) {
    if (user == nullptr && may_be_metric && absl::EqualsIgnoreCase(entry.wanted.metric.name, name))
      return entry.wanted.metric.expression;
  }
  if (machine_ == nullptr) return Expression::Named(name);
  const std::string pmu = user != nullptr ? user->pmu : "";
  const std::vector<const Pmu*> cores = machine_->CorePmus();
  const auto core =
      std::ranges::find_if(cores, [&](const Pmu* one) { return IsPmuOfTable(pmu, *one); });
  if (core == cores.end())
    return UsageError("it needs the PMU ", pmu, ", which this machine lacks");
  if (name.starts_with('#')) {
    ASSIGN_OR_RETURN(const double value, ValueOfLiteral(*machine_, **core, name));
    return Expression::Constant(value);
  }
  if (!may_be_metric) return EventFor(name, pmu.empty() ? nullptr : *core);
  for (const VendorMetric& vendors : VendorMetrics()) {
    const bool is_it = absl::EqualsIgnoreCase(ShownName(vendors), name) ||
                       (vendors.pmu == pmu && absl::EqualsIgnoreCase(vendors.name, name));
    if (!is_it || &vendors == user) continue;
    ASSIGN_OR_RETURN(const Expression unscaled, Expand(vendors));
    return user != nullptr ? unscaled : EntryOf(vendors).wanted.metric.expression;
  }
  return EventFor(name, pmu.empty() && cores.size() > 1 ? nullptr : *core);
}

// `core` is the PMU on which a bare name is meant, or null for every PMU that has it.
absl::StatusOr<Expression> MetricCatalog::EventFor(const std::string& name, const Pmu* core) const {
  std::string pmu;
  std::string event;
  std::string modifiers;
  if (!RE2::FullMatch(name, R"((cpu|cpu_core|cpu_atom)/(.*)/(\w*))", &pmu, &event, &modifiers) &&
      !RE2::FullMatch(name, R"(([\w.-]+)(?::([ukhR]+))?)", &event, &modifiers))
    return Expression::Named(name);
  if (absl::StrContains(modifiers, 'R'))
    return UsageError("it needs retirement latencies, which we do not measure");
  if (pmu.empty() && (core == nullptr || !machine_->is_hybrid()) &&
      !absl::StartsWithIgnoreCase(event, "topdown-"))
    return Expression::Named(name);
  for (const Pmu* candidate : machine_->CorePmus()) {
    if (!pmu.empty() && IsPmuOfTable(pmu, *candidate)) core = candidate;
  }
  if (core == nullptr || (!pmu.empty() && !IsPmuOfTable(pmu, *core)))
    return Expression::Named(name);
  if (const auto stand_in =
          StandInForTopdownEvent(*machine_, *core, absl::AsciiStrToLower(event), use_);
      stand_in && modifiers.empty())
    return *stand_in;
  const std::string on_core = absl::StrCat(core->name, "/", event, "/", modifiers);
  return Expression::Named(!pmu.empty() || ResolveSpec(*machine_, on_core).ok() ? on_core : name);
}

absl::Status MetricCatalog::CheckEvent(const std::string& spec) {
  const auto [entry, added] = checked_events_.try_emplace(spec);
  if (added) entry->second = ResolveSpec(*machine_, spec).status();
  return entry->second;
}

}  // namespace pmuagent
