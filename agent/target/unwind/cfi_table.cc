#include "agent/target/unwind/cfi_table.h"

#include <dwarf.h>

#include <algorithm>

#include <absl/strings/match.h>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr uint64_t kMaxEntryBytes = 1 << 20;
constexpr uint64_t kMaxCieBytes = 512;
constexpr size_t kMaxFunctions = 2'000'000;
constexpr size_t kMaxCachedCies = 1024;
// Real code has less CFI than instructions; this stops an index that repeats one huge entry.
constexpr uint64_t kMaxWorkBytes = 8 << 20;

// `base` is the address of the reader's first byte.
uint64_t ReadPointer(ByteReader& reader, uint8_t encoding, uint64_t base) {
  const uint64_t origin = (encoding & 0x70) == DW_EH_PE_pcrel ? base + reader.position() : 0;
  switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
      return origin + reader.Read<uint64_t>();
    case DW_EH_PE_udata4:
      return origin + reader.Read<uint32_t>();
    case DW_EH_PE_sdata4:
      return origin + reader.Read<int32_t>();
    case DW_EH_PE_udata2:
      return origin + reader.Read<uint16_t>();
    case DW_EH_PE_sdata2:
      return origin + reader.Read<int16_t>();
    case DW_EH_PE_uleb128:
      return origin + reader.Uleb();
    case DW_EH_PE_sleb128:
      return origin + reader.Sleb();
    default:
      reader.Fail();
      return 0;
  }
}

struct EntryHeader {
  uint64_t total_bytes = 0;
  uint64_t id_position = 0;
  uint64_t id = 0;
  bool is_cie = false;
};

EntryHeader ReadHeader(ByteReader& reader, bool is_eh_frame) {
  uint64_t length = reader.Read<uint32_t>();
  const bool wide = length == UINT32_MAX;
  if (wide) length = std::min(reader.Read<uint64_t>(), uint64_t{UINT32_MAX});
  EntryHeader header{.total_bytes = length + reader.position(), .id_position = reader.position()};
  header.id = wide && !is_eh_frame ? reader.Read<uint64_t>() : reader.Read<uint32_t>();
  header.is_cie = header.id == (is_eh_frame ? 0 : wide ? UINT64_MAX : UINT32_MAX);
  return header;
}

std::optional<Cie> ParseCie(StringView entry, bool is_eh_frame) {
  ByteReader reader(entry);
  if (!ReadHeader(reader, is_eh_frame).is_cie) return std::nullopt;
  const auto version = reader.Read<uint8_t>();
  const StringView augmentation = reader.CString();
  if (version >= 4) reader.Bytes(2);  // The sizes of an address and a segment.
  Cie cie;
  cie.code_alignment = reader.Uleb();
  cie.data_alignment = reader.Sleb();
  cie.return_register = version == 1 ? reader.Read<uint8_t>() : reader.Uleb();
  cie.has_augmentation_data = absl::StartsWith(augmentation, "z");
  cie.is_signal_frame = absl::StrContains(augmentation, 'S');
  if (!cie.has_augmentation_data && !augmentation.empty() && augmentation != "S")
    return std::nullopt;
  ByteReader data(cie.has_augmentation_data ? reader.Bytes(reader.Uleb()) : "");
  for (const char letter : augmentation) {
    if (letter == 'R') cie.pointer_encoding = data.Read<uint8_t>();
    if (letter == 'L') data.Bytes(1);
    if (letter == 'P') ReadPointer(data, data.Read<uint8_t>(), 0);
  }
  cie.instructions = std::string(reader.Bytes(reader.remaining()));
  return reader.ok() && data.ok() ? std::optional(cie) : std::nullopt;
}

}  // namespace

std::optional<CfiTable> CfiTable::OfEhFrame(const ElfFile& elf) {
  CfiTable table;
  const Elf64_Phdr* header = elf.FindSegment(PT_GNU_EH_FRAME);
  if (header != nullptr && table.ReadSortedIndex(elf, *header)) return table;
  const Section* section = elf.FindSection(".eh_frame");
  if (section == nullptr) return std::nullopt;
  table.address_ = section->header.sh_addr;
  table.content_ = elf.ReadSection(section);
  table.BuildIndex();
  return table;
}

std::optional<CfiTable> CfiTable::OfDebugFrame(const ElfFile& elf) {
  CfiTable table;
  table.is_eh_frame_ = false;
  table.content_ = elf.ReadSection(elf.FindSection(".debug_frame"));
  if (table.content_.empty()) return std::nullopt;
  table.BuildIndex();
  return table;
}

bool CfiTable::ReadSortedIndex(const ElfFile& elf, const Elf64_Phdr& segment) {
  constexpr uint64_t kLongestHeaderBytes = 24;
  if (segment.p_filesz > kMaxFunctions * 8) return false;
  const std::string bytes =
      ReadAt(elf.fd(), segment.p_offset, std::min(segment.p_filesz, kLongestHeaderBytes));
  ByteReader reader(bytes);
  const auto [version, section_encoding, count_encoding, table_encoding] =
      reader.Read<std::array<uint8_t, 4>>();
  address_ = ReadPointer(reader, section_encoding, segment.p_vaddr);
  const uint64_t count = ReadPointer(reader, count_encoding, segment.p_vaddr);
  const std::optional<uint64_t> offset = elf.OffsetOfAddress(address_);
  if (!reader.ok() || !offset || version != 1 || count == 0 ||
      count > (segment.p_filesz - reader.position()) / 8 ||
      table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) {
    return false;
  }
  file_ = &elf.fd();
  file_offset_ = *offset;
  function_count_ = count;
  index_address_ = segment.p_vaddr;
  index_offset_ = segment.p_offset + reader.position();
  return true;
}

void CfiTable::BuildIndex() {
  size_t entries = 0;
  for (uint64_t offset = 0; offset < content_.size() && entries < kMaxFunctions; ++entries) {
    ByteReader reader(StringView(content_).substr(offset));
    const EntryHeader header = ReadHeader(reader, is_eh_frame_);
    const std::optional<Fde> fde = ReadFde(offset);
    // The linker leaves discarded functions at address 0.
    if (fde && fde->range.start != 0 && fde->range.start < fde->range.end) {
      index_.push_back({fde->range.start, offset});
    }
    if (!reader.ok()) break;
    offset += header.total_bytes;
  }
  std::ranges::sort(index_, {}, &IndexEntry::start);
  function_count_ = index_.size();
}

CfiTable::IndexEntry CfiTable::EntryAt(size_t index) const {
  if (file_ == nullptr) return index_[index];
  const auto [start, entry] =
      index_pages_.At<std::array<int32_t, 2>>(*file_, index_offset_ + index * 8);
  return {index_address_ + start, index_address_ + entry - address_};
}

StringView CfiTable::Read(uint64_t offset, uint64_t count) const {
  constexpr uint64_t kBlockBytes = 4096;
  if (file_ == nullptr)
    return offset < content_.size() ? StringView(content_).substr(offset, count) : "";
  if (count > block_.size() || offset - block_offset_ > block_.size() - count) {
    block_ = ReadAt(*file_, file_offset_ + offset, std::max(count, kBlockBytes));
    block_offset_ = offset;
  }
  return StringView(block_).substr(offset - block_offset_, count);
}

StringView CfiTable::ReadEntry(uint64_t offset, uint64_t most_bytes) const {
  constexpr uint64_t kLongestHeaderBytes = 20;
  ByteReader reader(Read(offset, kLongestHeaderBytes));
  const uint64_t total_bytes = ReadHeader(reader, is_eh_frame_).total_bytes;
  const StringView entry = total_bytes <= most_bytes ? Read(offset, total_bytes) : "";
  return entry.size() == total_bytes ? entry : "";
}

std::optional<CfiTable::Fde> CfiTable::ReadFde(uint64_t offset) const {
  const StringView entry = ReadEntry(offset, kMaxEntryBytes);
  ByteReader reader(entry);
  const EntryHeader header = ReadHeader(reader, is_eh_frame_);
  if (!reader.ok() || header.is_cie) return std::nullopt;
  const uint64_t cie_offset = is_eh_frame_ ? offset + header.id_position - header.id : header.id;
  if (cies_.size() >= kMaxCachedCies) cies_.clear();
  const auto [cached, added] = cies_.try_emplace(cie_offset);
  std::optional<Cie>& cie = cached->second;
  if (added) {
    cie = ParseCie(ReadEntry(cie_offset, kMaxCieBytes), is_eh_frame_);
    reader = ByteReader(ReadEntry(offset, kMaxEntryBytes), reader.position());
  }
  if (!cie) return std::nullopt;

  Fde fde{.cie = &*cie, .total_bytes = entry.size()};
  fde.range.start = ReadPointer(reader, cie->pointer_encoding, address_ + offset);
  fde.range.end = fde.range.start + ReadPointer(reader, cie->pointer_encoding & 0x0f, 0);
  if (cie->has_augmentation_data) reader.Bytes(reader.Uleb());
  fde.instructions = reader.Bytes(reader.remaining());
  return reader.ok() ? std::optional(fde) : std::nullopt;
}

size_t CfiTable::FirstAfter(uint64_t address) const {
  size_t low = 0;
  for (size_t high = function_count_; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (EntryAt(middle).start <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

std::optional<AddressRange> CfiTable::RangeAt(uint64_t address) const {
  const size_t after = FirstAfter(address);
  const std::optional<Fde> fde = after == 0 ? std::nullopt : ReadFde(EntryAt(after - 1).offset);
  if (!fde || address < fde->range.start || address >= fde->range.end) return std::nullopt;
  return fde->range;
}

void CfiTable::EmitRules(AddressRange range, const RuleSink& sink) const {
  size_t index = FirstAfter(range.start);
  // An empty function may share its address with the one that reaches into the range.
  index -= std::min<size_t>(index, 2);
  uint64_t done_until = range.start;
  for (uint64_t work = 0; index < function_count_ && work < kMaxWorkBytes; ++index) {
    const IndexEntry entry = EntryAt(index);
    if (entry.start >= range.end) break;
    const std::optional<Fde> fde = ReadFde(entry.offset);
    work += fde ? 64 + fde->total_bytes + fde->cie->instructions.size() : kMaxEntryBytes / 4;
    if (!fde) continue;
    const AddressRange wanted{std::max(fde->range.start, done_until),
                              std::min(fde->range.end, range.end)};
    if (wanted.start >= wanted.end) continue;
    RunCfiProgram(*fde->cie, fde->instructions, fde->range.start, wanted, sink);
    done_until = wanted.end;
  }
}

}  // namespace pmuagent
