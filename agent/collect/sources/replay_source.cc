#include "agent/collect/sources/replay_source.h"

#include <sys/stat.h>

#include <absl/strings/escaping.h>
#include <nlohmann/json.hpp>

namespace pmuagent {
namespace {

// The message that BPF would have sent, had it known none of the process's files.
std::string MessageOf(const nlohmann::json& captured, uint32_t pid, const std::string& comm) {
  const auto sample = std::make_unique<pa_sample>();
  sample->kind = PA_MESSAGE_SAMPLE;
  sample->time_ns = 1;
  sample->task.pid = pid;
  comm.copy(sample->task.comm, sizeof(sample->task.comm) - 1);
  sample->delta_count = 1;
  sample->deltas[0].value = captured.at("value");
  pa_registers& registers = sample->registers;
  registers = {.pc = captured.at("pc"),
               .address_mask = UINT64_MAX,
               .initial_sp = captured.at("initial_sp"),
               .known = PA_ALL_REGISTERS,
               .interrupted = 1};
  for (size_t number = 0; number < PA_GENERAL_REGISTERS; ++number)
    registers.values[number] = captured.at("registers").at(number);
  std::string stack;
  absl::Base64Unescape(captured.at("stack").get<std::string>(), &stack);
  stack.resize(std::min<size_t>(stack.size(), PA_COPY_PAGES * PA_COPY_PAGE_BYTES));
  sample->copy_address = captured.at("stack_address");
  sample->copy_bytes = stack.size();
  sample->readable_pages = UINT32_MAX;
  return absl::StrCat(StringView(reinterpret_cast<char*>(sample.get()), sizeof(pa_sample)), stack);
}

SideBandRecord RecordOf(const nlohmann::json& mapping, uint32_t pid, const std::string& folder) {
  const std::string path = absl::StrCat(folder, "/", mapping.at("path").get<std::string>());
  struct stat status {};
  stat(path.c_str(), &status);
  return {.kind = SideBandRecord::kMmap,
          .pid = pid,
          .range = {mapping.at("start"), mapping.at("end"), mapping.at("offset"), status.st_dev,
                    status.st_ino, path}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<ReplaySource>> ReplaySource::Parse(StringView capture,
                                                                  const std::string& folder) try {
  const auto json = nlohmann::json::parse(capture.begin(), capture.end());
  const uint32_t pid = json.at("pid");
  std::unique_ptr<ReplaySource> source(new ReplaySource);
  source->event_ = json.at("event");
  source->records_.push_back({.kind = SideBandRecord::kExec, .pid = pid});
  for (const auto& mapping : json.at("mappings"))
    source->records_.push_back(RecordOf(mapping, pid, folder));
  for (const auto& sample : json.at("samples")) {
    source->messages_.push_back(MessageOf(sample, pid, json.at("comm")));
    source->weight_ += sample.at("value").get<uint64_t>();
  }
  return source;
} catch (const nlohmann::json::exception& error) {
  return UsageError("the capture is damaged: ", error.what(), "; make it again");
}

absl::Status ReplaySource::Run(uint64_t /*until_ns*/, const std::vector<int>& /*stop_fds*/,
                               SumSink& /*sink*/) {
  ++released_rounds_;
  return absl::OkStatus();
}

absl::StatusOr<WindowCounts> ReplaySource::CloseWindow(SumSink& /*sink*/) {
  const uint64_t before = std::exchange(closed_rounds_, released_rounds_);
  const uint64_t total = (closed_rounds_ - before) * weight_;
  const Event event{.name = event_,
                    .requested = event_,
                    .has_stacks = true,
                    .coverage = 1,
                    .books = {.total = total, .attributed = total},
                    .scaled_total = total};
  return WindowCounts{.run = {.events = {event}}, .end_ns = closed_rounds_};
}

bool ReplaySource::ReadSamples(SampleSink& sink, uint64_t until_ns) {
  for (; delivered_rounds_ < std::min(released_rounds_.load(), until_ns); ++delivered_rounds_) {
    for (const std::string& message : messages_) DeliverMessage(message, sink);
  }
  return false;
}

}  // namespace pmuagent
