#include "agent/collect/sampler.h"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdarg>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_split.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "agent/base/log.h"
#include "agent/collect/host_checks.h"
#include "agent/unwind/rule_store.h"
#include "sampler.skel.h"

namespace pmuagent {
namespace {

constexpr uint64_t kLongestReadNs = 20 * kNsPerMs;

int LogLibbpf(libbpf_print_level level, const char* format, va_list arguments) {
  char* text = nullptr;
  if (level == LIBBPF_DEBUG || vasprintf(&text, format, arguments) < 0) return 0;
  for (const StringView line : absl::StrSplit(text, '\n', absl::SkipEmpty())) LogDebug(line);
  free(text);
  return 0;
}

absl::Status BpfFailure(StringView action, int error) {
  if (error == EPERM) return PermissionFailure(action);
  if (error == EMFILE || error == ENFILE || error == ENOMEM) return SystemFailure(action, error);
  return Failure("the kernel refuses to ", action, ": ", std::strerror(error),
                 "; `pmuagent doctor` checks the host, and -v shows the kernel's reasons");
}

void SetBit(const SharedMemory& bits, uint32_t index) {
  __atomic_fetch_or(&bits.As<uint64_t>()[index / 64], uint64_t{1} << index % 64, __ATOMIC_SEQ_CST);
}

int RunNow(const bpf_program* program, uint64_t argument) {
  bpf_test_run_opts run{.sz = sizeof(run), .ctx_in = &argument, .ctx_size_in = sizeof(argument)};
  const int error = bpf_prog_test_run_opts(bpf_program__fd(program), &run);
  return error != 0 ? error : static_cast<int>(run.retval);
}

// Empties a hash map, a batch at a time.
template <typename Key, typename Value, typename Visitor>
absl::Status TakeAll(const bpf_map* map, const Visitor& visit) {
  constexpr uint32_t kBatch = 1024;
  std::vector<Key> keys(kBatch);
  std::vector<Value> values(kBatch);
  uint32_t position = 0;
  for (void* from = nullptr;; from = &position) {
    uint32_t count = kBatch;
    const int error = bpf_map_lookup_and_delete_batch(bpf_map__fd(map), from, &position,
                                                      keys.data(), values.data(), &count, nullptr);
    if (error != 0 && error != -ENOENT) return BpfFailure("drain a map", -error);
    for (uint32_t index = 0; index < count; ++index) visit(keys[index], values[index]);
    if (error == -ENOENT) return absl::OkStatus();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Sampler>> Sampler::Load(const RecordOptions& options,
                                                       const SamplerNeeds& needs) {
  libbpf_set_print(LogLibbpf);
  std::unique_ptr<Sampler> sampler(new Sampler);
  sampler->bpf_ = sampler_bpf__open();
  if (sampler->bpf_ == nullptr) return BpfFailure("open the BPF programs", errno);
  RETURN_IF_ERROR(sampler->Configure(options, needs));
  if (const int error = sampler_bpf__load(sampler->bpf_))
    return BpfFailure("load the BPF programs", -error);
  RETURN_IF_ERROR(sampler->MapArrays());
  RETURN_IF_ERROR(sampler->Start());
  return sampler;
}

Sampler::~Sampler() {
  ring_buffer__free(messages_);
  sampler_bpf__destroy(bpf_);
}

absl::Status Sampler::Configure(const RecordOptions& options, const SamplerNeeds& needs) {
  const int cpus = libbpf_num_possible_cpus();
  if (cpus <= 0) return SystemFailure("read /sys/devices/system/cpu/possible", -cpus);
  cpu_count_ = needs.cpu_count != 0 ? needs.cpu_count : cpus;
  ASSIGN_OR_RETURN(bpf_->rodata->settings, SettingsFor(options, needs, cpu_count_));
  bpf_->rodata->page_shift = std::countr_zero(static_cast<unsigned>(getpagesize()));
  const pa_settings& settings = this->settings();
  SizeMaps();
  bpf_program__set_autoload(bpf_->progs.follow_fork, settings.only_listed_processes != 0 ||
                                                         settings.only_listed_threads != 0);
  bpf_program__set_autoload(bpf_->progs.follow_exec, options.target.command);
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, bpf_->obj) {
    if (!needs.every_program && !needs.programs.contains(bpf_program__name(program))) continue;
    bpf_program__set_autoload(program, true);
    bpf_program__set_autoattach(program, false);
  }
  return absl::OkStatus();
}

const pa_settings& Sampler::settings() const { return bpf_->rodata->settings; }

void Sampler::SizeMaps() {
  constexpr uint32_t kThreads = 32768;
  const pa_settings& settings = this->settings();
  const auto if_used = [](uint32_t used, uint32_t entries) { return used != 0 ? entries : 1; };
  const uint32_t evsel_count = settings.evsel_count;
  const uint32_t workers = cpu_count_ * settings.workers_per_cpu;
  const auto& maps = bpf_->maps;
  const uint32_t id_words = PA_PID_LIMIT / 64;
  const std::initializer_list<std::pair<bpf_map*, uint64_t>> entries = {
      {maps.scratches, workers},
      {maps.workers, workers},
      {maps.rule_caches, workers << settings.rule_cache_bits},
      {maps.carried, if_used(settings.carries_counts, kThreads)},
      {maps.waits, if_used(settings.follows_waits, 2 * kThreads)},
      {maps.calling_threads, if_used(settings.traced_function_count, kThreads)},
      {maps.open_calls, if_used(settings.traced_function_count, kThreads)},
      {maps.traced_functions, std::max(settings.traced_function_count, 1U)},
      {maps.messages, settings.ring_bytes},
      {maps.listed_processes, settings.only_listed_processes != 0 ? id_words : 1},
      {maps.listed_threads, settings.only_listed_threads != 0 ? id_words : 1},
      {maps.evsels, evsel_count},
      {maps.counters, cpu_count_ * evsel_count},
      {maps.perf_events, cpu_count_ * evsel_count},
      {maps.chunks, RuleStore::kMaxChunks},

      {maps.sums_0, settings.sum_capacity},
      {maps.sums_1, settings.sum_capacity},
      {maps.stacks_0, settings.sum_capacity},
      {maps.stacks_1, settings.sum_capacity}};
  for (const auto& [map, count] : entries) bpf_map__set_max_entries(map, count);
  bpf_map__set_value_size(maps.rule_arena, settings.rule_arena_words * 8);
  for (bpf_map* words : {maps.stack_words_0, maps.stack_words_1}) {
    bpf_map__set_value_size(words, (settings.stack_word_capacity + PA_MAX_FRAMES + 1) * 8);
  }
}

absl::Status Sampler::MapArrays() {
  const auto& maps = bpf_->maps;
  for (const auto& [memory, map] : {std::pair{&workers_, maps.workers},
                                    {&announcements_, maps.announcements},
                                    {&traced_functions_, maps.traced_functions},
                                    {&counters_, maps.counters},
                                    {&listed_processes_, maps.listed_processes},
                                    {&listed_threads_, maps.listed_threads},
                                    {&rule_arena_, maps.rule_arena},
                                    {&stack_words_[0], maps.stack_words_0},
                                    {&stack_words_[1], maps.stack_words_1}}) {
    const size_t bytes = size_t{bpf_map__max_entries(map)} * bpf_map__value_size(map);
    ASSIGN_OR_RETURN(*memory, SharedMemory::Map(bpf_map__fd(map), bytes, PROT_READ | PROT_WRITE));
  }
  return absl::OkStatus();
}

absl::Status Sampler::Start() {
  if (const int error = RunNow(bpf_->progs.learn_agent_namespace, 0))
    return BpfFailure("run a BPF program", -error);

  if (const int error = sampler_bpf__attach(bpf_)) return BpfFailure("follow forks", -error);
  messages_ = ring_buffer__new(bpf_map__fd(bpf_->maps.messages), OnMessage, this, nullptr);
  return messages_ == nullptr ? BpfFailure("map the ring buffer", errno) : absl::OkStatus();
}

void Sampler::ListProcess(uint32_t pid) { SetBit(listed_processes_, pid); }
void Sampler::ListThread(uint32_t tid) { SetBit(listed_threads_, tid); }
void Sampler::ListAtItsExec(uint32_t pid) { bpf_->bss->state.pid_awaiting_exec = pid; }
void Sampler::SetTargetCgroup(uint64_t id) { bpf_->bss->state.target_cgroup = id; }

std::vector<uint32_t> Sampler::ListedProcesses() const {
  std::vector<uint32_t> pids;
  const std::span<uint64_t> words = listed_processes_.As<uint64_t>();
  for (uint32_t word = 0; word < words.size(); ++word) {
    for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1)
      pids.push_back(word * 64 + std::countr_zero(bits));
  }
  return pids;
}

absl::Status Sampler::DescribeEvsel(EvselId id, const pa_evsel& evsel) {
  const int error = bpf_map_update_elem(bpf_map__fd(bpf_->maps.evsels), &id, &evsel, BPF_ANY);
  return error != 0 ? BpfFailure("describe an event", -error) : absl::OkStatus();
}

absl::Status Sampler::ShareCounter(int cpu, EvselId id, const Fd& event) {
  const uint32_t slot = pa_counter_slot(cpu, id, bpf_->rodata->settings.evsel_count);
  const int fd = event.get();
  const int error = bpf_map_update_elem(bpf_map__fd(bpf_->maps.perf_events), &slot, &fd, BPF_ANY);
  return error != 0 ? BpfFailure("let BPF read a counter", -error) : absl::OkStatus();
}

absl::Status Sampler::AssignSyscall(uint32_t number, bool at_exit, EvselId id) {
  const uint32_t key = 2 * number + (at_exit ? 1 : 0);
  const uint32_t value = id + 1;
  const int error =
      bpf_map_update_elem(bpf_map__fd(bpf_->maps.syscall_evsels), &key, &value, BPF_ANY);
  return error != 0 ? BpfFailure("describe an event", -error) : absl::OkStatus();
}

int Sampler::ProgramFd(const std::string& name) const {
  return bpf_program__fd(bpf_object__find_program_by_name(bpf_->obj, name.c_str()));
}

absl::StatusOr<Fd> Sampler::AttachToRawTracepoint(const std::string& program,
                                                  const std::string& tracepoint) {
  Fd link(bpf_raw_tracepoint_open(tracepoint.c_str(), ProgramFd(program)));
  if (!link.valid()) return BpfFailure("attach BPF to " + tracepoint, errno);
  return link;
}

void Sampler::EndTimeSlices(const CpuMap& cpus) {
  if (settings().counts_exactly == 0) return;
  for (const int cpu : cpus) {
    bpf_test_run_opts run{
        .sz = sizeof(run), .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = static_cast<uint32_t>(cpu)};
    bpf_prog_test_run_opts(bpf_program__fd(bpf_->progs.end_slice_now), &run);
  }
}

absl::StatusOr<Fd> Sampler::IterateWaitingThreads() {
  const Fd link(bpf_link_create(bpf_program__fd(bpf_->progs.visit_waiting_thread), 0,
                                BPF_TRACE_ITER, nullptr));
  Fd iterator(link.valid() ? bpf_iter_create(link.get()) : -1);
  if (!iterator.valid()) return BpfFailure("look for waiting threads", errno);
  return iterator;
}

bool Sampler::StillWaits(const pa_sample& open_wait) const {
  pa_wait wait{};
  bpf_map_lookup_elem(bpf_map__fd(bpf_->maps.waits), &open_wait.wait_key, &wait);
  return wait.since_ns == open_wait.time_ns;
}

uint64_t Sampler::waits_without_room() const { return bpf_->bss->state.waits_without_room; }

void Sampler::TraceCalls(bool on) { bpf_->bss->state.traces_calls = on; }

// libbpf's own attach would enable the event before its group is whole.
absl::StatusOr<Fd> Sampler::AttachToEvent(const std::string& program, uint64_t cookie,
                                          const Fd& event) {
  bpf_link_create_opts link_options;
  std::memset(&link_options, 0, sizeof(link_options));
  link_options.sz = sizeof(link_options);
  link_options.perf_event.bpf_cookie = cookie;
  Fd link(bpf_link_create(ProgramFd(program), event.get(), BPF_PERF_EVENT, &link_options));
  if (!link.valid()) return BpfFailure("attach BPF to an event", errno);
  return link;
}

pa_counter Sampler::ReadCounter(int cpu, EvselId id) const {
  for (int attempt = 0;; ++attempt) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const pa_counter counter = CounterOf(cpu, id);
    const uint64_t entries = counter.attributed + counter.idle + counter.filtered + counter.lost +
                             counter.pending + counter.ownerless;
    if (counter.last == entries || attempt == 1000) return counter;
    if (attempt >= 100) usleep(20);  // A probe's program may have been preempted.
  }
}

bool Sampler::TakeFloodAlarm() {
  return __atomic_exchange_n(&bpf_->bss->state.is_flooded, 0, __ATOMIC_SEQ_CST) != 0;
}

uint64_t Sampler::TakeFloodRate(int cpu, EvselId id) {
  return __atomic_exchange_n(&CounterOf(cpu, id).flood_rate, 0, __ATOMIC_SEQ_CST) * 1000;
}

uint64_t Sampler::BusyNs() const {
  uint64_t sum = 0;
  for (const pa_worker& worker : workers_.As<pa_worker>()) sum += worker.busy_ns;
  return sum;
}

void Sampler::ForgetAnnouncements() {
  for (uint64_t& slot : announcements_.As<uint64_t>()) slot = 0;
}

void Sampler::WithdrawFile(const pa_file_key& key) {
  bpf_map_delete_elem(bpf_map__fd(bpf_->maps.files), &key);
  ++bpf_->bss->state.files_withdrawn;
}

pa_counter& Sampler::CounterOf(int cpu, EvselId id) const {
  return counters_.As<pa_counter>()[pa_counter_slot(cpu, id, settings().evsel_count)];
}

std::optional<pa_file_key> Sampler::KeyOf(const Fd& file) {
  // Private, as code is mapped: overlayfs and FUSE treat shared mappings differently.
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
  if (page == MAP_FAILED) return std::nullopt;
  int error = -EBUSY;
  for (int attempt = 0; attempt < 100 && error == -EBUSY; ++attempt) {
    error = RunNow(bpf_->progs.identify_file, reinterpret_cast<uint64_t>(page));
  }
  munmap(page, 1);
  return error == 0 ? std::optional(bpf_->bss->state.identified_file) : std::nullopt;
}

std::string Sampler::NameKernelAddress(uint64_t address) {
  return RunNow(bpf_->progs.name_kernel_address, address) == 0 ? bpf_->bss->state.kernel_name : "";
}

// If the map of files or of chunks is full, BPF goes on missing and the agent finishes those
// samples.
void Sampler::PublishFile(const pa_file_key& key, const pa_file& file) {
  bpf_map_update_elem(bpf_map__fd(bpf_->maps.files), &key, &file, BPF_ANY);
}

void Sampler::PublishPythonLayout(uint32_t index, const pa_python_layout& layout) {
  bpf_map_update_elem(bpf_map__fd(bpf_->maps.python_layouts), &index, &layout, BPF_ANY);
}

void Sampler::PublishChunk(uint64_t key, const pa_chunk* chunk) {
  const int chunks = bpf_map__fd(bpf_->maps.chunks);
  if (chunk != nullptr) {
    bpf_map_update_elem(chunks, &key, chunk, BPF_ANY);
  } else {
    bpf_map_delete_elem(chunks, &key);
  }
}

std::span<uint64_t> Sampler::rule_arena() const { return rule_arena_.As<uint64_t>(); }

int Sampler::message_fd() const { return bpf_map__fd(bpf_->maps.messages); }

bool Sampler::has_messages() const {
  pollfd ring{message_fd(), POLLIN, 0};
  return poll(&ring, 1, 0) > 0;
}

bool Sampler::wants_drain() const {
  const pa_state& state = bpf_->bss->state;
  return pa_is_half_full(&state.use[state.active_buffer], &bpf_->rodata->settings);
}

int Sampler::OnMessage(void* self, void* data, size_t size) {
  auto& sampler = *static_cast<Sampler*>(self);
  const uint64_t kind = *static_cast<const uint64_t*>(data);
  if (kind == PA_MESSAGE_MISS) {
    const auto* sample = static_cast<const pa_sample*>(data);
    const StringView copy(static_cast<const char*>(data) + size - sample->copy_bytes,
                          sample->copy_bytes);
    sampler.listener_->on_miss(*sample, {sample->copy_address, copy, sample->readable_pages});
  } else if (kind == PA_MESSAGE_JIT) {
    sampler.listener_->on_jit(static_cast<const pa_jit_notice*>(data)->task);
  } else if (kind == PA_MESSAGE_PYTHON_CODE) {
    sampler.listener_->on_python_code(*static_cast<const pa_python_code*>(data));
  }
  // An error stops libbpf after this message, which it has consumed.
  const bool is_flooded = sampler.bpf_->bss->state.is_flooded != 0;
  return MonotonicNs() < sampler.reading_until_ns_ && !is_flooded ? 0 : -EINTR;
}

void Sampler::ReadMessages(const Listener& listener) {
  listener_ = &listener;
  reading_until_ns_ = MonotonicNs() + kLongestReadNs;
  ring_buffer__consume(messages_);
}

void Sampler::WaitForRunningPrograms() const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const pa_worker& worker : workers_.As<pa_worker>()) {
    const uint64_t sequence = __atomic_load_n(&worker.sequence, __ATOMIC_ACQUIRE);
    while (sequence % 2 == 1 && __atomic_load_n(&worker.sequence, __ATOMIC_ACQUIRE) == sequence)
      usleep(10);
  }
}

absl::Status Sampler::Drain(const SumHandler& on_sum) {
  pa_state& state = bpf_->bss->state;
  const uint32_t buffer = __atomic_fetch_xor(&state.active_buffer, 1, __ATOMIC_SEQ_CST);
  WaitForRunningPrograms();
  if (state.use[buffer].stack_words == 0 && state.use[buffer].sums == 0) return absl::OkStatus();

  absl::flat_hash_map<uint64_t, uint64_t> first_words;
  RETURN_IF_ERROR(
      (TakeAll<uint64_t, uint64_t>(buffer == 0 ? bpf_->maps.stacks_0 : bpf_->maps.stacks_1,
                                   [&](uint64_t id, uint64_t first) { first_words[id] = first; })));
  const std::span<const uint64_t> words = stack_words_[buffer].As<uint64_t>();
  RETURN_IF_ERROR((TakeAll<pa_sum_key, pa_sum>(
      buffer == 0 ? bpf_->maps.sums_0 : bpf_->maps.sums_1,
      [&](const pa_sum_key& key, const pa_sum& sum) {
        if (key.stack_id == PA_EXACT_STACK_ID) return on_sum(key, sum, {}, true);
        const uint64_t first = first_words.at(key.stack_id);
        const auto header = std::bit_cast<pa_stack_header>(words[first]);
        on_sum(key, sum, words.subspan(first + 1, header.frame_count), header.complete != 0);
      })));
  state.use[buffer] = {};
  return absl::OkStatus();
}

AgentCounts Sampler::Counts() const {
  AgentCounts counts{.samples_lost_to_busy_map = bpf_->bss->state.busy_maps,
                     .context_switches_missed = bpf_->bss->state.missed_switches};
  for (const pa_worker& worker : workers_.As<pa_worker>()) {
    counts.samples_finished_in_kernel += worker.finished_in_kernel;
    counts.samples_cut_for_lack_of_room += worker.cut_for_lack_of_room;
    counts.samples_cut_for_busy_ring += worker.cut_for_busy_ring;
    counts.samples_cut_in_kernel_entry += worker.cut_in_kernel_entry;
  }
  return counts;
}

}  // namespace pmuagent
