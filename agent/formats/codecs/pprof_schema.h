// The field numbers of pprof's profile.proto, and the labels that we add. The writer and the reader
// share them, and docs/formats.md describes the format.
#pragma once

#include <cstdint>

#include "agent/base/status.h"

namespace pmuagent::pprof {

enum class ProfileField : uint32_t {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kString = 6,
  kTime = 9,
  kDuration = 10,
  kPeriodType = 11,
  kPeriod = 12,
  kComment = 13,
  kDefaultSampleType = 14,
};
enum class ValueTypeField : uint32_t { kType = 1, kUnit };
enum class SampleField : uint32_t { kLocation = 1, kValue, kLabel };
enum class LabelField : uint32_t { kKey = 1, kText, kNumber, kUnit };
enum class MappingField : uint32_t {
  kId = 1,
  kStart,
  kLimit,
  kOffset,
  kFile,
  kBuildId,
  kHasFunctions,
  kHasFiles,
  kHasLines,
  kHasInlinedCalls
};
enum class LocationField : uint32_t { kId = 1, kMapping, kAddress, kLine };
enum class LineField : uint32_t { kFunction = 1, kLine };
enum class FunctionField : uint32_t { kId = 1, kName, kSystemName, kFile, kStartLine };

// The sample type that Go's compiler looks for. It comes last, and repeats what the labels say.
inline constexpr char kGoSampleType[] = "samples";

inline constexpr uint64_t kKernelStart = uint64_t{1} << 63;

// Before a sample type's name, a numeric label with the number of samples behind its value.
inline constexpr StringView kSamplesLabel = "samples_of_";
// No label of a user's has a dot, so these cannot clash with one.
inline constexpr char kCutLabel[] = "pmuagent.cut";
inline constexpr char kTimeLabel[] = "pmuagent.time_ns";
inline constexpr StringView kAttributeLabel = "pmuagent.attribute.";  // The name follows.

}  // namespace pmuagent::pprof
