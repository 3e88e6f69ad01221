#include "agent/render/flame/flame_page.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "agent/formats/codecs/json.h"
#include "agent/profile/analysis/call_paths.h"
#include "agent/profile/analysis/unusual_stretches.h"
#include "agent/profile/model/names.h"
#include "agent/render/flame/flame_colours.h"
#include "agent/render/text/summary.h"

namespace pmuagent {
namespace {

constexpr char kPage[] =
#include "page.inc"
    ;

constexpr size_t kMostStepsInAPage = 4000;

// page/profile.js describes what is written here.
class PageData {
 public:
  PageData(const Profile& profile, const View& view)
      : profile_(profile), view_(view), shown_(ShownEventColumns(profile, view)) {
    for (const Event* event :
         view.base != nullptr ? SharedColumns(*view.base, profile) : ColumnsOf(profile)) {
      column_of_[event->id] = columns_.size();
      columns_.push_back(event);
    }
  }

  Json Build(const SourceTexts& sources) const {
    std::vector<std::string> lines = absl::StrSplit(FormatHeader(profile_), '\n');
    Json data = {{"title", Headline(profile_)},
                 {"baseTitle", view_.base != nullptr ? Json(Headline(*view_.base)) : Json()},
                 {"header", lines},
                 {"warnings", profile_.warnings},
                 {"events", Json::array()},
                 {"ratios", Json::array()},
                 {"metrics", Json::array()},
                 {"colouringMetric", nullptr},
                 {"width", column_of_.at(view_.value.ids.front())},
                 {"scale",
                  {{"palette", kPalette},
                   {"grey", kGrey},
                   {"ratioStep", kRatioStep},
                   {"changeStep", kChangeStep},
                   {"enoughSamples", kSamplesForCertainty},
                   {"deviationsInMargin", kDeviationsInMargin},
                   {"largestRelativeMargin", kLargestRelativeMargin},
                   {"largestMarginOfFraction", kLargestMarginOfFraction},
                   {"noiseDeviations", kNoiseDeviations}}}};
    for (const Event* event : columns_) AddEvent(*event, data);
    AddMetrics(data);
    std::optional<Steps> steps;
    if (profile_.step_ns != 0 && view_.base == nullptr) steps.emplace(profile_, kMostStepsInAPage);
    const CallPaths paths = FindCallPaths(profile_, view_.base, view_.sort, view_.inlined_calls,
                                          steps ? &*steps : nullptr);
    AddPaths(paths, data);
    data["timeline"] = steps ? TimelineOf(paths, *steps) : Json();
    AddSourceLines(paths.names, sources, data);
    return data;
  }

 private:
  void AddEvent(const Event& event, Json& data) const {
    const Exposure exposure =
        view_.base != nullptr ? ExposureOf(*view_.base, profile_, event.id) : Exposure{};
    data["events"].push_back({{"name", event.name},
                              {"unit", event.unit},
                              {"scale", event.scale},
                              {"isWait", event.meaning == Meaning::kWait},
                              {"isShown", std::ranges::count(shown_, &event) != 0},
                              {"exposure", exposure.now},
                              {"baseExposure", exposure.base},
                              {"perSecond", exposure.in_seconds},
                              {"isSkewed", event.IsSkewed()}});
    const std::optional<DerivedColumn> ratio =
        view_.base != nullptr ? SharedDerivedColumn(event, *view_.base, profile_)
                              : DerivedColumnFor(event, profile_.events);
    const std::optional<Quotient> quotient = ratio ? ratio->expression.AsQuotient() : std::nullopt;
    if (!ratio || !quotient) return;
    data["ratios"].push_back({{"name", TitleOf(*ratio, event)},
                              {"numerator", column_of_.at(quotient->numerator)},
                              {"denominator", column_of_.at(quotient->denominator)},
                              {"factor", quotient->factor},
                              {"higherIsBetter", ratio->higher_is_better},
                              {"isBiased", ratio->is_biased}});
  }

  Json FormulaJson(const Expression& expression) const {
    constexpr std::array kOperations = {"constant", "count", "seconds", "name", "|", "^",
                                        "&",        "<",     ">",       "+",    "-", "*",
                                        "/",        "min",   "max",     "if"};
    Json formula = Json::array({kOperations[static_cast<size_t>(expression.kind())]});
    if (expression.kind() == Expression::Kind::kConstant) formula.push_back(expression.constant());
    if (expression.kind() == Expression::Kind::kCount)
      formula.push_back(column_of_.at(expression.event()));
    for (const Expression& operand : expression.operands()) formula.push_back(FormulaJson(operand));
    return formula;
  }

  Json SideJson(const MetricColumn& column, const Profile& profile) const {
    Json samples = Json::object();
    for (const EvselId id : column.metric().expression.Events()) {
      if (!column_of_.contains(id)) continue;
      samples[absl::StrCat(column_of_.at(id))] = {
          {"value", column.TypicalOf(id).value},
          {"samples", column.TypicalOf(id).samples},
          {"shareBeyond", profile.FindEvent(id)->ShareBeyondSamples()}};
    }
    return {{"seconds", column.seconds()},
            {"ofTarget", column.of_target().value.value_or(0)},
            {"typical", samples}};
  }

  void AddMetrics(Json& data) const {
    std::vector<MetricColumn> metrics = MetricColumnsOf(profile_);
    std::erase_if(metrics, [&](const MetricColumn& column) {
      return !column.why_rows_are_empty().empty() ||
             std::ranges::any_of(column.metric().expression.Events(),
                                 [&](EvselId id) { return !column_of_.contains(id); });
    });
    const std::vector<SharedMetric> shared =
        SharedMetrics(view_.base != nullptr ? *view_.base : profile_, metrics);
    for (const auto& [base, now] : shared) {
      Json events = Json::array();
      for (const EvselId id : now.metric().expression.Events()) events.push_back(column_of_.at(id));
      data["metrics"].push_back(
          {{"name", now.metric().name},
           {"formula", FormulaJson(now.metric().expression)},
           {"events", events},
           {"now", SideJson(now, profile_)},
           {"base", SideJson(base, view_.base != nullptr ? *view_.base : profile_)},
           {"isFraction", now.metric().is_fraction},
           {"higherIsBetter", now.metric().higher_is_better},
           {"isDetail", now.metric().is_detail && now.metric().name != view_.value.metric}});
    }
    const std::optional<size_t> first = ColouringMetric(metrics, view_);
    if (first && (view_.base == nullptr || !view_.value.metric.empty()))
      data["colouringMetric"] = *first;
  }

  Json TimelineOf(const CallPaths& paths, const Steps& steps) const {
    std::vector<uint64_t> entries;
    size_t number = 0;
    for (const auto& [path, sides] : paths.paths) {
      for (const auto& [step, weights] : sides.by_step) {
        entries.insert(entries.end(), {number, step});
        for (const Event* event : columns_)
          entries.insert(entries.end(), {weights[event->id].value, weights[event->id].samples});
      }
      ++number;
    }
    Json unusual = Json::array();
    for (const UnusualStretch& one : FindUnusualStretches(profile_, shown_)) {
      const std::string what = one.function.empty() ? "" : " in " + one.function;
      unusual.push_back({{"from", one.stretch.from_ns / steps.step_ns()},
                         {"to", (one.stretch.to_ns - 1) / steps.step_ns() + 1},
                         {"text", absl::StrCat(one.value > one.usual_value ? "more " : "less ",
                                               one.event->name, what)}});
    }
    return {{"stepSeconds", static_cast<double>(steps.step_ns()) / 1e9},
            {"seconds", static_cast<double>(LengthOf(profile_)) / 1e9},
            {"count", steps.count()},
            {"entries", entries},
            {"unusual", unusual}};
  }

  void AddSourceLines(const std::vector<std::string>& names, const SourceTexts& sources,
                      Json& data) const {
    Interner<std::string> paths;
    std::map<size_t, std::vector<std::vector<uint64_t>>> lines;
    for (const auto& [function, files] : AddUpSourceLines(profile_, view_.inlined_calls)) {
      const auto name = std::ranges::lower_bound(names, function);
      if (name == names.end() || *name != function) continue;
      for (const auto& [file, by_line] : files) {
        for (const auto& [number, line] : by_line) {
          std::vector<uint64_t> row = {paths.Intern(file), number};
          for (const Event* event : columns_)
            row.insert(row.end(), {line.self[event->id].value, line.with_callees[event->id].value});
          lines[name - names.begin()].push_back(row);
        }
      }
    }
    data["lines"] = lines;
    data["files"] = Json::array();
    const SourceFileNames file_names(profile_);
    for (const std::string& path : paths.all())
      data["files"].push_back(
          {{"path", std::string(file_names.Of(path))},
           {"text", sources.contains(path) ? Json(sources.at(path)) : Json::array()}});
  }

  void AddPaths(const CallPaths& paths, Json& data) const {
    std::vector<uint32_t> frames;
    std::vector<uint64_t> weights;
    const std::vector<uint32_t> nothing;
    const std::vector<uint32_t>* previous = &nothing;
    for (const auto& [path, sides] : paths.paths) {
      const auto own =
          std::mismatch(path.begin(), path.end(), previous->begin(), previous->end()).first;
      frames.insert(frames.end(), {sides.labels, static_cast<uint32_t>(own - path.begin()),
                                   static_cast<uint32_t>(path.end() - own)});
      frames.insert(frames.end(), own, path.end());
      previous = &path;
      for (const Event* event : columns_) {
        weights.insert(weights.end(), {sides.now[event->id].value, sides.now[event->id].samples});
        if (view_.base != nullptr)
          weights.insert(weights.end(),
                         {sides.base[event->id].value, sides.base[event->id].samples});
      }
    }
    data["names"] = paths.names;
    data["inKernel"] = std::vector<int>(paths.in_kernel.begin(), paths.in_kernel.end());
    data["pathCount"] = paths.paths.size();
    data["frames"] = frames;
    data["threadCounts"] = paths.thread_counts;
    data["weights"] = weights;
  }

  const Profile& profile_;
  const View& view_;
  const std::vector<const Event*> shown_;
  std::vector<const Event*> columns_;
  std::map<EvselId, size_t> column_of_;
};

}  // namespace

std::string FormatFlamePage(const Profile& profile, const View& view, const SourceTexts& sources) {
  // With no `<`, no name can end the element that holds the data.
  const std::string data =
      absl::StrReplaceAll(Dump(PageData(profile, view).Build(sources), -1), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"PROFILE_DATA", data}});
}

}  // namespace pmuagent
