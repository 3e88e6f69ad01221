#include "agent/target/process/address_space.h"

#include <algorithm>

namespace pmuagent {

AddressSpace::Pieces& AddressSpace::OwnPieces() {
  if (is_shared()) current_ = std::make_shared<Pieces>(*current_);
  return *current_;
}

void AddressSpace::Map(const MappedRange& range, uint64_t time_ns) {
  if (range.start >= range.end) return;
  Pieces& pieces = OwnPieces();
  const auto mapped = std::make_shared<MappedFile>(MappedFile{range, time_ns});
  for (auto entry = pieces.upper_bound(range.start);
       entry != pieces.end() && entry->second.start < range.end;
       entry = pieces.upper_bound(range.start)) {
    const Piece old = entry->second;
    pieces.erase(entry);
    mapped->replaced_a_file |= old.file->range.inode != 0 || old.file->replaced_a_file;
    if (old.start < range.start) pieces[range.start] = {old.start, range.start, old.file};
    if (old.end > range.end) pieces[old.end] = {range.end, old.end, old.file};
    replaced_.push_back(
        {std::max(old.start, range.start), std::min(old.end, range.end), old.file, time_ns});
  }
  pieces[range.end] = {range.start, range.end, mapped};
}

void AddressSpace::FillGaps(const std::vector<MappedRange>& ranges) {
  Pieces& pieces = OwnPieces();
  for (const MappedRange& range : ranges) {
    const auto file = std::make_shared<MappedFile>(MappedFile{range});
    for (uint64_t start = range.start; start < range.end;) {
      const auto next = pieces.upper_bound(start);
      const uint64_t end =
          next == pieces.end() ? range.end : std::min(range.end, next->second.start);
      const uint64_t resume = next == pieces.end() ? range.end : next->second.end;
      if (start < end) pieces[end] = {start, end, file};
      start = resume;
    }
  }
}

MappedFile* AddressSpace::Find(uint64_t address, uint64_t time_ns) const {
  const auto holds = [&](const Piece& piece) {
    return piece.start <= address && address < piece.end && piece.file->mapped_ns <= time_ns;
  };
  const auto entry = current_->upper_bound(address);
  if (entry != current_->end() && holds(entry->second)) return entry->second.file.get();
  for (auto piece = replaced_.rbegin(); piece != replaced_.rend() && piece->replaced_ns > time_ns;
       ++piece) {
    if (holds(*piece)) return piece->file.get();
  }
  return nullptr;
}

std::vector<MappedFile*> AddressSpace::Around(uint64_t address) const {
  std::vector<MappedFile*> around;
  const auto above = current_->upper_bound(address);
  if (above != current_->begin()) around.push_back(std::prev(above)->second.file.get());
  if (above != current_->end()) around.push_back(above->second.file.get());
  return around;
}

std::vector<MappedFile*> AddressSpace::All() const {
  std::vector<MappedFile*> all;
  all.reserve(current_->size());
  for (const auto& [end, piece] : *current_) all.push_back(piece.file.get());
  return all;
}

AddressSpace AddressSpace::Inherit() const {
  AddressSpace child;
  child.current_ = current_;
  return child;
}

void AddressSpace::ForgetReplacedBefore(uint64_t time_ns) {
  std::erase_if(replaced_, [&](const Piece& piece) { return piece.replaced_ns < time_ns; });
}

}  // namespace pmuagent
