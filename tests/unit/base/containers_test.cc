#include <map>
#include <random>

#include <gmock/gmock.h>

#include "agent/base/files.h"
#include "agent/base/interner.h"
#include "agent/base/packed_list.h"
#include "agent/base/page_cache.h"

namespace pmuagent {
namespace {

TEST(PackedList, IsLikeAVectorAtEveryWidth) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<uint32_t> indexes(random() % 40);
    for (uint32_t& index : indexes) index = random() >> round % 32;
    const PackedList list = indexes;
    ASSERT_EQ(list.Unpack(), indexes);
    ASSERT_EQ(list.size(), indexes.size());
    for (size_t place = 0; place < indexes.size(); ++place) ASSERT_EQ(list[place], indexes[place]);
  }
  EXPECT_FALSE(PackedList({1, 0}) == PackedList({256}));
  EXPECT_FALSE(PackedList({0}).empty());
}

TEST(Interner, NumbersLikeAMapAlsoAfterItHasMoved) {
  std::mt19937 random(2);
  Interner<std::string> interner;
  std::map<std::string, uint32_t> expected;
  for (int round = 0; round < 5000; ++round) {
    const std::string text = std::to_string(random() % 2000);
    ASSERT_EQ(interner.Find(text), expected.contains(text) ? expected[text] : expected.size());
    ASSERT_EQ(interner.Intern(text), expected.try_emplace(text, expected.size()).first->second);
    if (round % 100 != 0) continue;
    Interner<std::string> moved = std::exchange(interner, {});
    interner = std::move(moved);
  }
  const std::vector<std::string> all = std::move(interner).TakeAll();
  for (const auto& [text, number] : expected) EXPECT_EQ(all.at(number), text);
}

TEST(PageCache, GivesWhatTheFileHasUpToItsEnd) {
  std::mt19937 random(3);
  std::string content(1000, ' ');
  for (char& byte : content) byte = static_cast<char>(random());
  const Fd file = MemoryFile(content);
  PageCache cache(64, 3);
  for (int round = 0; round < 5000; ++round) {
    const size_t offset = random() % 1100;
    const size_t count = random() % 300;
    std::string bytes(count, ' ');
    bytes.resize(cache.Copy(file, offset, bytes.data(), count));
    ASSERT_EQ(bytes, content.substr(std::min(offset, content.size()), count));
  }
  EXPECT_EQ(cache.At<uint64_t>(file, 996), 0);
}

}  // namespace
}  // namespace pmuagent
