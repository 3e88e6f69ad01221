#include "agent/base/gzip.h"
#include "agent/codecs/otlp.h"
#include "agent/fleet/destination.h"

namespace pmuagent {
namespace {

// A window is one request, which a Collector takes or refuses whole.
class Otlp : public Destination {
 public:
  Otlp(const FleetSettings& settings, Metrics& metrics, std::function<bool()> must_stop)
      : settings_(settings), metrics_(metrics), client_(settings.otlp, std::move(must_stop)) {}

  const char* name() const override { return "otlp"; }

  ServerReply Send(Profile window, DeliveryLog& /*log*/) override {
    const std::string body = Gzip(EncodeOtlp(window, settings_.labels, settings_.version));
    ServerReply reply =
        client_.Send("/v1development/profiles",
                     {.headers = {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"},
                      .body = body});
    if (reply.outcome != ServerReply::kTaken) return reply;
    metrics_.CountPushedBytes(body.size());
    const std::string rejection = RejectionInOtlpReply(reply.body);
    return rejection.empty() ? reply
                             : ServerReply{.outcome = ServerReply::kRefused, .cause = rejection};
  }

 private:
  const FleetSettings& settings_;
  Metrics& metrics_;
  ServerClient client_;
};

}  // namespace

std::unique_ptr<Destination> OtlpDestination(const FleetSettings& settings, Metrics& metrics,
                                             std::function<bool()> must_stop) {
  return std::make_unique<Otlp>(settings, metrics, std::move(must_stop));
}

}  // namespace pmuagent
