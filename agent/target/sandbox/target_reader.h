// A thread's only way to a target's files and memory. Opening, and walking a runtime's frames, run
// on a helper thread with the agent's privileges, and parsing in a confined process. Both are given
// up if they stall, as on a dead NFS or FUSE server. The unwinder's thread and the symbolizer's
// each have a reader of their own.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/base/wire.h"
#include "agent/target/sandbox/sandbox.h"

namespace pmuagent {

// An open file of a target's. Closing it never blocks the thread that lets go of it last.
using SharedFd = std::shared_ptr<const Fd>;

// Null for an invalid descriptor. It may block, so call it inside TargetReader::Open.
SharedFd ShareTargetFd(Fd file);

class TargetReader {
 public:
  // Answers a parser's request for more files.
  using FileServer = std::function<std::vector<SharedFd>(StringView request)>;

  explicit TargetReader(Sandbox& sandbox);
  TargetReader(const TargetReader&) = delete;
  TargetReader& operator=(const TargetReader&) = delete;
  ~TargetReader();

  // Returns the result of `call`, or nothing if it has stalled. It may then go on running, so it
  // must own all that it uses.
  template <typename Call>
  auto Open(const Blocker& blocker, Call call) -> std::optional<decltype(call())> {
    const auto result = std::make_shared<std::optional<decltype(call())>>();
    if (!RunOnHelper(blocker, [result, call = std::move(call)] { *result = call(); }))
      return std::nullopt;
    return std::move(*result);
  }

  // Runs `job` in the parser process. The status is kUnavailable if trying again later may help,
  // and kDataLoss if the job crashed or passed its limits. The reply is not to be trusted.
  template <typename Reply, typename Request>
  absl::StatusOr<Reply> Parse(Reply (*job)(ParserContext&, const Request&), const Request& request,
                              const Blocker& blocker, const Fd* file,
                              const FileServer& serve = nullptr) {
    const PackedJob unpack_and_run = [](ParserContext& context, StringView bytes) {
      ByteReader reader(bytes);
      const auto run = reader.Read<decltype(job)>();
      Request unpacked{};
      wire::Get(reader, unpacked);
      return Pack(run(context, unpacked));
    };
    ASSIGN_OR_RETURN(const std::string bytes,
                     RunInParser(unpack_and_run, Pack(job) + Pack(request), blocker, file, serve));
    if (Reply reply{}; Unpack(bytes, reply)) return reply;
    return absl::DataLossError("the parser's answer is damaged");
  }

  // Treats the blocker as one that has stalled, so that its jobs are refused for a while.
  void Pause(const Blocker& blocker) { sandbox_.stalls().NoteStall(blocker); }

  // Frees the parser process and all that it has kept. The next job starts a new one.
  void EndParser();
  // Has the parser give back to the kernel the memory that it has freed.
  void TrimParser();

 private:
  class Helper;

  bool RunOnHelper(const Blocker& blocker, std::function<void()> call);
  absl::StatusOr<std::string> RunInParser(PackedJob job, StringView request, const Blocker& blocker,
                                          const Fd* file, const FileServer& serve);

  Sandbox& sandbox_;
  std::shared_ptr<Helper> helper_;
  std::optional<Sandbox::Parser> parser_;
};

}  // namespace pmuagent
