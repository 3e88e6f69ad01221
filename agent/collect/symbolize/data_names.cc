#include "agent/collect/symbolize/data_names.h"

#include "agent/base/text.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

// One instruction may touch several variables of a cache line, which are then named together. A
// whole page gets a name only if it is all one variable.
std::string NameOf(const RawAccess& access, const std::string& first, const std::string& last) {
  if (first == last || access.line == 0)
    return first == last && !first.empty() ? first : access.region;
  return absl::StrCat(first.empty() ? access.region : first, " to ",
                      last.empty() ? access.region : last);
}

}  // namespace

void AddDataContexts(const RawWindow& window, Namer& namer, Profile& profile) {
  const RawAccesses& accesses = window.sums.accesses;
  std::map<uint32_t, std::vector<uint32_t>> by_file;
  for (uint32_t index = 0; index < accesses.size(); ++index)
    by_file[accesses[index].file].push_back(index);
  profile.contexts.resize(accesses.size());
  for (const auto& [file, indexes] : by_file) {
    std::vector<uint64_t> addresses;
    for (const uint32_t index : indexes)
      addresses.insert(addresses.end(),
                       {accesses[index].first_address, accesses[index].last_address});
    const std::vector<std::string> names =
        window.files.contains(file) ? namer.NameVariables(*window.files.at(file), addresses)
                                    : std::vector<std::string>(addresses.size());
    for (size_t rank = 0; rank < indexes.size(); ++rank) {
      const RawAccess& access = accesses[indexes[rank]];
      profile.contexts[indexes[rank]].data = {
          Printable(NameOf(access, names[2 * rank], names[2 * rank + 1])), access.line,
          access.offsets, access.may_write};
    }
  }
  if (accesses.is_full()) {
    profile.warnings.push_back(
        absl::StrCat("more than ", RawAccesses::kMostAccesses,
                     " distinct data accesses were sampled, so later cache lines are shown as ",
                     kManyLines, "; shorten the run, or lower -F"));
  }
}

}  // namespace pmuagent
