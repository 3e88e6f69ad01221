#include "agent/plan/metrics/formula.h"

#include <random>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace pmuagent {
namespace {

using testing::ElementsAre;

std::optional<double> ValueOfFormula(StringView formula) {
  return ParseFormula(formula).value().Evaluate([](EvselId id) { return id; });
}

TEST(Formula, HasTheUsualPrecedence) {
  EXPECT_EQ(ValueOfFormula("$2 + $3 * $4"), 14);
  EXPECT_EQ(ValueOfFormula("$9 - $3 - $2"), 4);
  EXPECT_EQ(ValueOfFormula("$8 / $4 / $2"), 1);
  EXPECT_EQ(ValueOfFormula(" ( $2+$3 )*1e3\r"), 5000);
  EXPECT_EQ(ValueOfFormula("$1 + $1 if $2 > $3 else min($7, $5) + max($1, $2)"), 7);
  EXPECT_EQ(ValueOfFormula("$1 / $0"), std::nullopt);
}

TEST(Formula, AMinusSignWithoutSpacesIsPartOfAName) {
  EXPECT_THAT(ParseFormula("page-faults/(cpu-clock/1e6) - minor-faults").value().Names(),
              ElementsAre("page-faults", "cpu-clock", "minor-faults"));
  EXPECT_THAT(ParseFormula(R"(cpu@event\=0x3c\,cmask\=1@u / topdown\-be\-bound)").value().Names(),
              ElementsAre("cpu/event=0x3c,cmask=1/u", "topdown-be-bound"));
}

TEST(Formula, BadAndHugeOnesAreRefused) {
  std::string long_sum = "$1";
  for (int term = 0; term < 50'000; ++term) long_sum += " + $1";
  for (const std::string& formula : std::vector<std::string>{
           "", "a +", "(a", "a)", "a b", "min(a)", "a if b", std::string(100'000, '('), long_sum})
    EXPECT_FALSE(ParseFormula(formula).ok()) << formula.substr(0, 20);
}

// Gives a formula's text, and its value as the compiler works it out.
std::pair<std::string, double> RandomFormula(std::mt19937& random, int depth) {
  const uint32_t id = 1 + random() % 9;
  if (depth == 0) return {absl::StrCat("$", id), id};
  const auto [left_text, left] = RandomFormula(random, static_cast<int>(random() % depth));
  const auto [right_text, right] = RandomFormula(random, depth - 1);
  const size_t choice = random() % (right == 0 ? 3 : 4);
  return {
      absl::StrCat("(", left_text, std::array{" + ", " - ", " * ", " / "}[choice], right_text, ")"),
      choice == 3 ? left / right : std::array{left + right, left - right, left * right}[choice]};
}

TEST(Formula, KeepsItsValueWhenItIsStored) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const auto [text, value] = RandomFormula(random, 5);
    EXPECT_EQ(ValueOfFormula(text), value) << text;
    EXPECT_EQ(ValueOfFormula(StoredFormula(ParseFormula(text).value())), value) << text;
  }
}

}  // namespace
}  // namespace pmuagent
