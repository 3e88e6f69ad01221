#include "agent/fleet/workload_labels.h"

#include <re2/re2.h>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/files.h"
#include "agent/base/text.h"
#include "agent/profile/model/names.h"

namespace pmuagent {

LabelSet LabelsOfCgroupPath(StringView path) {
  static const RE2 container(
      R"((?:(?:docker|cri-containerd|crio|libpod|nerdctl)-|.*:[\w-]+:)?([0-9a-f]{64})(?:\.scope)?)");
  static const RE2 pod(R"((?:.*-)?pod([0-9a-f]{8}[0-9a-f_-]{24,28})(?:\.slice(?::.*)?)?)");
  LabelSet labels;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(path, '/'))) {
    // The outermost is the host's: a container may run a systemd or containers of its own.
    const bool is_in_container = labels.contains("container_id");
    if (!is_in_container && (part.ends_with(".service") || part.ends_with(".scope")))
      labels["unit"] = part;
    if (std::string id; RE2::FullMatch(part, pod, &id))
      labels.emplace("pod_uid", absl::StrReplaceAll(id, {{"_", "-"}}));
    if (std::string id; RE2::FullMatch(part, container, &id)) labels.emplace("container_id", id);
  }
  return labels;
}

// Kubernetes makes its random suffixes without vowels.
std::string WorkloadOfPod(std::string pod, const std::string& host) {
  static const RE2 suffix(
      R"((-[b-df-hj-np-tv-xz2-9]{6,10}|-[0-9a-f]{8,10})-[a-z0-9]{5}$|(-\d+)?-[b-df-hj-np-tv-xz2-9]{5}$|-\d+$)");
  if (StringView name = pod; absl::ConsumeSuffix(&name, "-" + host)) return std::string(name);
  RE2::Replace(&pod, suffix, "");
  return pod;
}

void WorkloadLabeller::BeginWindow() {
  constexpr size_t kMostContainers = 4096;
  if (containers_.size() > kMostContainers) containers_.clear();
  pods_.BeginWindow();
  previous_ = std::exchange(current_, {});
  for (const std::string& name : ListDirectory(settings_.kubelet_logs + "/pods")) {
    const std::vector<std::string> parts = absl::StrSplit(Printable(name), '_');
    if (parts.size() == 3) current_[parts[2]] = {{"namespace", parts[0]}, {"pod", parts[1]}};
  }
  static const RE2 log(R"(([^_]+)_([^_]+)_(.+)-([0-9a-f]{64})\.log)");
  for (const std::string& name : ListDirectory(settings_.kubelet_logs + "/containers")) {
    LabelSet labels;
    std::string id;
    if (RE2::FullMatch(Printable(name), log, &labels["pod"], &labels["namespace"],
                       &labels["container"], &id))
      current_[id] = labels;
  }
}

LabelSet WorkloadLabeller::LabelsOf(const std::string& cgroup, const std::string& comm) {
  LabelSet labels = LabelsOfCgroupPath(cgroup);
  for (const char* key : {"container_id", "pod_uid"}) {
    for (const ById* known : {&current_, &previous_}) {
      const auto found = labels.contains(key) ? known->find(labels[key]) : known->end();
      if (found != known->end()) labels.insert(found->second.begin(), found->second.end());
    }
  }
  const auto value_of = [&](const char* name) { return labels.contains(name) ? labels[name] : ""; };
  const std::string id = value_of("container_id");
  labels.merge(pods_.LabelsOf(value_of("pod_uid"), id));
  if (!id.empty()) {
    if (!containers_.contains(id)) containers_[id] = LabelsOfContainer(settings_.host_root, id);
    labels.insert(containers_[id].begin(), containers_[id].end());
  }
  // The kernel's threads are called like `kworker/3:1` and `migration/3`.
  const std::string program = comm.substr(0, comm.find('/'));
  labels["service_name"] = labels.contains("pod")
                               ? WorkloadOfPod(labels["pod"], settings_.labels.at("host"))
                           : labels.contains("unit") ? labels["unit"]
                           : program.empty()         ? kUnnamed
                                                     : program;
  return labels;
}

}  // namespace pmuagent
