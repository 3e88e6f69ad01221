#include "agent/target/unwind/rule_canvas.h"

#include <random>

#include <gtest/gtest.h>

namespace pmuagent {
namespace {

TEST(RuleCanvas, AgreesWithPaintingEachByte) {
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    RuleCanvas canvas;
    std::vector<int32_t> offsets(PA_CHUNK_BYTES + 5000);  // 0 for no rule.
    for (int stroke = 0; stroke < 100 * round; ++stroke) {
      const uint64_t start = random() % PA_CHUNK_BYTES & (stroke % 3 == 0 ? ~63ULL : ~0ULL);
      const uint64_t length = stroke % 5 == 0 ? 64 : random() % (stroke % 20 == 1 ? 5000 : 130);
      const auto offset = static_cast<int32_t>(1 + random() % 4);
      canvas.Paint({start, start + length}, {.kind = PA_RULE_DIRECT, .cfa_offset = offset});
      std::fill_n(&offsets[start], length, offset);
    }
    std::vector<bool> in_gap(PA_CHUNK_BYTES);
    for (const AddressRange& gap : canvas.Gaps(60000)) {
      for (uint64_t position = gap.start; position < gap.end; ++position) in_gap[position] = true;
    }
    uint32_t rows = 0;
    for (uint64_t position = 0; position < PA_CHUNK_BYTES; ++position) {
      if (position % 7 == 0) {
        ASSERT_EQ(canvas.RuleAt(position).cfa_offset, offsets[position]) << position;
      }
      ASSERT_EQ(in_gap[position], position < 60000 && offsets[position] == 0) << position;
      rows += position == 0 || offsets[position] != offsets[position - 1] ? 1 : 0;
    }
    EXPECT_EQ(canvas.Finish().row_count, rows);
  }
}

}  // namespace
}  // namespace pmuagent
