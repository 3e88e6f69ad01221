// The layout of a pack, which holds many of the daemon's windows in a quarter of the space of their
// pprof files. The writer and the reader share it, and docs/formats.md describes it.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/base/status.h"
#include "agent/formats/codecs/pprof_schema.h"

namespace pmuagent::pack {

inline constexpr StringView kMagic = "pmuagent pack ";
inline constexpr StringView kVersion = "1\n";
inline constexpr size_t kMostWindows = 45;

enum class PackField : uint32_t { kStarts = 1, kWindow };
enum class WindowField : uint32_t { kColumn = 1 };

// A window's columns, each gzipped. Like numbers stand together, which is what makes them small.
enum Column {
  // What the window adds to the pack's tables.
  kStrings,
  kFunctions,
  kLocations,
  kLabelSets,
  // The profile's other fields.
  kHead,
  // The samples, sorted by their stacks from the root.
  kFramesDropped,
  kFramesAdded,
  kCalleeRanks,
  kNewCallees,
  kLabels,
  kValues,
  kColumns
};

using Row = std::vector<uint64_t>;

// The caller of a stack's first frame. Locations are numbered from 1.
inline constexpr uint32_t kRoot = 0;

// Which fields of a message are indexes of strings.
constexpr bool IsString(pprof::ValueTypeField) { return true; }
constexpr bool IsString(pprof::LabelField field) { return field != pprof::LabelField::kNumber; }
constexpr bool IsString(pprof::MappingField field) {
  return field == pprof::MappingField::kFile || field == pprof::MappingField::kBuildId;
}
constexpr bool IsString(pprof::FunctionField field) {
  return field >= pprof::FunctionField::kName && field <= pprof::FunctionField::kFile;
}
constexpr bool IsString(pprof::ProfileField field) {
  return field == pprof::ProfileField::kComment || field == pprof::ProfileField::kDefaultSampleType;
}

}  // namespace pmuagent::pack
