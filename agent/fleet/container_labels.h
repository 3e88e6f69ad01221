// Finds what a cgroup's path does not tell of a container: its image, and its pod's labels. It runs
// on the symbolizer's thread.
#pragma once

#include <atomic>
#include <future>

#include "agent/fleet/server_client.h"

namespace pmuagent {

// `image` and `version`, from the files in which containerd, CRI-O, Podman or Docker describes it.
LabelSet LabelsOfContainer(const std::string& root, const std::string& id);

// By a pod's uid or a container's id, from the JSON of a PodList.
std::map<std::string, LabelSet> LabelsOfPodList(StringView list,
                                                const std::vector<std::string>& chosen);

// `app.kubernetes.io/name` becomes `app_kubernetes_io_name`.
std::string NameOfPodLabel(StringView key);

// Asks Kubernetes for this node's pods, when it meets a new one and otherwise seldom.
class PodList {
 public:
  explicit PodList(const FleetSettings& settings) : settings_(settings) {}
  ~PodList() { is_stopping_ = true; }

  // Once for each window. It asks at most once in each.
  void BeginWindow() { may_ask_ = true; }
  LabelSet LabelsOf(const std::string& pod_uid, const std::string& container_id);

 private:
  void Ask();
  void TakeAnswer();

  const FleetSettings& settings_;
  std::map<std::string, LabelSet> known_;
  bool may_ask_ = true;
  uint64_t asked_ns_ = 0;
  uint64_t failures_in_a_row_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::future<ServerReply> answer_;
};

}  // namespace pmuagent
