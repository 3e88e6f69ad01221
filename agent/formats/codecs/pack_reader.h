// Gives back the windows of a pack as pprof. Any thread may call it. The bytes are not trusted.
#pragma once

#include <protozero/pbf_message.hpp>
#include <string>

#include "agent/formats/codecs/pack_format.h"
#include "agent/profile/model/reading.h"

namespace pmuagent {

// So many of a pack's first bytes hold the starts of its windows.
inline constexpr size_t kPackHeaderBytes = 1024;

bool IsPack(StringView bytes);

class PackReader {
 public:
  // `bytes` must outlive the reader.
  static absl::StatusOr<PackReader> Open(StringView bytes);

  const pack::Row& starts() const { return starts_; }
  // The next window, not gzipped. Each builds on those before it, so none follows a failure.
  absl::StatusOr<std::string> Next();

 private:
  class Window;

  PackReader() = default;

  protozero::pbf_message<pack::PackField> rest_{protozero::data_view()};
  absl::Status damage_;
  LoadBudget budget_;
  pack::Row starts_;
  std::vector<std::string> strings_;
  std::vector<pack::Row> functions_;
  std::vector<pack::Row> locations_;
  std::vector<pack::Row> label_sets_;
  std::vector<std::vector<uint32_t>> callees_;  // By location, in the order of their ranks.
};

}  // namespace pmuagent
