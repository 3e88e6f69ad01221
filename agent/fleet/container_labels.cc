#include "agent/fleet/container_labels.h"

#include <bit>

#include <absl/strings/ascii.h>

#include "agent/base/files.h"
#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/formats/codecs/json.h"

namespace pmuagent {
namespace {

// Anything that is missing or of another type is null.
const Json& At(const Json& json, std::initializer_list<std::string> path) {
  static const Json none;
  const Json* place = &json;
  for (const std::string& key : path) place = place->contains(key) ? &(*place)[key] : &none;
  return *place;
}

void SetIfText(const std::string& name, const Json& value, LabelSet& labels) {
  constexpr size_t kMostBytes = 512;
  if (value.is_string() && !value.get_ref<const std::string&>().empty())
    labels.emplace(name, Printable(value.get<std::string>().substr(0, kMostBytes)));
}

void SetImage(const Json& image, LabelSet& labels) {
  SetIfText("image", image, labels);
  if (!labels.contains("image")) return;
  const std::string name(BaseName(labels["image"].substr(0, labels["image"].find('@'))));
  const size_t colon = name.find(':');
  if (colon != std::string::npos && !name.ends_with(":latest") && !name.starts_with("sha256:"))
    SetIfText("version", name.substr(colon + 1), labels);
}

}  // namespace

LabelSet LabelsOfContainer(const std::string& root, const std::string& id) {
  constexpr size_t kMostBytes = 1 << 20;
  LabelSet labels;
  for (const std::string& path :
       {"/run/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json",
        "/run/containers/storage/overlay-containers/" + id + "/userdata/config.json",
        "/var/lib/docker/containers/" + id + "/config.v2.json"}) {
    const Json json = Json::parse(ReadUpTo(OpenRegularFile(root + path), kMostBytes).value_or(""),
                                  nullptr, false);
    SetIfText("version", At(json, {"Config", "Labels", "org.opencontainers.image.version"}),
              labels);
    SetImage(At(json, {"annotations", "io.kubernetes.cri.image-name"}), labels);
    SetImage(At(json, {"annotations", "io.kubernetes.cri-o.ImageName"}), labels);
    SetImage(At(json, {"Config", "Image"}), labels);
  }
  return labels;
}

std::string NameOfPodLabel(StringView key) {
  std::string name(key);
  std::ranges::replace_if(name, std::not_fn(absl::ascii_isalnum), '_');
  return name;
}

std::map<std::string, LabelSet> LabelsOfPodList(StringView list,
                                                const std::vector<std::string>& chosen) {
  const Json json = Json::parse(list.begin(), list.end(), nullptr, false);
  std::map<std::string, LabelSet> by_id;
  for (const Json& pod : At(json, {"items"})) {
    const Json& own = At(pod, {"metadata", "labels"});
    LabelSet labels;
    SetIfText("pod", At(pod, {"metadata", "name"}), labels);
    SetIfText("namespace", At(pod, {"metadata", "namespace"}), labels);
    for (const char* key : {"app.kubernetes.io/version", "version"})
      SetIfText("version", At(own, {key}), labels);
    for (const std::string& key : chosen) SetIfText(NameOfPodLabel(key), At(own, {key}), labels);
    // The cgroup of a static pod has the uid of its manifest.
    for (const Json& uid : {At(pod, {"metadata", "uid"}),
                            At(pod, {"metadata", "annotations", "kubernetes.io/config.mirror"})}) {
      if (uid.is_string()) by_id[uid] = labels;
    }
    for (const Json& container : At(pod, {"status", "containerStatuses"})) {
      const Json& address = At(container, {"containerID"});
      if (!address.is_string()) continue;
      LabelSet& of_container = by_id[std::string(BaseName(address.get<std::string>()))];
      SetIfText("container", At(container, {"name"}), of_container);
      SetImage(At(container, {"image"}), of_container);
    }
  }
  return by_id;
}

// A window waits only a moment for the answer. One that comes later serves the next window.
void PodList::Ask() {
  asked_ns_ = MonotonicNs();
  answer_ = std::async(std::launch::async, [this, server = settings_.pods] {
    return ServerClient(server, [this] { return is_stopping_.load(); })
        .Send("", {.most_reply_bytes = 32 << 20});
  });
  answer_.wait_for(std::chrono::milliseconds(400));
}

void PodList::TakeAnswer() {
  if (!answer_.valid() || answer_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return;
  const ServerReply reply = answer_.get();
  if (reply.outcome == ServerReply::kTaken) {
    known_ = LabelsOfPodList(reply.body, settings_.pod_labels);
    failures_in_a_row_ = 0;
  } else if (std::has_single_bit(++failures_in_a_row_)) {
    LogWarning(absl::StrCat("new pods lack their labels, because --pods-url fails: ", reply.cause,
                            "; check it, and that the service account may list pods"));
  }
}

LabelSet PodList::LabelsOf(const std::string& pod_uid, const std::string& container_id) {
  if (settings_.pods.url.empty() || pod_uid.empty()) return {};
  TakeAnswer();
  const bool is_stale = !known_.contains(pod_uid) || MonotonicNs() > asked_ns_ + 600 * kNsPerSecond;
  if (is_stale && !answer_.valid() && std::exchange(may_ask_, false)) Ask();
  TakeAnswer();
  LabelSet labels;
  for (const std::string& id : {pod_uid, container_id}) {
    if (known_.contains(id)) labels.insert(known_[id].begin(), known_[id].end());
  }
  return labels;
}

}  // namespace pmuagent
