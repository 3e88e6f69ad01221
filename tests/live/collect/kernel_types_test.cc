#include <regex>

#include <bpf/btf.h>

#include "agent/base/files.h"
#include "tests/live/harness.h"

namespace pmuagent::live {
namespace {

// Also inside unnamed structs and unions, as CO-RE looks.
std::optional<btf_member> FindField(const btf* types, uint32_t type_id, const std::string& name) {
  const btf_type* type = btf__type_by_id(types, btf__resolve_type(types, type_id));
  for (int index = 0; btf_is_composite(type) && index < btf_vlen(type); ++index) {
    const btf_member member = btf_members(type)[index];
    if (btf__name_by_offset(types, member.name_off) == name) return member;
    if (member.name_off != 0) continue;
    if (auto inner = FindField(types, member.type, name)) return inner;
  }
  return std::nullopt;
}

TEST(KernelTypes, MatchThisKernelsBtf) {
  const std::unique_ptr<btf, decltype(&btf__free)> types(btf__load_vmlinux_btf(), btf__free);
  ASSERT_NE(types, nullptr);
  const auto id_of = [&](const std::string& name) {
    return btf__find_by_name_kind(types.get(), name.c_str(), BTF_KIND_STRUCT);
  };
  const std::string header = *ReadFile(FIXTURES "/../../vmlinux/kernel_types.h");
  const std::regex structure(R"(\nstruct (\w+) \{([^}]*)\};)");
  const std::regex field(R"((\w+)(\[\d+\])?;)");
  int checked = 0;
  for (std::sregex_iterator type(header.begin(), header.end(), structure), end; type != end;
       ++type) {
    // Of a type's several shapes, the load of the programs checks the one that applies.
    if (type->str(1).find("___") != std::string::npos) continue;
    for (std::sregex_iterator name((*type)[2].first, (*type)[2].second, field); name != end;
         ++name, ++checked) {
      EXPECT_TRUE(FindField(types.get(), id_of(type->str(1)), name->str(1)))
          << type->str(1) << "." << name->str(1);
    }
  }
  EXPECT_GT(checked, 30);
  // The walk of the mapping tree reads nodes as plain words.
  for (const auto& [node, pivots] : {std::pair{"maple_range_64", 15}, {"maple_arange_64", 9}}) {
    const btf_member pivot = FindField(types.get(), id_of(node), "pivot").value();
    EXPECT_EQ(pivot.offset, 64);
    EXPECT_EQ(btf__resolve_size(types.get(), pivot.type), pivots * 8);
  }
}

}  // namespace
}  // namespace pmuagent::live
