#include "agent/formats/codecs/folded.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <absl/strings/str_format.h>

#include "agent/profile/analysis/comparison.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// Stacks share long beginnings, and the C library compares wide strings many characters at a time.
using Words = std::wstring;

// Spelt out, stacks are a hundred times their size, so they are sorted and added up as numbers.
// A word is a name with the `;` or the space that follows it, and so sorts as its line does.
class FoldedLines {
 public:
  FoldedLines(const Profile& profile, const View& view) {
    const auto is_shown = [&](EvselId id) {
      return std::find(view.value.ids.begin(), view.value.ids.end(), id) != view.value.ids.end();
    };
    Words of_task;
    of_task.reserve(profile.tasks.size());
    for (const Task& task : profile.tasks)
      of_task.push_back(WordOf(task.comm.empty() ? kUnnamed : FoldedName(task.comm)));
    absl::flat_hash_map<std::pair<wchar_t, uint32_t>, uint64_t> by_stack;
    for (const Sample& sample : profile.samples) {
      if (is_shown(sample.evsel))
        by_stack[{of_task[sample.task], sample.stack}] += sample.weight.value;
    }
    const FrameNames names(profile, view.inlined_calls);
    std::vector<absl::InlinedVector<wchar_t, 4>> of_location(profile.locations.size());
    for (uint32_t index = 0; index < of_location.size(); ++index) {
      for (const std::string& name : names.At(index)) of_location[index].push_back(WordOf(name));
    }
    Words words;
    lines_.reserve(by_stack.size());
    for (const auto& [key, value] : by_stack) {
      const Stack& stack = profile.stacks[key.second];
      words = {key.first};
      if (!stack.complete()) words.push_back(WordOf(kTruncated));
      for (const uint32_t location : stack.locations) {
        for (const wchar_t word : of_location[location]) words.push_back(word);
      }
      Add(words, value);
    }
    for (const Event& event : profile.events) {
      if (is_shown(event.id)) Add({WordOf(kLost)}, event.scaled_lost);
    }
    Sort();
  }

  // With each distinct stack, which ends in its space, and its value.
  void ForEach(const auto& visit) const {
    std::string text;
    for (auto line = lines_.begin(); line != lines_.end();) {
      const Words& words = line->first;
      uint64_t value = 0;
      for (; line != lines_.end() && line->first == words; ++line) value += line->second;
      text.clear();
      for (const wchar_t word : words) text += words_[word];
      visit(text, value);
    }
  }

 private:
  // Returns the number of the word `name;`. The next number is `name `, which ends a stack.
  wchar_t WordOf(const std::string& name) {
    const auto [entry, added] = word_of_name_.try_emplace(name, words_.size());
    if (added) words_.insert(words_.end(), {name + ";", name + " "});
    return entry->second;
  }

  void Add(const Words& words, uint64_t value) {
    if (value == 0) return;
    ++lines_.emplace_back(words, value).first.back();
  }

  void Sort() {
    std::vector<uint32_t> order(words_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](uint32_t a, uint32_t b) { return words_[a] < words_[b]; });
    Words ranks(order.size(), 0);
    std::vector<std::string> sorted;
    for (const uint32_t word : order) {
      ranks[word] = static_cast<wchar_t>(sorted.size());
      sorted.push_back(std::move(words_[word]));
    }
    words_ = std::move(sorted);
    for (auto& [words, value] : lines_) {
      for (wchar_t& word : words) word = ranks[word];
    }
    std::sort(lines_.begin(), lines_.end());
  }

  absl::flat_hash_map<std::string, wchar_t> word_of_name_;
  std::vector<std::string> words_;
  std::vector<std::pair<Words, uint64_t>> lines_;
};

}  // namespace

void WriteFolded(const Profile& profile, const View& view, const TextSink& sink) {
  constexpr size_t kPieceBytes = 128 << 10;
  std::string piece;
  FoldedLines(profile, view).ForEach([&](const std::string& stack, uint64_t value) {
    absl::StrAppend(&(piece += stack), value, "\n");
    if (piece.size() < kPieceBytes) return;
    sink(piece);
    piece.clear();
  });
  sink(piece);
}

std::string FormatFoldedComparison(const Profile& profile, const View& view) {
  const Exposure exposure = ExposureOf(*view.base, profile, view.value.ids.front());
  std::map<std::string, std::pair<double, uint64_t>> lines;
  FoldedLines(*view.base, view).ForEach([&](const std::string& stack, uint64_t value) {
    lines[stack].first = static_cast<double>(value) * exposure.now / exposure.base;
  });
  FoldedLines(profile, view).ForEach([&](const std::string& stack, uint64_t value) {
    lines[stack].second = value;
  });
  std::string text;
  for (const auto& [stack, values] : lines) {
    absl::StrAppendFormat(&text, "%s%.0f %d\n", stack, values.first, values.second);
  }
  return text;
}

}  // namespace pmuagent
