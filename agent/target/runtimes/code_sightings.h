// Without BPF, the agent looks up a JIT's code some milliseconds after the sample, and by then
// other code may have taken its place. This remembers what was where, and so tells which names to
// trust.
//
// Code that was in its place both before and after a sample is what ran. Code that has only been
// seen afterwards gets a frame of its own, which loses its name if the process turns out to keep
// replacing its functions. Only the unwinder's thread uses it.
#pragma once

#include <set>

#include "agent/target/runtimes/described_code.h"
#include "pmuagent/code_notices.h"

namespace pmuagent {

class CodeSightings {
 public:
  // Returns the notice by which to describe the code. Dead code may stay intact while another
  // function takes the memory of its own, so it has the function that the code was first seen with.
  pa_code_notice Add(pa_code_notice notice, uint64_t now_ns);
  // Call it once the code that was added has its descriptions. Code that replaces other code of the
  // same function cannot give a wrong name.
  void FindReplacedFunctions(const DescribedCode& described);

  // What to record for a frame that was just found, in a sample of that time.
  uint64_t FrameToRecord(uint64_t frame, uint64_t sampled_ns) const;
  // The frame whose name a recorded frame has. It has no id if another function may have run.
  uint64_t FrameToName(uint64_t recorded) const;
  void EndWindow();

 private:
  struct Place {
    uint64_t image = 0;
    uint64_t type = 0;
    uint64_t address = 0;

    auto operator<=>(const Place&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Place& place) {
      return H::combine(std::move(hash), place.image, place.type, place.address);
    }
  };
  struct Sighting {
    Place place;
    uint64_t function = 0;
    uint64_t since_ns = 0;  // It has been seen in its place, and no other code has, since then.
    uint64_t last_ns = 0;
    bool is_successor = false;  // It took the place of a function that had only just been seen.
  };
  struct Change {
    uint64_t old_id = 0;
    uint64_t new_id = 0;
    bool is_return = false;
  };
  struct Turnover {
    uint64_t arrivals = 0;
    uint64_t successors = 0;
  };

  bool KeepsReplacingCode(uint64_t image) const;
  bool MayComeAndGo(const Place& place) const;

  absl::flat_hash_map<Place, uint64_t> places_;  // The id of the code that was last seen in each.
  std::set<Place> shared_places_;                // Those in which functions have taken turns.
  absl::flat_hash_map<uint64_t, Sighting> sightings_;  // By id.
  std::vector<Change> changes_;
  absl::flat_hash_map<uint64_t, Turnover> turnover_;  // Of the open window, by image.
};

}  // namespace pmuagent
