#include <algorithm>

#include <absl/strings/ascii.h>

#include "agent/cli/commands.h"
#include "agent/cli/option_parser.h"
#include "agent/plan/events/planner.h"

namespace pmuagent {
namespace {

constexpr char kRecordFooter[] = R"(Other commands, each with its own --help:
  report    Read, merge and compare saved profiles
  top       Show the histogram live
  stat      Count events and metrics, with no sampling
  trace     Measure each call of some functions
  daemon    Profile for ever, in windows
  plan      Show the groups that an event list becomes
  list      Show this host's events, metrics and PMUs
  doctor    Check what works on this host
  selftest  Check this host's counters against workloads with known answers

Examples:
  pmuagent --duration 30 --events '<cycles,cache-misses>'   The whole host
  pmuagent -- xz -9 big.tar                                 One command
  pmuagent -M topdown -- ./app                              What limits each function
  pmuagent -p 1234 -d 10 -e '{cpu-clock,page-faults}' --value page-faults
  pmuagent --cgroup system.slice -d 1m -o '{event}.folded' -o profile.json)";

void DefineRowOptions(OptionParser& line, ShowArguments& arguments) {
  line.Option("--value", arguments.value, "EVENT",
              "Sorts the report and weighs folded stacks; or a metric");
  line.Option("--sort", arguments.sort, "KEYS",
              "Any of comm,pid,tid,cgroup,cpu,dso,symbol,srcline,data,cacheline,waker");
  line.Flag("--merge-threads", arguments.merge_threads, "Treat io-1, io-2, ... as one name");
}

void DefineArgumentsOption(OptionParser& line, ShowArguments& arguments) {
  line.Flag("--arguments", arguments.with_arguments, "Keep COMMAND's arguments in what is written");
}

void DefineShowOptions(OptionParser& line, ShowArguments& arguments, NamingOptions& naming) {
  line.Group("What to show");
  line.Option("-o,--output", arguments.outputs, "FILE",
              ".txt .folded .json .pb.gz .pgo .html .svg .speedscope.json .firefox.json; "
              "{event} writes a file per event");
  line.Option("--format", arguments.format, "FORMAT",
              "text, folded or json, on stdout when there is no -o");
  DefineRowOptions(line, arguments);
  line.Flag("--tree", arguments.tree, "Show a call tree");
  line.Option("--callers", arguments.callers, "SYMBOL", "Show who calls this, and what it calls");
  line.Number("--rows", arguments.rows, 0, UINT32_MAX, "Rows of the report; 0 for all. Default 30");
  line.Flag("--source,!--no-source", arguments.with_source,
            "Put source code in an .html page, and keep other users' paths");
  DefineArgumentsOption(line, arguments);
  line.Flag("--no-inline", arguments.no_inline,
            "Leave inlined calls out of stacks, and read no DWARF");
  line.Flag("--debuginfod", naming.debuginfod, "Fetch missing debug files from $DEBUGINFOD_URLS");
}

void DefineCountingOptions(OptionParser& line, RecordArguments& arguments) {
  RecordOptions& options = arguments.options;
  line.Group("What to measure");
  line.Events(arguments.events);
  line.Option("--filter", arguments.typed_filters, "CONDITION",
              "For the tracepoints of the -e before it, such as 'fd == 2'");
  line.Metrics(arguments.metrics);
  line.Option("-d,--duration", arguments.duration, "TIME",
              "30, 1.5, 500ms or 2m. Default: until COMMAND ends, or Ctrl-C");
  line.Flag("--strict", options.counters.strict,
            "Fail instead of substituting, dropping or splitting");
  line.Flag("--no-bpf", options.no_bpf,
            "Sample through perf's ring buffers, as a user without root does");
  line.Number("--max-active-groups", options.counters.max_active_groups, 1, kMaxEvsels,
              "Flexible groups take turns, N at a time on a CPU");
  line.Option("--rotate", arguments.rotate, "TIME", "The length of a turn. Default 100ms");
}

void DefineTargetOptions(OptionParser& line, RecordArguments& arguments) {
  line.Group("Whom to measure (default: COMMAND, or else the host)");
  line.Option("-p,--pid", arguments.pids, "LIST",
              "These processes, and children forked from now on");
  line.Flag("--with-children", arguments.with_children,
            "With --pid, also the children that exist already");
  line.Flag("-i,--no-inherit", arguments.no_inherit, "Leave out the processes that they start");
  line.Option("-t,--tid", arguments.tids, "LIST", "Only these threads");
  line.Option("--comm", arguments.comm, "GLOB", "Only threads of this name");
  line.Option("--cgroup", arguments.cgroup, "PATH", "A cgroup v2 and its descendants");
  line.Option("-C,--cpu", arguments.cpus, "LIST", "Only these CPUs");
  line.Flag("-a,--all-cpus", arguments.all_processes, "The whole host, even with a COMMAND");
  line.Option("--run-as", arguments.run_as, "USER", "Run COMMAND as this user");
  line.NotEmpty({"--run-as"});
}

void DefineMeasuringOptions(OptionParser& line, RecordArguments& arguments) {
  DefineCountingOptions(line, arguments);
  line.Option("-F,--frequency", arguments.frequency, "HZ",
              "Per event and CPU. Default 99; 1999 with a COMMAND; 19 in the daemon");
  line.Option("-c,--period", arguments.period, "N", "One sample every N events instead");
  line.Flag("--off-cpu", arguments.off_cpu,
            "Add columns: nanoseconds blocked, and waiting for a CPU");
  line.Flag("--wakers", arguments.options.stacks.wakers,
            "With --off-cpu, also the stack that ends each wait");
  line.Flag("--exact", arguments.options.counters.exact,
            "Add unsampled totals for each process and cgroup");
  line.Flag("--data", arguments.options.stacks.data_addresses,
            "Keep the address of the data that each sample is about");
  line.app()
      .add_flag("-g")
      ->description("As in perf; stacks are always on")
      ->group("What to measure");
  DefineTargetOptions(line, arguments);
}

void DefineRareOptions(OptionParser& line, RecordArguments& arguments) {
  RecordOptions& options = arguments.options;
  line.Group("Rarely needed");
  line.Machine(arguments.machine, false);
  line.Flag("--frame-pointers", options.stacks.frame_pointers_only,
            "Walk frame pointers only, and copy no stack");
  line.Number("--map-entries", options.capacities.map_entries, 1, 1 << 20,
              "Sums and stacks that a kernel buffer holds");
  line.Number("--stack-mib", options.capacities.stack_mib, 1, 1 << 20,
              "Room in the agent for a profile's stacks");
  line.Number("--ring-kib", options.capacities.ring_kib, 4, 1 << 20,
              "Room for samples that wait for the agent");
  line.Number("--side-band-kib", options.capacities.side_band_kib, 8, 1 << 16,
              "Room on each CPU for mmap and fork records");
  line.Number("--rules-kib", options.capacities.rules_kib, 1024, 1 << 18, "Room for unwind rules");
}

void DefineRecordOptions(OptionParser& line, RecordArguments& arguments) {
  DefineMeasuringOptions(line, arguments);
  DefineShowOptions(line, arguments.show, arguments.naming);
  DefineRareOptions(line, arguments);
}

// Takes COMMAND off the end of the words, and parses the others.
absl::StatusOr<bool> ParseWithCommand(OptionParser& line, std::vector<std::string> words,
                                      RecordArguments& arguments) {
  const auto dashes = std::find(words.begin(), words.end(), "--");
  if (dashes != words.end()) {
    arguments.command.assign(dashes + 1, words.end());
    if (arguments.command.empty())
      return UsageError("nothing follows --; name a command, or remove it");
    words.erase(dashes, words.end());
  }
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  const std::vector<size_t> lists_before = line.CountBeforeEach("--filter", "--events");
  for (size_t index = 0; run && index < arguments.typed_filters.size(); ++index) {
    // A config file has no order, so its filters are for the last list.
    const size_t lists =
        index < lists_before.size() ? lists_before[index] : arguments.events.size();
    const StringView typed = absl::StripAsciiWhitespace(arguments.typed_filters[index]);
    if (lists == 0 || typed.empty()) return UsageError(kFilterNeedsTracepoint);
    std::string& filter = arguments.filters[lists - 1];
    filter = filter.empty() ? std::string(typed) : absl::StrCat("(", filter, ") && (", typed, ")");
  }
  return run;
}

absl::StatusOr<int> Record(std::vector<std::string> words) {
  RecordArguments arguments;
  OptionParser line("pmuagent",
                    "Tells which code spends which hardware resource.\n\n  pmuagent [record] "
                    "[OPTIONS] [-- COMMAND...]\n");
  DefineRecordOptions(line, arguments);
  line.Group("What to measure");
  line.Timeline(arguments.timeline, "Keep counts by time and thread, in steps of 100ms or =STEP");
  line.Flag("--allocations", arguments.allocations,
            "Add columns: bytes allocated, and not freed. It slows each malloc and free");
  line.Number("-r,--repeat", arguments.repeats, 1, 10'000,
              "Record N runs of COMMAND into one profile, which knows their spread");
  line.app().footer(kRecordFooter);
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments));
  return run ? RunRecord(arguments) : 0;
}

absl::StatusOr<int> TopCommand(std::vector<std::string> words) {
  TopArguments arguments;
  OptionParser line(
      "pmuagent top",
      "Shows the histogram of the last five intervals, live. The keys are on its last line.");
  DefineMeasuringOptions(line, arguments.record);
  line.Group("What to show");
  line.Option("-I,--interval", arguments.interval, "TIME", "How often it is drawn. Default 1s");
  DefineRowOptions(line, arguments.record.show);
  DefineArgumentsOption(line, arguments.record.show);
  DefineRareOptions(line, arguments.record);
  line.app().footer("Examples:\n  pmuagent top\n  pmuagent top -p 1234 -M ipc -F 999");
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments.record));
  return run ? RunTop(arguments) : 0;
}

absl::StatusOr<int> Stat(std::vector<std::string> words) {
  StatArguments arguments;
  RecordArguments& record = arguments.record;
  OptionParser line("pmuagent stat",
                    "Counts events and metrics, with no sampling.\nWithout -e it also counts time, "
                    "page faults and context switches.\n");
  DefineCountingOptions(line, record);
  line.Option("-I,--interval", arguments.interval, "TIME",
              "Also print the counts of each interval, such as 1s or 100ms");
  line.Number("-r,--repeat", record.repeats, 1, 10'000,
              "Run COMMAND N times, and give the mean and the spread");
  DefineTargetOptions(line, record);
  line.Group("What to show");
  line.Option("-o,--output", record.show.outputs, "FILE", ".txt or .json");
  line.Option("--format", record.show.format, "FORMAT",
              "text or json, on stdout when there is no -o");
  DefineArgumentsOption(line, record.show);
  line.Group("Rarely needed");
  line.Machine(record.machine, false);
  line.app().footer(
      "Examples:\n  pmuagent stat -r 5 -- xz -9 -k -f big.tar\n  pmuagent stat -M topdown -I 1s -p "
      "1234");
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), record));
  return run ? RunStat(arguments) : 0;
}

absl::StatusOr<int> Trace(std::vector<std::string> words) {
  RecordArguments arguments;
  std::vector<std::string> functions;
  OptionParser line(
      "pmuagent trace",
      "Measures each call of some functions: its latency, and what each event gained.\n"
      "Text and JSON are the histograms; any other -o also takes a profile.\n"
      "A call that an exception or a longjmp leaves is counted as unfinished.\n");
  line.app()
      .add_option("FUNCTION", functions,
                  "As BINARY:FUNCTION. BINARY is a path, a program on $PATH or a library")
      ->type_name("");
  DefineRecordOptions(line, arguments);
  line.app().footer(
      "Example:\n  pmuagent trace libc:malloc -e '{cycles,cache-misses}:u' -p 1234 -d 10");
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments));
  return run ? RunTrace(functions, arguments) : 0;
}

void DefineCredentials(OptionParser& line, ServerSettings& server) {
  line.Option("--tenant", server.tenant, "NAME", "Sent as X-Scope-OrgID");
  line.Option("--token-file", server.token_file, "FILE",
              "Holds a bearer token, or the password of --user");
  line.Option("--user", server.user, "NAME", "For basic authentication");
  line.Option("--ca-file", server.ca_file, "FILE",
              "Trust these certificates instead of the system's");
}

// Returns whether the daemon is to run, and not only to print its help.
absl::StatusOr<bool> ParseDaemon(std::vector<std::string> words, DaemonArguments& arguments) {
  FleetSettings& settings = arguments.settings;
  OptionParser line("pmuagent daemon",
                    "Profiles for ever, and writes a pprof file for each window.");
  line.ConfigFile(arguments.labels_of_file);
  line.app()
      .add_flag("--check-config", arguments.check_config,
                "Check the options, open the events, and exit")
      ->configurable(false);
  line.Group("Windows");
  line.Option("--interval", arguments.interval, "TIME", "The length of a window. Default 60s");
  line.Option("--spool", settings.spool.folder, "DIR",
              "Where they are kept. Default /var/lib/pmuagent");
  line.Option("--spool-size", arguments.spool_size, "SIZE",
              "Remove the oldest beyond this. Default 512M");
  line.Option("--spool-age", arguments.spool_age, "TIME",
              "Remove those older than this. Default 7d");
  line.Option("--pack-after", arguments.pack_after, "TIME",
              "Pack those older than this into fewer bytes, or never. Default 15m");
  line.Option("--max-overhead", arguments.max_overhead, "PERCENT",
              "Of the host's CPU; past it, sample less often. Default 1%");
  line.Option("--debuginfod-size", arguments.debuginfod_size, "SIZE",
              "The cache of --debuginfod, in the spool's folder. Default 1G");
  line.Flag("--allow-pid-namespace", arguments.allow_pid_namespace,
            "Run with no target, though not all of the host is in sight");
  line.Group("Names");
  line.Flag("--debuginfod", arguments.record.naming.debuginfod,
            "Fetch missing debug files from $DEBUGINFOD_URLS, in the background");
  line.Flag("--source-lines", arguments.source_lines,
            "Read DWARF for lines and inlined calls, which is slow");
  line.Flag("--merge-threads", arguments.record.show.merge_threads,
            "Treat io-1, io-2, ... as one name");
  DefineArgumentsOption(line, arguments.record.show);
  line.Flag("--source", arguments.record.show.with_source,
            "Keep the paths of files in other users' private homes");
  line.Group("Labels");
  line.Option("--label", arguments.labels, "NAME=VALUE",
              "Repeatable. `host` is $NODE_NAME or the host's name, unless it is given");
  line.Option("--kubelet-logs", settings.kubelet_logs, "DIR",
              "Holds the kubelet's pods/ and containers/. Default /var/log");
  line.Option("--host-root", settings.host_root, "DIR",
              "In a container: the host's /run and /var/lib, which name images, are below this");
  line.Option("--pods-url", settings.pods.url, "URL",
              "Lists this node's pods: the Kubernetes API, or the kubelet's /pods");
  line.Option("--pod-label", settings.pod_labels, "KEY",
              "Repeatable. Take this label from each pod in --pods-url");
  line.Number("--max-series", settings.most_series, 2, 100'000,
              "Label sets in use at a time. Default 200");
  line.Group("Servers");
  line.Option("--pyroscope", settings.pyroscope.url, "URL", "Push each window to this server");
  line.Option("--otlp", settings.otlp.url, "URL", "Send each window as OTLP profiles over HTTP");
  DefineCredentials(line, settings.pyroscope);
  line.Option("--otlp-token-file", settings.otlp.token_file, "FILE",
              "Holds the bearer token for --otlp, where --token-file has Pyroscope's");
  line.Option("--listen", settings.listen, "[ADDR:]PORT",
              "Serve /metrics and /healthz; a bare port is on loopback");
  DefineMeasuringOptions(line, arguments.record);
  DefineRareOptions(line, arguments.record);
  line.app().footer(
      "Example:\n  pmuagent daemon --exact --listen 9464 --pyroscope "
      "https://pyroscope.example.com\n  pmuagent report /var/lib/pmuagent --since 10m");
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments.record));
  if (run && arguments.check_config && line.app().count("--config") == 0)
    LogWarning("only the command line is checked; add --config FILE to check a file");
  settings.version = PMUAGENT_VERSION;
  return run;
}

absl::StatusOr<int> DaemonCommand(std::vector<std::string> words) {
  DaemonArguments arguments;
  ASSIGN_OR_RETURN(const bool run, ParseDaemon(words, arguments));
  if (!run) return 0;
  return RunDaemon(arguments, [&]() -> absl::StatusOr<DaemonArguments> {
    DaemonArguments again;
    RETURN_IF_ERROR(ParseDaemon(words, again).status());
    return again;
  });
}

absl::StatusOr<int> Report(std::vector<std::string> words) {
  ReportArguments arguments;
  OptionParser line(
      "pmuagent report",
      "Reads, merges and compares pprof files, perf.data and folded stacks. Needs no privilege.");
  line.app()
      .add_option("FILE_OR_DIR", arguments.paths, "Default pmuagent.pb.gz; - is stdin")
      ->type_name("");
  line.Flag("--header", arguments.header, "Show the hosts, their PMUs, the groups and the totals");
  line.Group("What to read");
  std::vector<std::string> inputs;
  line.Option("-i,--input", inputs, "FILE", "As in perf; the same as FILE_OR_DIR");
  line.Option("--from", arguments.from, "TIME",
              "Only the timeline from here, counted from its start");
  line.Option("--to", arguments.to, "TIME", "Only the timeline up to here");
  line.Timeline(arguments.timeline, "Make a timeline of perf.data, in steps of 100ms or =STEP");
  line.Option("--since", arguments.times.since, "TIME",
              "Only profiles that end after this: 10m (ago), or RFC 3339");
  line.Option("--until", arguments.times.until, "TIME", "Only profiles that begin before this");
  line.Option("--comm", arguments.comm, "GLOB", "Only threads of this name");
  line.Option("--cgroup", arguments.cgroup, "PATH", "Only this cgroup and its descendants");
  line.Option("--focus", arguments.focus, "REGEX", "Only stacks with a frame that matches");
  line.Option("--query", arguments.query, "SELECTOR",
              "Only samples with these labels: {service_name=\"cart\"}");
  line.Flag("--strict", arguments.strict, "Fail if a window of a spool is damaged");
  line.Group("A fleet");
  line.Option("--pyroscope", arguments.pyroscope.url, "URL",
              "Read from this server in the place of files; by default the last hour");
  DefineCredentials(line, arguments.pyroscope);
  line.NotEmpty({"--comm", "--cgroup", "--focus", "--query", "--pyroscope"});
  line.Group("What to compare with");
  line.Option("--base", arguments.base, "FILE_OR_DIR", "Show the change from this. Repeatable");
  line.Option("--per", arguments.per, "run|second",
              "Default: run for runs of a COMMAND, and otherwise second");
  line.Option("--fail-above", arguments.fail_above, "PERCENT",
              "Exit 3 if --value is worse by more than this, and 2 if noise may be the cause");
  line.Option("--base-since", arguments.base_times.since, "TIME",
              "As --since, for the base; without --base, of the same files");
  line.Option("--base-query", arguments.base_query, "SELECTOR",
              "As --query, for the base: {version=\"1.4\"}");
  line.Option("--base-until", arguments.base_times.until, "TIME", "As --until, for the base");
  DefineShowOptions(line, arguments.show, arguments.annotation.naming);
  line.Metrics(arguments.metrics);
  line.Group("One function");
  line.Option("--annotate", arguments.annotation.function, "SYMBOL",
              "Show its source lines and instructions");
  line.Option("--binary", arguments.annotation.binary, "FILE",
              "A copy of its binary, if that has moved");
  line.Option("--source-dir", arguments.annotation.source_folder, "DIR",
              "Where its sources are now");
  line.app().footer(
      "Examples:\n  pmuagent report --sort comm,symbol\n  pmuagent report today.pb.gz --base "
      "last-week.pb.gz -o change.html\n"
      "  pmuagent report profiles/ --since 10m --cgroup system.slice -o flame.svg\n  pmuagent "
      "report --annotate lzma_code");
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  absl::StripAsciiWhitespace(&arguments.pyroscope.url);
  arguments.paths.insert(arguments.paths.end(), inputs.begin(), inputs.end());
  return run ? RunReport(arguments) : 0;
}

absl::StatusOr<int> PlanCommand(std::vector<std::string> words) {
  PlanArguments arguments;
  OptionParser line("pmuagent plan", "Shows the groups that an event list becomes. Opens nothing.");
  line.Events(arguments.events);
  line.Metrics(arguments.metrics);
  line.Machine(arguments.machine, true);
  line.Flag("--strict", arguments.strict, "Fail instead of splitting a group");
  line.TextOrJson();
  line.app().footer(
      "Examples:\n  pmuagent plan -e '{cycles,imc/cas_count_read/}'\n  pmuagent plan -M topdown "
      "--cpu-id GenuineIntel-6-8F-8");
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  arguments.json = line.json();
  return run ? RunPlan(arguments) : 0;
}

absl::StatusOr<int> List(std::vector<std::string> words) {
  ListArguments arguments;
  OptionParser line("pmuagent list",
                    "Shows events, metrics and PMUs, with cpu maps and capabilities.");
  line.Option("PATTERN", arguments.pattern, "",
              "Part of a name or a description, a glob, or a kind: vendor, metrics");
  line.Machine(arguments.machine, true);
  line.TextOrJson();
  line.app().footer(
      "Examples:\n  pmuagent list miss\n  pmuagent list metrics\n  pmuagent list 'sched:*'");
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  arguments.json = line.json();
  return run ? RunList(arguments) : 0;
}

absl::StatusOr<int> Doctor(std::vector<std::string> words) {
  std::optional<std::string> pid;
  OptionParser line("pmuagent doctor",
                    "Checks what works on this host. Exits 1 if recording would fail.");
  line.Option("-p,--pid", pid, "PID", "Also tell what this process is, and which frames get names");
  line.TextOrJson();
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  return run ? RunDoctor(pid, line.json()) : 0;
}

absl::StatusOr<int> Selftest(std::vector<std::string> words) {
  std::vector<std::string> names;
  OptionParser line(
      "pmuagent selftest",
      "Profiles built-in workloads whose answers are known, on this host's counters.\n"
      "Takes under a minute. Exits 1 if a check fails.");
  line.app().add_option("CHECK", names, "Only these checks, such as bursts")->type_name("");
  line.TextOrJson();
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  return run ? RunSelftest(names, line.json()) : 0;
}

}  // namespace

absl::StatusOr<int> RunCommandLine(std::vector<std::string> words) {
  for (const auto& [name, run] : {std::pair{"record", &Record},
                                  {"report", &Report},
                                  {"daemon", &DaemonCommand},
                                  {"stat", &Stat},
                                  {"top", &TopCommand},
                                  {"trace", &Trace},
                                  {"plan", &PlanCommand},
                                  {"list", &List},
                                  {"doctor", &Doctor},
                                  {"selftest", &Selftest}}) {
    if (!words.empty() && words.front() == name) return run({words.begin() + 1, words.end()});
  }
  return Record(std::move(words));
}

}  // namespace pmuagent
