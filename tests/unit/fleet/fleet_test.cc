#include <protozero/pbf_reader.hpp>

#include <gmock/gmock.h>

#include "agent/fleet/governor.h"
#include "agent/fleet/pyroscope_series.h"
#include "agent/fleet/series_limit.h"
#include "agent/fleet/status_server.h"
#include "agent/fleet/workload_labels.h"
#include "agent/formats/loading/loader.h"
#include "tests/unit/profile/made_up_profiles.h"

namespace pmuagent {
namespace {

using testing::ElementsAre;

TEST(WorkloadLabels, ComeFromEachRuntimesCgroupPath) {
  const std::string id(64, 'a');
  const std::string uid = "0f3c1a52-7d1e-4b7a-9c55-1d2e3f4a5b6c";
  const std::string pod = "kubepods-burstable-pod0f3c1a52_7d1e_4b7a_9c55_1d2e3f4a5b6c.slice";
  const auto in_unit = [&](const std::string& runtime) {
    return LabelSet{{"container_id", id}, {"unit", runtime + "-" + id + ".scope"}};
  };
  const auto in_pod = [&](LabelSet labels) {
    labels["pod_uid"] = uid;
    return labels;
  };
  const std::map<std::string, LabelSet> cases = {
      {"/", {}},
      {"/system.slice/nginx.service/workers", {{"unit", "nginx.service"}}},
      {"/user.slice/user@1.service/app.slice/mail.service", {{"unit", "mail.service"}}},
      {"/docker/" + id, {{"container_id", id}}},
      {"/system.slice/docker-" + id + ".scope/system.slice/inner.service", in_unit("docker")},
      {"/machine.slice/libpod-" + id + ".scope/container", in_unit("libpod")},
      {"/machine.slice/libpod-conmon-" + id + ".scope",
       {{"unit", "libpod-conmon-" + id + ".scope"}}},
      {"/kubepods.slice/" + pod + "/crio-" + id + ".scope", in_pod(in_unit("crio"))},
      {"/kubepods.slice/" + pod + "/cri-containerd-" + id + ".scope",
       in_pod(in_unit("cri-containerd"))},
      {"/kubepods/besteffort/pod" + uid + "/" + id, in_pod({{"container_id", id}})},
      {"/" + pod + ":cri-containerd:" + id, in_pod({{"container_id", id}})}};
  for (const auto& [path, labels] : cases) EXPECT_EQ(LabelsOfCgroupPath(path), labels) << path;
}

TEST(WorkloadLabels, APodGoesByItsWorkload) {
  for (const auto& [pod, workload] : {std::pair{"cart-api-7d4b9c8f6d-x2x9z", "cart-api"},
                                      {"fluentd-q7wvb", "fluentd"},
                                      {"db-12", "db"},
                                      {"backup-29011200-k4tqz", "backup"},
                                      {"etcd-node-1", "etcd"},
                                      {"debug-shell", "debug-shell"}}) {
    EXPECT_EQ(WorkloadOfPod(pod, "node-1"), workload);
  }
}

TEST(SeriesLimit, FallsBackToTheServiceAndThenToOther) {
  SeriesLimit limit(8);
  std::set<LabelSet> series;
  for (int pod = 0; pod < 100; ++pod)
    series.insert(
        limit.Admit({{"service_name", absl::StrCat(pod / 10)}, {"pod", absl::StrCat(pod)}}, 0));
  EXPECT_EQ(series.size(), 8);
  EXPECT_TRUE(series.contains({{"service_name", "0"}}) &&
              series.contains({{"service_name", "other"}}));
  limit.ForgetIdle(SeriesLimit::kIdleNs + 1, [](const LabelSet&) {});
  EXPECT_EQ(limit.Admit({{"service_name", "new"}, {"pod", "p"}}, 0).size(), 2);
}

TEST(Governor, SettlesWithinItsBudgetPassesSpikesAndRecovers) {
  Governor governor(0.02, 999);
  uint32_t slowdown = 1;
  const auto run = [&](double cost) {
    double spent = 0;
    for (int second = 1; second <= 600; ++second) {
      const double now = cost / slowdown + (second % 60 == 0 ? 0.3 : 0);
      slowdown = governor.Update(1, now);
      spent += now;
    }
    return spent / 600;
  };
  run(0.002);
  EXPECT_EQ(slowdown, 1);
  EXPECT_THAT(run(0.5), testing::AllOf(testing::Gt(0.008), testing::Lt(0.022)));
  run(0.002);
  EXPECT_EQ(slowdown, 1);
}

TEST(PushRequests, AreSplitAtTheLimitsAndLoseNothing) {
  std::vector<Count> counts;
  for (uint64_t function = 1; function <= 1000; ++function)
    counts.push_back({"cache-misses", absl::StrCat("f", function), function});
  Profile window = ProfileOf(counts);
  window.events[0].scaled_lost = 7;
  EXPECT_EQ(WindowSeries(window, {}).Requests().size(), 1);
  const std::vector<PushRequest> requests = WindowSeries(window, {}, {300, 20'000}).Requests();
  EXPECT_GT(requests.size(), 1);
  uint64_t total = 0;
  std::set<uint64_t> milliseconds;
  size_t parts = 0;
  for (const PushRequest& one : requests) {
    for (protozero::pbf_reader request(one.body); request.next(1); ++parts) {
      protozero::pbf_reader series = request.get_message();
      ASSERT_TRUE(series.next(2));
      protozero::pbf_reader sample = series.get_message();
      ASSERT_TRUE(sample.next(1));
      const Profile part = ReadProfile(sample.get_bytes()).value().profile;
      EXPECT_LE(part.samples.size(), 300);
      EXPECT_EQ(part.events[0].name, "cache_misses");
      total += part.events[0].books.total;
      milliseconds.insert(part.start_ns / kNsPerMs);
    }
  }
  EXPECT_EQ(total, 500'500 + 7);
  EXPECT_EQ(milliseconds.size(), parts);
}

TEST(PodList, GivesVersionsImagesAndChosenLabelsAndSurvivesOddTypes) {
  auto by_id = LabelsOfPodList(R"({"items": [7, {"metadata": {"uid": 5, "labels": []}},
      {"metadata": {"uid": "u", "name": "cart-0", "labels": {"app.kubernetes.io/version": "1.4", "a.b/team": "pay", "x": "y"}},
       "status": {"containerStatuses": [{"name": "app", "containerID": "containerd://c", "image": "shop:5000/cart:v2@sha256:00"},
                                        {"containerID": "cri-o://d", "image": "shop:5000/cart"}]}}]})",
                               {"a.b/team"});
  EXPECT_EQ(by_id.size(), 3);
  EXPECT_EQ(by_id["u"], (LabelSet{{"pod", "cart-0"}, {"version", "1.4"}, {"a_b_team", "pay"}}));
  EXPECT_EQ(by_id["c"]["version"], "v2");
  EXPECT_EQ(by_id["d"], (LabelSet{{"image", "shop:5000/cart"}}));
  EXPECT_TRUE(LabelsOfPodList("<html>", {}).empty());
}

TEST(EventsOfLabel, HaveTheirGroupsAndMeaningsAlsoOnAHybridCpu) {
  const std::vector<Event> events = EventsOfLabel(
      "{cpu-clock:u faults} {cpu_core/cycles/ cpu_core/instructions/} {cpu_atom/cycles/}");
  std::vector<std::tuple<uint32_t, uint32_t, Meaning>> found;
  found.reserve(events.size());
  for (const Event& event : events) found.emplace_back(event.group, event.origin, event.meaning);
  using std::tuple;
  EXPECT_THAT(found, ElementsAre(tuple(0, 0, Meaning::kClock), tuple(0, 1, Meaning::kOther),
                                 tuple(1, 2, Meaning::kCycles), tuple(1, 3, Meaning::kInstructions),
                                 tuple(2, 2, Meaning::kCycles)));
}

TEST(ListenAddress, ABarePortIsOnLoopback) {
  EXPECT_EQ(*ParseListenAddress(" 9464 "), "127.0.0.1:9464");
  EXPECT_EQ(*ParseListenAddress("[::1]:80"), "[::1]:80");
  for (const char* text : {"0", "80s", "example.com:80", "1.2.3.4:80,81", "::1"})
    EXPECT_FALSE(ParseListenAddress(text).ok()) << text;
}

}  // namespace
}  // namespace pmuagent
