#include "agent/render/flame/flame_svg.h"

#include <cmath>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "agent/base/text.h"
#include "agent/profile/analysis/call_paths.h"
#include "agent/profile/model/names.h"
#include "agent/render/flame/flame_colours.h"
#include "agent/render/text/comparison_report.h"
#include "agent/render/text/metric_text.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/summary.h"

namespace pmuagent {
namespace {

constexpr double kWidth = 1200;
constexpr double kMargin = 12;
constexpr double kNarrowest = 0.5;
constexpr double kLetterWidth = 6.7;
constexpr size_t kRowHeight = 17;
constexpr size_t kTop = 104;
constexpr size_t kMaxRows = 1200;

// XML has no way to write the last two.
std::string Escaped(StringView text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"\xef\xbf\xbe", "?"},
                                    {"\xef\xbf\xbf", "?"}});
}

std::string Shortened(StringView text, double width) {
  const auto room = static_cast<size_t>(std::max(width, 0.0) / kLetterWidth);
  if (DisplayWidth(text) <= room) return std::string(text);
  if (room < 3) return "";
  size_t bytes = room - 1;
  while (bytes > 0 && (text[bytes] & 0xc0) == 0x80) --bytes;
  return absl::StrCat(text.substr(0, bytes), "…");
}

class Picture {
 public:
  Picture(const Profile& profile, const View& view)
      : profile_(profile),
        view_(view),
        columns_(ShownEventColumns(profile, view)),
        metrics_(ShownMetricColumns(profile, view)),
        paths_(FindCallPaths(profile, view.base, view.sort, view.inlined_calls)),
        whole_(Sum(paths_.paths.begin(), paths_.paths.end())),
        comparer_(view.base != nullptr ? *view.base : profile, profile, whole_.base, whole_.now) {
    if (const auto index = ColouringMetric(metrics_, view)) colouring_metric_ = &metrics_[*index];
    if (view.base != nullptr && !view.value.metric.empty())
      compared_metric_ = SharedMetrics(*view.base, {*colouring_metric_});
    for (const Event* event : columns_) {
      const std::optional<DerivedColumn> ratio = DerivedColumnFor(*event, profile.events);
      if (!ratio) continue;
      ratios_.emplace_back(TitleOf(*ratio, *event), *ratio);
      const EvselId value = view.value.ids.front();
      if (event->id == value || (!colour_ && ratio->expression.Events().contains(value)))
        colour_ = ratios_.back();
    }
  }

  std::string Draw() {
    if (whole_.now.ValueOf(view_.value.ids) != 0)
      DrawFrame("all", false, paths_.paths.begin(), paths_.paths.end(), whole_, 0, kMargin);
    const size_t height = kTop + rows_ * kRowHeight + kRowHeight;
    std::string svg = absl::StrFormat(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$g" height="%2$d" viewBox="0 0 %1$g %2$d" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11">)"
        "\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
        kWidth, height);
    svg += Text(kMargin, 20, Shortened(Headline(profile_), kWidth - 2 * kMargin),
                R"( font-weight="bold")");
    svg += Text(kMargin, 38,
                absl::StrCat("Width: ", view_.value.name, ". Callers are above their callees.",
                             rows_ == 0 ? " There are no samples." : ""));
    return absl::StrCat(svg, Legend(), frames_, "</svg>\n");
  }

 private:
  using Iterator = decltype(CallPaths::paths)::const_iterator;

  static CallPaths::Weights Sum(Iterator first, Iterator last) {
    CallPaths::Weights sum;
    for (; first != last; ++first) {
      sum.now.Add(first->second.now);
      sum.base.Add(first->second.base);
    }
    return sum;
  }

  static std::string Text(double x, size_t y, StringView text, StringView attributes = "") {
    return absl::StrFormat("<text x=\"%.1f\" y=\"%d\"%s>%s</text>\n", x, y, attributes,
                           Escaped(text));
  }

  std::string Legend() const {
    constexpr double kSwatchWidth = 78;
    std::vector<std::pair<const char*, std::string>> swatches;
    std::string title =
        "Colour: user code or kernel. Record a group, such as {cycles,instructions}, to colour by "
        "a ratio.";
    const std::optional<double> usual = colour_ ? colour_->second.In(whole_.now) : std::nullopt;
    for (int shade = 0; shade <= 2 * kMiddleShade; ++shade) {
      const bool is_end = shade == 0 || shade == 2 * kMiddleShade;
      if (view_.base != nullptr) {
        const double change = 100 * (std::exp2((shade - kMiddleShade) * kChangeStep) - 1);
        swatches.emplace_back(kPalette[shade], absl::StrFormat("%s%+.0f%%",
                                                               !is_end      ? ""
                                                               : shade == 0 ? "≤ "
                                                                            : "≥ ",
                                                               change));
      } else if (colouring_metric_ != nullptr) {
        swatches.emplace_back(
            kPalette[shade],
            MetricNumber(colouring_metric_->metric(), MetricAtShade(*colouring_metric_, shade)));
      } else if (usual) {
        const int steps = (shade - kMiddleShade) * (colour_->second.higher_is_better ? -1 : 1);
        swatches.emplace_back(kPalette[shade],
                              absl::StrCat(!is_end     ? ""
                                           : steps < 0 ? "≤ "
                                                       : "≥ ",
                                           ThreeDigits(*usual * std::exp2(steps * kRatioStep))));
      }
    }
    if (view_.base != nullptr) {
      title = Shortened(absl::StrCat("Colour: the change",
                                     compared_metric_.empty() ? "" : " in " + view_.value.metric,
                                     " from the base, ", Headline(*view_.base)),
                        kWidth - 2 * kMargin);
      const bool can_judge =
          comparer_.OfRate(view_.value.ids.front(), whole_.base, whole_.now).verdict !=
          Verdict::kUnknown;
      swatches.emplace_back(
          kGrey, can_judge ? "noise" : "samples were not counted, so any change may be noise");
    } else if (colouring_metric_ != nullptr) {
      title = absl::StrCat("Colour: ", colouring_metric_->metric().name, ". Orange is worse.");
      swatches.emplace_back(kGrey, "too few samples");
    } else if (colour_) {
      title = absl::StrCat("Colour: ", colour_->first,
                           ". The middle is the whole profile's, and orange is worse.");
      swatches.emplace_back(kGrey, "too few samples");
    } else {
      swatches = {{kPalette[kMiddleShade + 1], "user"}, {kPalette[kMiddleShade - 1], "kernel"}};
    }
    std::string svg = Text(kMargin, 56, title);
    double x = kMargin;
    for (const auto& [colour, label] : swatches) {
      const double width =
          std::max(kSwatchWidth, static_cast<double>(DisplayWidth(label) + 2) * kLetterWidth);
      absl::StrAppendFormat(&svg, R"(<rect x="%.1f" y="66" width="%.1f" height="20" fill="%s"/>)",
                            x, width - 2, colour);
      svg += Text(x + width / 2, 80, label, R"( text-anchor="middle")");
      x += width;
    }
    return svg;
  }

  Change ChangeOf(const CallPaths::Weights& weights) const {
    return compared_metric_.empty()
               ? comparer_.OfRate(view_.value.ids.front(), weights.base, weights.now)
               : compared_metric_.front().ChangeIn(weights.base, weights.now);
  }

  const char* ColourOf(bool in_kernel, const CallPaths::Weights& weights) const {
    std::optional<int> shade = kMiddleShade + (in_kernel ? -1 : 1);
    if (view_.base != nullptr) {
      shade = ShadeOfChange(ChangeOf(weights));
    } else if (colouring_metric_ != nullptr) {
      shade = ShadeOfMetric(*colouring_metric_, weights.now);
    } else if (colour_) {
      shade = ShadeOfRatio(colour_->second, weights.now, whole_.now);
    }
    return shade ? kPalette[*shade] : kGrey;
  }

  std::string Tooltip(StringView name, const CallPaths::Weights& weights) const {
    const Columns& frame = weights.now;
    std::string text(name);
    for (const Event* event : columns_) {
      absl::StrAppend(&text, "\n", event->name, ": ", Amount(frame[event->id].value, *event), " (",
                      Percent(Share(frame[event->id].value, whole_.now[event->id].value)), ")");
    }
    if (view_.base != nullptr) {
      absl::StrAppend(&text, "\nchange: ", ChangeText(ChangeOf(weights)));
    }
    for (const MetricColumn& column : metrics_)
      absl::StrAppend(&text, "\n", column.metric().name, ": ",
                      MetricCell(column.metric(), column.In(frame)));
    for (const auto& [title, ratio] : ratios_) {
      if (const auto value = ratio.In(frame))
        absl::StrAppend(&text, "\n", title, ": ", ratio.IsUncertainIn(frame) ? "~" : "",
                        ThreeDigits(*value));
    }
    return text;
  }

  double WidthOf(const CallPaths::Weights& weights) const {
    return (kWidth - 2 * kMargin) *
           Share(weights.now.ValueOf(view_.value.ids), whole_.now.ValueOf(view_.value.ids));
  }

  // The paths from `first` to `last` are those that go through the frame.
  void DrawFrame(StringView name, bool in_kernel, Iterator first, Iterator last,
                 const CallPaths::Weights& weights, size_t depth, double x) {
    const double width = WidthOf(weights);
    if (width < kNarrowest || depth == kMaxRows) return;
    rows_ = std::max(rows_, depth + 1);
    const size_t y = kTop + depth * kRowHeight;
    absl::StrAppendFormat(
        &frames_,
        R"(<g><title>%s</title><rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>)",
        Escaped(Tooltip(name, weights)), x, y, width > 3 ? width - 1 : width, kRowHeight - 1,
        ColourOf(in_kernel, weights));
    const std::string label = Shortened(name, width - 6);
    absl::StrAppend(&frames_, label.empty() ? "" : Text(x + 3, y + 12, label), "</g>\n");
    if (first != last && first->first.size() == depth) ++first;
    while (first != last) {
      const uint32_t callee = first->first[depth];
      const auto next =
          std::find_if(first, last, [&](const auto& path) { return path.first[depth] != callee; });
      const CallPaths::Weights sum = Sum(first, next);
      DrawFrame(paths_.names[callee], paths_.in_kernel[callee], first, next, sum, depth + 1, x);
      x += WidthOf(sum);
      first = next;
    }
  }

  const Profile& profile_;
  const View& view_;
  const std::vector<const Event*> columns_;
  const std::vector<MetricColumn> metrics_;
  const MetricColumn* colouring_metric_ = nullptr;
  std::vector<SharedMetric> compared_metric_;  // The view's, if it has one and a base.
  const CallPaths paths_;
  const CallPaths::Weights whole_;
  const Comparer comparer_;
  std::vector<std::pair<std::string, DerivedColumn>> ratios_;
  std::optional<std::pair<std::string, DerivedColumn>> colour_;
  std::string frames_;
  size_t rows_ = 0;
};

}  // namespace

std::string FormatFlameSvg(const Profile& profile, const View& view) {
  return Picture(profile, view).Draw();
}

}  // namespace pmuagent
