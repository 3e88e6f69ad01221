// Turns the pprof files of several windows into one pack. It runs on the symbolizer's thread.
#pragma once

#include <array>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "agent/base/interner.h"
#include "agent/formats/codecs/pack_format.h"

namespace pmuagent {

class PackWriter {
 public:
  // `pprof` is not gzipped. Returns false for a file that is damaged or that the pack could not
  // give back, and the writer is then of no more use.
  bool Add(uint64_t start_ns, StringView pprof);
  std::string Finish() const;

 private:
  class Window;

  // Rows of numbers, numbered from 0.
  struct Table {
    Interner<std::string> rows;
    pack::Row last;
  };

  pack::Row starts_;
  std::string windows_;
  Interner<std::string> strings_;
  Interner<std::array<uint64_t, 3>> modules_;  // A path, a build id and an offset.
  Table functions_;
  Table locations_;
  Table label_sets_;
  // Each location numbers its callees from 1, in the order in which they appear.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> callee_ranks_;
  std::vector<uint32_t> callee_counts_;
};

}  // namespace pmuagent
