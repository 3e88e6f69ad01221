#include "agent/collect/kernel/relocation_types.h"

#include <sys/mman.h>

#include <memory>
#include <span>

#include <absl/container/flat_hash_map.h>
#include <bpf/btf.h>

#include "agent/base/files.h"

namespace pmuagent {
namespace {

using OwnedBtf = std::unique_ptr<btf, decltype(&btf__free)>;

// Empty for a type that no relocation can name. What follows `___` only tells our variants apart.
StringView NameToMatch(const btf& types, uint32_t id) {
  const btf_type* type = btf__type_by_id(&types, id);
  if (!btf_is_composite(type) && !btf_is_any_enum(type) && !btf_is_typedef(type)) return "";
  const StringView name = btf__name_by_offset(&types, type->name_off);
  return name.substr(0, name.find("___"));
}

class TypeCopier {
 public:
  TypeCopier(const btf& from, btf& to) : from_(from), to_(to) {}

  // Returns the id of the copy.
  uint32_t Copy(uint32_t id) {
    if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
    const btf_type* original = btf__type_by_id(&from_, id);
    std::vector<uint32_t> parts;
    for (const uint32_t* part : PartsOf(const_cast<btf_type*>(original)))
      parts.push_back(btf_is_ptr(original) ? 0 : Copy(*part));
    const int copy = btf__add_type(&to_, &from_, original);
    has_failed_ |= copy < 0;
    if (copy < 0) return 0;
    auto part = parts.begin();
    for (uint32_t* place : PartsOf(const_cast<btf_type*>(btf__type_by_id(&to_, copy))))
      *place = *part++;
    return copies_[id] = copy;
  }

  bool has_failed() const { return has_failed_; }

 private:
  // The places in a type that hold the ids of other types.
  static std::vector<uint32_t*> PartsOf(btf_type* type) {
    if (btf_is_array(type)) return {&btf_array(type)->type, &btf_array(type)->index_type};
    if (btf_is_ptr(type) || btf_is_typedef(type) || btf_is_mod(type)) return {&type->type};
    std::vector<uint32_t*> parts;
    for (btf_member& member :
         std::span(btf_members(type), btf_is_composite(type) ? btf_vlen(type) : 0))
      parts.push_back(&member.type);
    return parts;
  }

  const btf& from_;
  btf& to_;
  absl::flat_hash_map<uint32_t, uint32_t> copies_ = {{0, 0}};
  bool has_failed_ = false;
};

// From Linux 6.16 on the file can be mapped, which spares a read for each of its 1,400 pages.
btf* LoadKernelTypes() {
  const Fd file = OpenRegularFile("/sys/kernel/btf/vmlinux");
  const size_t bytes = StatusOf(file).st_size;
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) return btf__load_vmlinux_btf();
  btf* types = btf__new(mapped, bytes);
  munmap(mapped, bytes);
  return types;
}

}  // namespace

absl::Status WriteRelocationTypes(const btf& ours, const Fd& file) {
  const OwnedBtf kernel(LoadKernelTypes(), btf__free);
  const OwnedBtf chosen(btf__new_empty(), btf__free);
  if (!kernel || !chosen) return SystemFailure("read the kernel's BTF", errno);
  absl::flat_hash_map<StringView, bool> is_found;
  for (uint32_t id = 1; id < btf__type_cnt(&ours); ++id) is_found[NameToMatch(ours, id)] = false;
  is_found.erase("");

  TypeCopier copier(*kernel, *chosen);
  for (uint32_t id = 1, count = btf__type_cnt(kernel.get()); id < count; ++id) {
    const auto wanted = is_found.find(NameToMatch(*kernel, id));
    if (wanted == is_found.end()) continue;
    wanted->second = true;
    copier.Copy(id);
  }
  // For a name that is missing, libbpf would go on to search the modules. An empty struct has the
  // same effect on our programs: none of its fields exists.
  for (const auto& [name, found] : is_found) {
    if (!found) btf__add_struct(chosen.get(), std::string(name).c_str(), 0);
  }
  uint32_t size = 0;
  const auto* bytes = static_cast<const char*>(btf__raw_data(chosen.get(), &size));
  if (copier.has_failed() || bytes == nullptr || !WriteAll(file.get(), {bytes, size}))
    return SystemFailure("copy the kernel's BTF", errno);
  return absl::OkStatus();
}

}  // namespace pmuagent
