#include "agent/target/elf/dynamic_sections.h"

#include <algorithm>
#include <array>
#include <map>

#include "agent/base/byte_reader.h"

namespace pmuagent {
namespace {

// The last symbol is the one that ends the chain of the highest bucket.
uint64_t CountByGnuHash(const ElfFile& elf, uint64_t address) {
  constexpr uint64_t kLongestChain = 1024;
  const auto [buckets, first_hashed, filter_words, shift] =
      ByteReader(elf.ReadAtAddress(address, 16)).Read<std::array<uint32_t, 4>>();
  address += 16 + uint64_t{filter_words} * 8;
  const std::string starts = elf.ReadAtAddress(address, uint64_t{buckets} * 4);
  uint64_t last = 0;
  for (ByteReader reader(starts); !reader.done();)
    last = std::max<uint64_t>(last, reader.Read<uint32_t>());
  if (last < first_hashed) return 0;
  const std::string chain =
      elf.ReadAtAddress(address + starts.size() + (last - first_hashed) * 4, kLongestChain * 4);
  for (ByteReader reader(chain); !reader.done(); ++last) {
    if ((reader.Read<uint32_t>() & 1) != 0) return last + 1;
  }
  return 0;
}

}  // namespace

std::vector<Section> SectionsOfDynamicSegment(const ElfFile& elf) {
  constexpr uint64_t kMostBytes = 4096;
  const Elf64_Phdr* segment = elf.FindSegment(PT_DYNAMIC);
  if (segment == nullptr || !elf.is_64_bit()) return {};
  const std::string entries =
      elf.ReadAtAddress(segment->p_vaddr, std::min(segment->p_filesz, kMostBytes));
  std::map<int64_t, uint64_t> values;
  for (ByteReader reader(entries); !reader.done();) {
    const auto entry = reader.Read<Elf64_Dyn>();
    values.emplace(entry.d_tag, entry.d_un.d_val);
  }
  const uint64_t count =
      values[DT_GNU_HASH] != 0 ? CountByGnuHash(elf, values[DT_GNU_HASH])
      : values[DT_HASH] != 0
          ? ByteReader(elf.ReadAtAddress(values[DT_HASH] + 4, 4)).Read<uint32_t>()
          : 0;
  const std::optional<uint64_t> symbols = elf.OffsetOfAddress(values[DT_SYMTAB]);
  const std::optional<uint64_t> names = elf.OffsetOfAddress(values[DT_STRTAB]);
  if (count == 0 || !symbols || !names) return {};
  return {{},
          {".dynsym",
           {.sh_type = SHT_DYNSYM,
            .sh_offset = *symbols,
            .sh_size = count * sizeof(Elf64_Sym),
            .sh_link = 2}},
          {".dynstr", {.sh_type = SHT_STRTAB, .sh_offset = *names, .sh_size = values[DT_STRSZ]}}};
}

}  // namespace pmuagent
