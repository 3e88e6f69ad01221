#include "agent/collect/kernel/bpf_object.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdarg>

#include <absl/strings/str_split.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "agent/base/files.h"
#include "agent/base/log.h"
#include "agent/collect/kernel/relocation_types.h"
#include "agent/collect/perf/host_checks.h"
#include "pmuagent/allocations.h"
#include "pmuagent/probes.h"
#include "sampler.skel.h"

namespace pmuagent {
namespace {

int LogLibbpf(libbpf_print_level level, const char* format, va_list arguments) {
  char* text = nullptr;
  if (level == LIBBPF_DEBUG || vasprintf(&text, format, arguments) < 0) return 0;
  for (const StringView line : absl::StrSplit(text, '\n', absl::SkipEmpty())) LogDebug(line);
  free(text);
  return 0;
}

// The verifier is the test of whether this kernel has all that the programs need.
absl::Status FailureToLoad(int error) {
  absl::Status failure = BpfFailure("load the BPF programs", error);
  if (error == EMFILE || error == ENFILE || error == ENOMEM) return failure;
  if (error == EPERM) return AsLackOfBpf(failure);
  // A signal makes the verifier start over, and libbpf gives up after a few attempts.
  if (error == EAGAIN) {
    return AsLackOfBpf(Failure(
        "signals keep interrupting the kernel's check of the BPF programs; limit pmuagent with "
        "--max-overhead, not with a tool that stops it, such as cpulimit"));
  }
  return AsLackOfBpf(Failure(
      "this kernel refuses the BPF programs; boot Linux 6.1 or later, or one with its BPF and its "
      "maple tree backported (-v shows the kernel's reasons)"));
}

// Null if the program has none. bpf/preemption.h says what deputies are for.
bpf_program* DeputyOf(const sampler_bpf& bpf, const std::string& program) {
  return bpf_object__find_program_by_name(bpf.obj, (program + "_deputy").c_str());
}

}  // namespace

absl::Status BpfFailure(StringView action, int error) {
  if (error == EPERM) return PermissionFailure(action);
  if (error == EMFILE || error == ENFILE || error == ENOMEM) return SystemFailure(action, error);
  return Failure("the kernel refuses to ", action, ": ", std::strerror(error),
                 "; `pmuagent doctor` checks the host, and -v shows the kernel's reasons");
}

absl::StatusOr<std::unique_ptr<BpfObject>> BpfObject::Load(const RecordOptions& options,
                                                           const BpfNeeds& needs) {
  libbpf_set_print(LogLibbpf);
  std::unique_ptr<BpfObject> object(new BpfObject);
  const Fd types = MemoryFile("");
  const std::string types_path = types.Path();
  bpf_object_open_opts open_options;
  std::memset(&open_options, 0, sizeof(open_options));
  open_options.sz = sizeof(open_options);
  open_options.btf_custom_path = types_path.c_str();
  object->bpf_ = sampler_bpf__open_opts(&open_options);
  if (object->bpf_ == nullptr) return BpfFailure("open the BPF programs", errno);
  RETURN_IF_ERROR(WriteRelocationTypes(*bpf_object__btf(object->bpf_->obj), types));
  RETURN_IF_ERROR(object->Configure(options, needs));
  if (const int error = sampler_bpf__load(object->bpf_)) return FailureToLoad(-error);
  RETURN_IF_ERROR(object->MapArrays());
  if (const int error = object->Run("learn_agent_namespace", 0))
    return BpfFailure("run a BPF program", -error);
  if (const int error = sampler_bpf__attach(object->bpf_))
    return BpfFailure("follow forks", -error);
  return object;
}

BpfObject::~BpfObject() { sampler_bpf__destroy(bpf_); }

absl::Status BpfObject::Configure(const RecordOptions& options, const BpfNeeds& needs) {
  const int cpus = libbpf_num_possible_cpus();
  if (cpus <= 0) return SystemFailure("read /sys/devices/system/cpu/possible", -cpus);
  const uint32_t cpu_count = needs.cpu_count != 0 ? needs.cpu_count : cpus;
  ASSIGN_OR_RETURN(bpf_->rodata->settings, SettingsFor(options, needs, cpu_count));
  bpf_->rodata->settings.has_deputies = PreemptsRawTracepoints() ? 1 : 0;
  bpf_->rodata->page_shift = std::countr_zero(static_cast<unsigned>(getpagesize()));
  const pa_settings& settings = this->settings();
  SizeMaps(cpu_count);
  const bool follows_forks = (settings.only_listed_processes | settings.only_listed_threads) != 0;
  bpf_program__set_autoload(bpf_->progs.follow_fork, follows_forks);
  bpf_program__set_autoload(bpf_->progs.follow_exec, options.target.command);
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, bpf_->obj) {
    if (!needs.every_program && !needs.programs.contains(bpf_program__name(program))) continue;
    bpf_program__set_autoload(program, true);
    bpf_program__set_autoattach(program, false);
  }
  bpf_object__for_each_program(program, bpf_->obj) {
    bpf_program* deputy = DeputyOf(*bpf_, bpf_program__name(program));
    if (deputy == nullptr) continue;
    bpf_program__set_autoload(deputy, settings.has_deputies != 0 && bpf_program__autoload(program));
    bpf_program__set_autoattach(deputy, bpf_program__autoattach(program));
  }
  return absl::OkStatus();
}

const pa_settings& BpfObject::settings() const { return bpf_->rodata->settings; }

pa_state& BpfObject::state() const { return bpf_->bss->state; }

void BpfObject::SizeMaps(uint32_t cpu_count) {
  constexpr uint32_t kThreads = 32768;
  const pa_settings& settings = this->settings();
  const auto if_used = [](uint32_t used, uint32_t entries) { return used != 0 ? entries : 1; };
  const uint32_t evsel_count = settings.evsel_count;
  const uint32_t scratches = cpu_count * settings.scratches_per_cpu;
  const auto& maps = bpf_->maps;
  const uint32_t id_words = PA_PID_LIMIT / 64;
  const std::initializer_list<std::pair<bpf_map*, uint64_t>> entries = {
      {maps.scratches, scratches},
      {maps.scratch_statuses, scratches},
      {maps.rule_caches, scratches << settings.rule_cache_bits},
      {maps.carried, if_used(settings.carries_counts, kThreads)},
      {maps.waits, if_used(settings.follows_waits, 2 * kThreads)},
      {maps.calling_threads, if_used(settings.traced_function_count, kThreads)},
      {maps.open_calls, if_used(settings.traced_function_count, kThreads)},
      {maps.allocating_calls, if_used(settings.follows_allocations, kThreads)},
      {maps.probe_marks, if_used(settings.has_uprobes, PA_MAX_PROBE_MARKS)},
      {maps.known_processes, if_used(settings.has_uprobes, id_words)},
      {maps.holds, if_used(settings.has_uprobes, PA_MAX_HOLDS)},
      {maps.catchers, if_used(settings.has_uprobes, cpu_count)},
      {maps.live_blocks, if_used(settings.follows_allocations, PA_MAX_LIVE_BLOCKS)},
      {maps.traced_functions, std::max(settings.traced_function_count, 1U)},
      {maps.messages, settings.ring_bytes},
      {maps.listed_processes, settings.only_listed_processes != 0 ? id_words : 1},
      {maps.listed_threads, settings.only_listed_threads != 0 ? id_words : 1},
      {maps.evsels, evsel_count},
      {maps.counters, cpu_count * evsel_count},
      {maps.perf_events, cpu_count * evsel_count},
      {maps.chunks, PA_MAX_CHUNKS},
      {maps.sums_0, settings.sum_capacity},
      {maps.sums_1, settings.sum_capacity},
      {maps.contexts_0, if_used(settings.has_contexts, settings.sum_capacity)},
      {maps.contexts_1, if_used(settings.has_contexts, settings.sum_capacity)},
      {maps.stacks_0, settings.sum_capacity},
      {maps.stacks_1, settings.sum_capacity}};
  for (const auto& [map, count] : entries) bpf_map__set_max_entries(map, count);
  bpf_map__set_value_size(maps.rule_arena, settings.rule_arena_words * 8);
  for (bpf_map* words : {maps.stack_words_0, maps.stack_words_1}) {
    bpf_map__set_value_size(words, (settings.stack_word_capacity + PA_MAX_FRAMES + 1) * 8);
  }
}

absl::Status BpfObject::MapArrays() {
  bpf_map* map = nullptr;
  bpf_object__for_each_map(map, bpf_->obj) {
    if (bpf_map__is_internal(map) || (bpf_map__map_flags(map) & BPF_F_MMAPABLE) == 0) continue;
    const size_t bytes = size_t{bpf_map__max_entries(map)} * bpf_map__value_size(map);
    ASSIGN_OR_RETURN(arrays_[bpf_map__name(map)],
                     SharedMemory::Map(bpf_map__fd(map), bytes, PROT_READ | PROT_WRITE));
  }
  scratch_statuses_ = Array<pa_scratch_status>("scratch_statuses");
  return absl::OkStatus();
}

int BpfObject::MapFd(const char* name) const {
  return bpf_object__find_map_fd_by_name(bpf_->obj, name);
}

int BpfObject::ProgramFd(const std::string& name) const {
  return bpf_program__fd(bpf_object__find_program_by_name(bpf_->obj, name.c_str()));
}

uint64_t BpfObject::SkippedRuns(const std::string& program) const {
  bpf_prog_info info;
  std::memset(&info, 0, sizeof(info));
  uint32_t size = sizeof(info);
  bpf_obj_get_info_by_fd(ProgramFd(program), &info, &size);
  return info.recursion_misses;
}

std::map<uint64_t, uint64_t> BpfObject::CodeRanges() const {
  constexpr size_t kMostFunctions = 256;  // The kernel's limit for one program.
  std::map<uint64_t, uint64_t> ranges;
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, bpf_->obj) {
    std::array<uint64_t, kMostFunctions> starts{};
    std::array<uint32_t, kMostFunctions> lengths{};
    bpf_prog_info info;
    std::memset(&info, 0, sizeof(info));
    info.nr_jited_ksyms = info.nr_jited_func_lens = kMostFunctions;
    info.jited_ksyms = reinterpret_cast<uint64_t>(starts.data());
    info.jited_func_lens = reinterpret_cast<uint64_t>(lengths.data());
    uint32_t size = sizeof(info);
    if (!bpf_program__autoload(program) ||
        bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size) != 0)
      continue;
    for (size_t index = 0; index < kMostFunctions && starts[index] != 0; ++index)
      ranges[starts[index]] = starts[index] + lengths[index];
  }
  return ranges;
}

int BpfObject::Run(const char* program, uint64_t argument) const {
  bpf_test_run_opts run{.sz = sizeof(run), .ctx_in = &argument, .ctx_size_in = sizeof(argument)};
  const int error = bpf_prog_test_run_opts(ProgramFd(program), &run);
  return error != 0 ? error : static_cast<int>(run.retval);
}

// libbpf's own attach would enable the event before its group is whole.
absl::StatusOr<Fd> BpfObject::AttachToEvent(const std::string& program, uint64_t cookie,
                                            const Fd& event) const {
  bpf_link_create_opts link_options;
  std::memset(&link_options, 0, sizeof(link_options));
  link_options.sz = sizeof(link_options);
  link_options.perf_event.bpf_cookie = cookie;
  Fd link(bpf_link_create(ProgramFd(program), event.get(), BPF_PERF_EVENT, &link_options));
  if (!link.valid()) return BpfFailure("attach BPF to an event", errno);
  return link;
}

absl::Status BpfObject::AttachToRawTracepoint(const std::string& program,
                                              const std::string& tracepoint,
                                              std::vector<Fd>& links) const {
  Fd link(bpf_raw_tracepoint_open(tracepoint.c_str(), ProgramFd(program)));
  if (!link.valid()) return BpfFailure("attach BPF to " + tracepoint, errno);
  links.push_back(std::move(link));
  const bpf_program* deputy = DeputyOf(*bpf_, program);
  if (deputy == nullptr || !bpf_program__autoload(deputy)) return absl::OkStatus();
  return AttachToRawTracepoint(bpf_program__name(deputy), tracepoint, links);
}

absl::StatusOr<Fd> BpfObject::IterateOverTasks(const std::string& program) const {
  const Fd link(bpf_link_create(ProgramFd(program), 0, BPF_TRACE_ITER, nullptr));
  Fd output(link.valid() ? bpf_iter_create(link.get()) : -1);
  if (!output.valid()) return BpfFailure("go through the threads", errno);
  return output;
}

void BpfObject::WaitForRunningPrograms() const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const pa_scratch_status& status : scratch_statuses_) {
    const uint64_t sequence = __atomic_load_n(&status.sequence, __ATOMIC_ACQUIRE);
    while (sequence % 2 == 1 && __atomic_load_n(&status.sequence, __ATOMIC_ACQUIRE) == sequence)
      usleep(10);
  }
}

}  // namespace pmuagent
