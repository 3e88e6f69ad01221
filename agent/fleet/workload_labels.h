// Works out the service, unit, pod and container of a task. It runs on the symbolizer's thread.
#pragma once

#include <map>
#include <string>

#include "agent/fleet/container_labels.h"

namespace pmuagent {

// `unit`, `container_id` and `pod_uid`, where a cgroup's path shows them.
LabelSet LabelsOfCgroupPath(StringView path);

// A pod's name without what its Deployment, DaemonSet, StatefulSet or job has added.
std::string WorkloadOfPod(std::string pod, const std::string& host);

// Says whose a task is, from its cgroup, the names of the kubelet's log files, and what its
// container runtime and Kubernetes say.
class WorkloadLabeller {
 public:
  explicit WorkloadLabeller(const FleetSettings& settings) : settings_(settings), pods_(settings) {}

  // Once for each window. What the call before saw is kept, for pods that have just gone.
  void BeginWindow();

  // Always has `service_name`; never the host's own labels.
  LabelSet LabelsOf(const std::string& cgroup, const std::string& comm);

 private:
  using ById = std::map<std::string, LabelSet>;  // A pod's uid or a container's id.

  const FleetSettings& settings_;
  PodList pods_;
  ById containers_;
  ById current_;
  ById previous_;
};

}  // namespace pmuagent
