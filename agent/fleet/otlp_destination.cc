#include <bit>

#include "agent/base/gzip.h"
#include "agent/base/log.h"
#include "agent/fleet/destination.h"
#include "agent/formats/codecs/otlp.h"

namespace pmuagent {
namespace {

// A window is one request, which a Collector takes or refuses whole.
class Otlp : public Destination {
 public:
  Otlp(const FleetSettings& settings, Metrics& metrics, std::function<bool()> must_stop)
      : settings_(settings), metrics_(metrics), client_(settings.otlp, std::move(must_stop)) {}

  const char* name() const override { return "otlp"; }

  ServerReply Send(Profile window, DeliveryLog& log) override {
    const std::string body = Gzip(EncodeOtlp(window, settings_.labels, settings_.version));
    const bool is_in_doubt = log.IsInDoubt();
    ServerReply reply = log.Send([&] {
      return client_.Send(
          "/v1development/profiles",
          {.headers = {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"},
           .body = body});
    });
    if (is_in_doubt && reply.outcome == ServerReply::kTaken) NoteDoubt();
    if (reply.outcome != ServerReply::kTaken) return reply;
    metrics_.CountPushedBytes(body.size());
    const std::string rejection = RejectionInOtlpReply(reply.body);
    return rejection.empty() ? reply
                             : ServerReply{.outcome = ServerReply::kRefused, .cause = rejection};
  }

 private:
  // OTLP has no way to ask whether the first copy has arrived.
  void NoteDoubt() {
    metrics_.CountPossibleDuplicate();
    if (!std::has_single_bit(++doubts_)) return;
    LogWarning(absl::StrCat("a window was sent to --otlp again and may count twice (", doubts_,
                            " so far), because the answer to its first copy was lost"));
  }

  const FleetSettings& settings_;
  Metrics& metrics_;
  ServerClient client_;
  uint64_t doubts_ = 0;
};

}  // namespace

std::unique_ptr<Destination> OtlpDestination(const FleetSettings& settings, Metrics& metrics,
                                             std::function<bool()> must_stop) {
  return std::make_unique<Otlp>(settings, metrics, std::move(must_stop));
}

}  // namespace pmuagent
