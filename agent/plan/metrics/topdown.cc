#include "agent/plan/metrics/topdown.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "agent/plan/events/event_rates.h"
#include "agent/plan/metrics/formula.h"
#include "agent/plan/metrics/topdown_formulas.h"
#include "agent/plan/metrics/topdown_names.h"

namespace pmuagent {
namespace {

using Kind = Expression::Kind;

Expression Clamped(const Expression& value, const Expression& most) {
  return Expression::Apply(Kind::kMax,
                           {Expression::Apply(Kind::kMin, {value, most}), Expression::Constant(0)});
}

// The formulas of one PMU, down to its events.
class TopdownOfPmu {
 public:
  TopdownOfPmu(const Machine& machine, const Pmu& pmu, MetricUse use)
      : machine_(machine),
        pmu_(pmu),
        use_(use),
        formulas_(TopdownFormulasOf(machine.CoreOf(pmu))) {}

  const Pmu& pmu() const { return pmu_; }
  bool Defines(const std::string& name) const {
    const bool counts_by_itself = use_ == MetricUse::kCounting && pmu_.FindAlias(name) != nullptr;
    return formulas_.formulas.contains(name) && !counts_by_itself;
  }

  // Every name in the built-in formulas exists, which the tests check for each kind of core.
  Expression Of(const std::string& name) const {
    if (name.starts_with('#')) return Expression::Constant(Literal(name));
    if (Defines(name)) {
      return ParseFormula(formulas_.formulas.at(name))
          .value()
          .ReplaceNames([&](const std::string& inner) { return Of(inner); })
          .value();
    }
    if (!formulas_.events.contains(name))
      return Expression::Named(absl::StrCat(pmu_.name, "/", name, "/"));
    const std::string shown = machine_.is_hybrid() ? absl::StrCat(pmu_.name, "/", name, "/") : name;
    const uint64_t config = formulas_.events.at(name);
    return Expression::Named(
        machine_.has_core_pmu()
            ? absl::StrFormat("%s/config=%#x,name='%s'/", pmu_.name, config, shown)
            : absl::StrFormat("r%x/name='%s'/", config, shown));
  }

  Expression Fraction(const std::string& name) const {
    return Clamped(Of(name), Expression::Constant(1));
  }

  // Level 1 is counted in one group. The kinds of core of a hybrid CPU have only cycles in common.
  std::vector<std::string> EventsOfLevel1() const {
    Expression all = Of("all_slots");
    if (machine_.is_hybrid() && formulas_.events.contains("cpu_clk_unhalted.thread"))
      all = Of("cpu_clk_unhalted.thread") + all;
    for (const TopdownCategory& category : kTopdownCategories) all = all + Of(category.name);
    return all.Names();
  }

 private:
  double Literal(const std::string& name) const {
    constexpr uint64_t kN2 = 0x410fd490;
    if (name == "#slots") return SlotsPerCycle(machine_, pmu_);
    if (name == "#smt_on") return machine_.ReadCpuFile("smt/active") == "1";
    if (name == "#has_slots_counter") return pmu_.FindAlias("slots") != nullptr;
    const CpuId id = machine_.CpuIdOf(pmu_).value_or(CpuId{});
    return machine_.CoreOf(pmu_) == Core::kNeoverseN2 && !id.IsAtLeast(kN2 + 3);
  }

  const Machine& machine_;
  const Pmu& pmu_;
  const MetricUse use_;
  const TopdownFormulas formulas_;
};

// On a hybrid CPU each kind of core weighs by its slots.
Expression OverAllCores(const std::vector<TopdownOfPmu>& pmus,
                        const std::function<Expression(const TopdownOfPmu&)>& fraction) {
  if (pmus.size() == 1) return fraction(pmus.front());
  Expression part;
  Expression all;
  for (const TopdownOfPmu& pmu : pmus) {
    const Expression slots = pmu.Of("all_slots");
    part = part +
           Expression::Apply(Kind::kIf, {slots, fraction(pmu) * slots, Expression::Constant(0)});
    all = all + slots;
  }
  return part / all;
}

void AddLevel2(const TopdownCategory& category, const std::vector<TopdownOfPmu>& pmus,
               const std::string& pmu_name, std::vector<WantedMetric>& metrics) {
  const auto first = [&](const TopdownOfPmu& pmu) {
    return Clamped(pmu.Of(category.first), pmu.Fraction(category.name));
  };
  const auto rest = [&](const TopdownOfPmu& pmu) {
    return pmu.Fraction(category.name) - first(pmu);
  };
  for (const auto& [name, description, expression] :
       {std::tuple(category.first, category.first_description, OverAllCores(pmus, first)),
        {category.rest, category.rest_description, OverAllCores(pmus, rest)}}) {
    metrics.push_back({{.name = pmu_name.empty() ? name : absl::StrCat(pmu_name, "/", name, "/"),
                        .description = description,
                        .expression = expression,
                        .is_fraction = true,
                        .is_detail = true},
                       expression.Names(),
                       true});
  }
}

}  // namespace

std::vector<WantedMetric> TopdownMetrics(const Machine& machine, MetricUse use) {
  std::vector<TopdownOfPmu> pmus;
  std::vector<std::string> events;
  for (const Pmu* pmu : machine.CorePmus()) {
    if (machine.CoreOf(*pmu) == Core::kOther) return {};
    for (std::string& event : pmus.emplace_back(machine, *pmu, use).EventsOfLevel1())
      events.push_back(std::move(event));
  }
  std::vector<WantedMetric> metrics;
  for (const TopdownCategory& category : kTopdownCategories) {
    const Expression fraction =
        OverAllCores(pmus, [&](const TopdownOfPmu& pmu) { return pmu.Fraction(category.name); });
    metrics.push_back({{.name = category.name,
                        .description = category.description,
                        .expression = fraction,
                        .is_fraction = true,
                        .higher_is_better = &category == std::end(kTopdownCategories) - 1},
                       events});
  }
  // A virtual machine cannot tell whether its cores have a second thread.
  const std::string smt = machine.ReadCpuFile("smt/control").value_or("");
  if (pmus.front().Defines(kSmtContention) && smt != "off" && smt != "forceoff") {
    const Expression fraction = pmus.front().Fraction(kSmtContention);
    // Its event is the sixth of level 1. Every slot is in one of the five parts, so with only five
    // counters it is what the others leave, and no group has to take turns.
    Expression rest = Expression::Constant(1);
    for (const WantedMetric& other : metrics) rest = rest - other.metric.expression;
    metrics.push_back({{.name = kSmtContention,
                        .description = "slots that went to the core's other thread",
                        .expression = fraction,
                        .is_fraction = true},
                       fraction.Names(),
                       true,
                       Clamped(rest, Expression::Constant(1))});
  }
  for (const TopdownCategory& category : kTopdownCategories) {
    const auto has_it = [&](const TopdownOfPmu& pmu) { return pmu.Defines(category.first); };
    if (std::ranges::all_of(pmus, has_it)) {
      AddLevel2(category, pmus, "", metrics);
      continue;
    }
    for (const TopdownOfPmu& pmu : pmus) {
      if (has_it(pmu)) AddLevel2(category, {pmu}, pmu.pmu().name, metrics);
    }
  }
  return metrics;
}

bool IsSteadyTopdownEvent(const Machine& machine, const Evsel& evsel) {
  if (evsel.pmu->kind != PmuKind::kCore || evsel.type != evsel.pmu->type) return false;
  const TopdownFormulas topdown = TopdownFormulasOf(machine.CoreOf(*evsel.pmu));
  return std::ranges::any_of(topdown.events, [&](const auto& event) {
    return event.second == evsel.config[0] && !MayCountNothing(event.first);
  });
}

std::optional<Expression> StandInForTopdownEvent(const Machine& machine, const Pmu& pmu,
                                                 const std::string& name, MetricUse use) {
  const TopdownOfPmu topdown(machine, pmu, use);
  if (!name.starts_with("topdown-") || !topdown.Defines(name)) return std::nullopt;
  return topdown.Of(name);
}

}  // namespace pmuagent
