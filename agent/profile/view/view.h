// The choices that shape an output. The commands make a View, and pass it to each writer with the
// profile.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "agent/profile/model/columns.h"
#include "agent/profile/view/sort_key.h"
#include "agent/profile/view/value_choice.h"

namespace pmuagent {

struct View {
  std::vector<SortKey> sort = {SortKey::kComm, SortKey::kDso, SortKey::kSymbol};
  ValueChoice value;
  size_t rows = 30;  // 0 for all.
  bool inlined_calls = true;
  bool as_tree = false;
  std::string callers_of;  // The text is then about this function alone.
  size_t width = 0;        // That of the terminal which shows the text; 0 for a pipe or a file.
  // Which source files a page may have the text of.
  enum Sources { kNoSources, kSourcesInFolder, kPublicSourcesToo } sources = kNoSources;
  std::string source_folder;
  bool draws_comms = false;       // A flame graph has a row of them, though `sort` does not.
  const Profile* base = nullptr;  // To compare with. It has been through AlignForComparison.

  bool SortsBy(const SortKey& key) const {
    return std::find(sort.begin(), sort.end(), key) != sort.end();
  }
};

}  // namespace pmuagent
