#include <re2/re2.h>

#include <bit>

#include <absl/strings/match.h>

#include "agent/base/log.h"
#include "agent/fleet/destination.h"
#include "agent/fleet/pyroscope_series.h"

namespace pmuagent {
namespace {

// Each request of a window ends with one of these steps.
constexpr char kTakenStep[] = "taken";
constexpr char kRefusedStep[] = "refused";
constexpr char kOverflowStep[] = "overflow";
constexpr uint64_t kMostLookups = 4;

class Pyroscope : public Destination {
 public:
  Pyroscope(const FleetSettings& settings, Metrics& metrics, std::function<bool()> must_stop)
      : settings_(settings), metrics_(metrics), client_(settings.pyroscope, std::move(must_stop)) {}

  const char* name() const override { return "pyroscope"; }
  uint64_t oldest_accepted_ns() const override { return 3600 * kNsPerSecond; }

  ServerReply Send(Profile window, DeliveryLog& log) override {
    WindowSeries series(std::move(window), settings_.labels);
    std::vector<PushRequest> requests = series.Requests();
    const size_t own_count = requests.size();
    if (ServerReply reply = Reserve(series, own_count); reply.must_be_repeated()) return reply;
    std::vector<std::string> ends = log.steps;
    std::erase_if(ends, [](auto& step) {
      return step == DeliveryLog::kSending || step == DeliveryLog::kNotTaken;
    });
    ServerReply result{.outcome = ServerReply::kTaken};
    std::vector<Sample> overflow;
    for (size_t index = 0; index < requests.size(); ++index) {
      if (index == ends.size()) {
        ServerReply reply = SendOnce(series, requests[index], log);
        const bool overflows = index < own_count && IsAtSeriesLimit(reply);
        if (reply.must_be_repeated() && !overflows) return reply;
        if (overflows) NoteOverflow();
        if (reply.outcome == ServerReply::kRefused) result.cause = reply.cause;
        log.Add(ends.emplace_back(overflows                              ? kOverflowStep
                                  : reply.outcome == ServerReply::kTaken ? kTakenStep
                                                                         : kRefusedStep));
      }
      if (ends[index] == kRefusedStep) result.outcome = ServerReply::kRefused;
      if (ends[index] == kOverflowStep)
        std::ranges::copy(requests[index].samples, std::back_inserter(overflow));
      if (index + 1 == own_count && !overflow.empty())
        std::ranges::copy(series.Overflow(overflow), std::back_inserter(requests));
    }
    return result;
  }

 private:
  static bool IsAtSeriesLimit(const ServerReply& reply) {
    return reply.status == 429 && absl::StrContains(reply.body, "series limit");
  }

  ServerReply Post(const PushRequest& request) {
    ServerReply reply =
        client_.Send("/push.v1.PusherService/Push",
                     {.headers = {"Content-Type: application/proto"}, .body = request.body});
    if (reply.outcome == ServerReply::kTaken) metrics_.CountPushedBytes(request.body.size());
    return reply;
  }

  // A full server takes no new series, so that of the overflow has to be there beforehand. The
  // server forgets a series after ten idle minutes.
  ServerReply Reserve(const WindowSeries& series, size_t request_count) {
    constexpr size_t kFewestSeries = 8;
    if (request_count < kFewestSeries || MonotonicNs() < next_reservation_ns_)
      return {.outcome = ServerReply::kTaken};
    ServerReply reply = Post(series.Reservation());
    if (IsAtSeriesLimit(reply)) return {.outcome = ServerReply::kRefused};
    if (!reply.must_be_repeated()) next_reservation_ns_ = MonotonicNs() + 240 * kNsPerSecond;
    return reply;
  }

  // The server would add a second copy to the first, so after a lost answer it is asked.
  ServerReply SendOnce(const WindowSeries& series, const PushRequest& request, DeliveryLog& log) {
    if (log.IsInDoubt()) {
      ServerReply lookup = LookUp(series, request);
      static const RE2 has_counts(R"("numTicks":\s*[1-9])");
      if (lookup.status == 200 && RE2::PartialMatch(lookup.body, has_counts)) return lookup;
      const bool may_answer_later =
          lookup.outcome == ServerReply::kTryAgain && lookup.status != 501;
      if (!lookup.has_connected || (may_answer_later && ++failed_lookups_ % kMostLookups != 0))
        return lookup;
      if (lookup.outcome != ServerReply::kTaken) NoteDoubt(lookup);
    }
    return log.Send([&] { return Post(request); });
  }

  ServerReply LookUp(const WindowSeries& series, const PushRequest& request) {
    LabelSet labels = request.labels;
    labels.erase("__name__");
    // Other series may have all of these labels, and more.
    for (const char* name : {"unit", "pod_uid", "container_id", "overflow"})
      labels.emplace(name, "");
    const uint64_t time_ms = request.time_ns / kNsPerMs;
    return client_.Send(
        absl::StrCat(
            "/pyroscope/render?maxNodes=1&from=", time_ms, "&until=", time_ms + 1, "&query=",
            HttpClient::Escape(series.ProfileTypeOf(request) + LabelSelector().ToString(labels))),
        {});
  }

  void NoteDoubt(const ServerReply& lookup) {
    metrics_.CountPossibleDuplicate();
    if (!std::has_single_bit(++doubts_)) return;
    LogWarning(absl::StrCat("a series is sent again and may count twice (", doubts_,
                            " so far), because Pyroscope does not say whether it has it: ",
                            lookup.cause, "; let the token read too"));
  }

  void NoteOverflow() {
    metrics_.CountOverflowedSeries();
    if (!std::has_single_bit(++overflowed_)) return;
    LogWarning(
        absl::StrCat("Pyroscope is at its series limit, so counts go to the series with "
                     "overflow=\"true\" (",
                     overflowed_, " times so far); raise its limit, or lower --max-series"));
  }

  const FleetSettings& settings_;
  Metrics& metrics_;
  ServerClient client_;
  uint64_t next_reservation_ns_ = 0;
  uint64_t overflowed_ = 0;
  uint64_t failed_lookups_ = 0;
  uint64_t doubts_ = 0;
};

}  // namespace

std::unique_ptr<Destination> PyroscopeDestination(const FleetSettings& settings, Metrics& metrics,
                                                  std::function<bool()> must_stop) {
  return std::make_unique<Pyroscope>(settings, metrics, std::move(must_stop));
}

}  // namespace pmuagent
