// Knows the metrics that `-M` can name: our own, the top-down ones, the vendor's and those that the
// user defines. It runs on the main thread, before anything is opened.
#pragma once

#include <map>

#include "agent/plan/metrics/topdown.h"

namespace pmuagent {

class MetricCatalog {
 public:
  struct Entry {
    WantedMetric wanted;  // Its metric has a reason if this machine cannot compute it.
    std::vector<std::string> groups;
  };

  // Without a machine, as for a stored profile, there are only our general metrics and the user's.
  MetricCatalog(const Machine* machine, MetricUse use);

  // The lists are the values of -M. Each metric comes once, in the order in which it was asked for.
  absl::StatusOr<std::vector<WantedMetric>> Select(const std::vector<std::string>& lists);
  std::vector<Entry> All(bool with_vendors);

  // Splits at the commas that are not inside a formula's brackets, quotes or terms.
  static std::vector<std::string> SplitList(StringView list);

 private:
  absl::StatusOr<std::vector<WantedMetric>> SelectOne(const std::string& item);
  absl::StatusOr<WantedMetric> Define(const std::string& name, StringView formula);
  absl::Status Unknown(const std::string& name) const;
  const std::vector<VendorMetric>& VendorMetrics() const;
  Entry EntryOf(const VendorMetric& vendors);
  absl::StatusOr<Expression> Expand(const VendorMetric& vendors);
  absl::StatusOr<Expression> LookUp(const std::string& name, const VendorMetric* user);
  absl::StatusOr<Expression> EventFor(const std::string& name, const Pmu* core) const;
  absl::Status CheckEvent(const std::string& spec);

  const Machine* machine_;
  const MetricUse use_;
  std::vector<Entry> ours_;
  std::map<const VendorMetric*, absl::StatusOr<Expression>> expanded_;
  std::map<std::string, absl::Status> checked_events_;
};

}  // namespace pmuagent
