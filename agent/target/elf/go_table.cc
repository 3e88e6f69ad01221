#include "agent/target/elf/go_table.h"

#include <algorithm>
#include <array>

#include "agent/base/byte_reader.h"
#include "agent/base/files.h"

namespace pmuagent {
namespace {

constexpr uint32_t kMagic118 = 0xfffffff0;
constexpr uint32_t kMagic120 = 0xfffffff1;
constexpr uint64_t kMaxFunctions = 2'000'000;
constexpr uint64_t kMaxValueTableBytes = 256 << 10;

// From Go 1.26 only the runtime's moduledata says where the code starts.
uint64_t TextOfModule(const ElfFile& elf, uint64_t table_address) {
  constexpr uint64_t kTextOffset = uint64_t{22} * 8;
  const Section* module = elf.FindSection(".go.module");
  if (module == nullptr || elf.ReadPointer(module->header.sh_addr) != table_address) return 0;
  return elf.ReadPointer(module->header.sh_addr + kTextOffset);
}

// The addresses at which the table may begin. In a PIE or a library of Go before 1.26, an external
// linker merges the table's section into .data.rel.ro, and then only its header tells it.
std::vector<uint64_t> PlacesOfTable(const ElfFile& elf) {
  constexpr uint64_t kBlockBytes = 1 << 20;
  constexpr size_t kMostPlaces = 8;
  for (const char* name : {".gopclntab", ".data.rel.ro.gopclntab"}) {
    if (const Section* section = elf.FindSection(name)) return {section->header.sh_addr};
  }
  const Section* merged = elf.FindSection(".data.rel.ro");
  std::vector<uint64_t> places;
  if (merged == nullptr || elf.FindSection(".go.buildinfo") == nullptr) return places;
  const uint64_t size = std::min(merged->header.sh_size, ElfFile::kMaxSectionBytes);
  for (uint64_t done = 0; done < size; done += kBlockBytes) {
    const uint64_t address = merged->header.sh_addr + done;
    const std::string block = elf.ReadAtAddress(address, std::min(kBlockBytes, size - done));
    for (ByteReader reader(block); !reader.done() && places.size() < kMostPlaces;) {
      const uint64_t place = address + reader.position();
      const auto [magic, sizes] = reader.Read<std::array<uint32_t, 2>>();
      if ((magic == kMagic118 || magic == kMagic120) && (sizes & 0xff00ffff) == 8U << 24)
        places.push_back(place);
    }
  }
  return places;
}

}  // namespace

std::optional<GoTable> GoTable::Open(const ElfFile& elf) {
  for (const uint64_t address : PlacesOfTable(elf)) {
    if (std::optional<GoTable> table = OpenAt(elf, address)) return table;
  }
  return std::nullopt;
}

std::optional<GoTable> GoTable::OpenAt(const ElfFile& elf, uint64_t address) {
  const std::optional<uint64_t> offset = elf.OffsetOfAddress(address);
  if (!offset) return std::nullopt;
  GoTable table;
  table.file_ = &elf.fd();
  table.offset_ = *offset;
  Header& header = table.header_;
  header = ByteReader(table.Read(0, sizeof(Header))).Read<Header>();
  if (header.text == 0) header.text = TextOfModule(elf, address);
  if (header.text == 0) header.text = elf.ReadPointer(address + offsetof(Header, text));
  if ((header.magic != kMagic118 && header.magic != kMagic120) || header.pointer_bytes != 8 ||
      header.instruction_bytes == 0 || header.text == 0 || header.function_count > kMaxFunctions) {
    return std::nullopt;
  }
  const std::string index =
      table.Read(header.functions, (header.function_count + 1) * sizeof(IndexEntry));
  for (ByteReader reader(index); reader.remaining() >= sizeof(IndexEntry);) {
    const auto entry = reader.Read<IndexEntry>();
    if (!table.index_.empty() && entry.start < table.index_.back().start) return std::nullopt;
    table.index_.push_back(entry);
  }
  return table.index_.empty() ? std::nullopt : std::optional(std::move(table));
}

std::string GoTable::Read(uint64_t offset, uint64_t count) const {
  return ReadAt(*file_, offset_ + offset, count);
}

std::vector<GoTable::Function> GoTable::FunctionsIn(uint64_t start, uint64_t end) const {
  std::vector<Function> functions;
  auto entry = std::partition_point(index_.begin(), index_.end(), [&](const IndexEntry& some) {
    return header_.text + some.start <= start;
  });
  if (entry != index_.begin()) --entry;
  for (; entry + 1 < index_.end() && header_.text + entry->start < end; ++entry) {
    if (entry[1].start == entry->start) continue;
    const auto record =
        ByteReader(Read(header_.functions + entry->record, 44)).Read<std::array<uint32_t, 11>>();
    const uint32_t flags = record[header_.magic == kMagic118 ? 9 : 10] >> 8;
    if (record[0] != entry->start) continue;
    functions.push_back({.start = header_.text + entry->start,
                         .end = header_.text + entry[1].start,
                         .name = record[1],
                         .frame_sizes = record[4],
                         .files = record[5],
                         .lines = record[6],
                         .unit = record[8],
                         .start_line = header_.magic == kMagic118 ? 0 : record[9],
                         .is_first_frame = (flags & 1) != 0,
                         .moves_stack = (flags & 2) != 0});
  }
  return functions;
}

// Pairs of a zigzag change of the value and a length, until a change of 0.
std::vector<GoTable::Value> GoTable::ValuesOf(const Function& function, uint32_t table) const {
  std::vector<Value> values;
  if (table == 0) return values;
  const std::string bytes =
      Read(header_.values + table,
           std::min(16 + 2 * (function.end - function.start), kMaxValueTableBytes));
  ByteReader reader(bytes);
  for (Value current{function.start, -1}; current.end < function.end;) {
    const auto change = static_cast<uint32_t>(reader.Uleb());
    current.value += (change & 1) != 0 ? ~int64_t{change >> 1} : change >> 1;
    current.end += (reader.Uleb() & UINT32_MAX) * header_.instruction_bytes;
    if (!reader.ok() || (change == 0 && !values.empty())) break;
    values.push_back({std::min(current.end, function.end), current.value});
  }
  return values;
}

std::string GoTable::NameOf(const Function& function) const {
  return ReadCStringAt(*file_, offset_ + header_.names + function.name);
}

std::string GoTable::FileName(const Function& function, int64_t number) const {
  const auto name =
      ByteReader(Read(header_.units + 4 * (function.unit + number), 4)).Read<uint32_t>();
  return number < 0 || name == UINT32_MAX ? ""
                                          : ReadCStringAt(*file_, offset_ + header_.files + name);
}

}  // namespace pmuagent
