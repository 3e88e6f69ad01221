#include "agent/render/text/numbers.h"

#include <cmath>

#include <absl/strings/str_format.h>

namespace pmuagent {
namespace {

std::string InLargestUnit(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; unit + 1 != units.end() && value >= 999.5; ++unit) value /= step;
  return ThreeDigits(value) + *unit;
}

}  // namespace

std::string ThreeDigits(double value) {
  if (value < 0) return "-" + ThreeDigits(-value);
  if (value != 0 && value < 0.001) return absl::StrFormat("%.1e", value);
  const int decimals = value == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : value >= 0.1 ? 2 : 3;
  return absl::StrFormat("%.*f", decimals, value);
}

std::string Amount(double count, const Event& event) {
  if (event.IsSkewed()) return "-";
  if (count == 0) return "0";
  if (count < 0) return "-" + Amount(-count, event);
  const double value = count * event.scale;
  if (event.unit == "ns") return InLargestUnit(value, 1000, {" ns", " us", " ms", " s"});
  if (event.unit == "bytes")
    return InLargestUnit(value, 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
  if (!event.unit.empty()) return absl::StrCat(ThreeDigits(value), " ", event.unit);
  if (value < 100 && value != std::round(value)) return ThreeDigits(value);
  if (value < 100'000) return absl::StrFormat("%.0f", value);
  return InLargestUnit(value / 1000, 1000, {"k", "M", "G", "T"});
}

double Share(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string Percent(double share) { return absl::StrFormat("%.2f%%", 100 * share); }

}  // namespace pmuagent
