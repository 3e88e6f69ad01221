// Remembers which file was mapped at which address, and when. Each Process has one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "agent/target/process/proc_fs.h"

namespace pmuagent {

// One call of mmap. A fork shares it with the child.
struct MappedFile {
  MappedRange range;
  uint64_t mapped_ns = 0;        // 0 if it was found in /proc.
  uint32_t file_id = 0;          // Once it has been opened.
  bool replaced_a_file = false;  // Or took the place of a mapping that had.

  uint64_t OffsetOf(uint64_t address) const { return address - range.start + range.offset; }
};

// A program's code mappings through time. No record reports an unmap, so a mapping lasts until
// another takes its place.
class AddressSpace {
 public:
  void Map(const MappedRange& range, uint64_t time_ns);

  // Adds mappings that are older than any record, where no record has said otherwise.
  void FillGaps(const std::vector<MappedRange>& ranges);

  MappedFile* Find(uint64_t address, uint64_t time_ns) const;

  // The mappings that are now nearest below and above an address, where there are any.
  std::vector<MappedFile*> Around(uint64_t address) const;

  // Those that are there now, from the lowest address on.
  std::vector<MappedFile*> All() const;

  size_t size() const { return current_->size(); }
  bool is_shared() const { return current_.use_count() > 1; }

  // What a child of fork starts with. The two share it until one of them maps something.
  AddressSpace Inherit() const;

  void ForgetReplacedBefore(uint64_t time_ns);

 private:
  struct Piece {
    uint64_t start;
    uint64_t end;
    std::shared_ptr<MappedFile> file;
    uint64_t replaced_ns = 0;
  };

  using Pieces = std::map<uint64_t, Piece>;  // By end address.

  Pieces& OwnPieces();

  std::shared_ptr<Pieces> current_ = std::make_shared<Pieces>();
  std::vector<Piece> replaced_;
};

}  // namespace pmuagent
