#include <algorithm>
#include <iostream>

#include <CLI/CLI.hpp>
#include <absl/strings/match.h>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/commands.h"
#include "agent/events/planner.h"

namespace pmuagent {
namespace {

constexpr char kRecordFooter[] = R"(Other commands, each with its own --help:
  report   Read, merge and compare saved profiles
  trace    Measure each call of some functions
  plan     Show the groups that an event list becomes
  list     Show this host's events and PMUs
  doctor   Check what works on this host

Examples:
  pmuagent --duration 30 --events '<cycles,cache-misses>'   The whole host
  pmuagent -- xz -9 big.tar                                 One command
  pmuagent -p 1234 -d 10 -e '{cpu-clock,page-faults}' --value page-faults
  pmuagent --cgroup system.slice -d 1m -o '{event}.folded' -o profile.json)";

class CommandLine {
 public:
  CommandLine(const std::string& name, const std::string& description) : app_(description, name) {
    app_.get_formatter()->column_width(34);
    app_.set_version_flag("-V,--version", "pmuagent " PMUAGENT_VERSION);
    app_.add_flag("-v,--verbose", verbose_, "Log details, such as the BPF verifier's");
  }

  CLI::App& app() { return app_; }

  template <typename T>
  void Option(const std::string& names, T& value, const std::string& type,
              const std::string& help) {
    app_.add_option(names, value, help)->type_name(type)->allow_extra_args(false)->group(group_);
  }
  void Flag(const std::string& names, bool& value, const std::string& help) {
    app_.add_flag(names, value, help)->group(group_);
  }
  void Number(const std::string& name, uint32_t& value, uint32_t least, uint32_t most,
              const std::string& help) {
    app_.add_option(name, value, help)
        ->type_name("N")
        ->check(CLI::Range(least, most).description(""))
        ->group(group_);
  }
  void Group(const std::string& title) { group_ = title; }

  void Events(std::vector<std::string>& events) {
    Option("-e,--events,--event", events, "SPEC",
           "perf's syntax; <a,b> means {a,b}. Default {cycles,instructions}");
  }
  void Sysfs(std::string& sysfs) {
    Option("--sysfs", sysfs, "DIR", "Read PMUs and CPU lists below DIR instead of /sys");
  }
  void TextOrJson() {
    app_.add_option("--format", format_, "text or json")
        ->type_name("FORMAT")
        ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case).description(""));
  }
  bool json() const { return format_ == "json"; }

  // Returns whether there is a command to run: help and the version are printed here.
  absl::StatusOr<bool> Parse(std::vector<std::string> words) {
    app_.allow_extras();
    std::reverse(words.begin(), words.end());
    try {
      app_.parse(words);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return false;
    } catch (const CLI::Error& error) {
      return UsageError(error.what(), "; see `", app_.get_name(), " --help`");
    }
    if (verbose_) EnableDebugLogging();
    if (app_.remaining().empty()) return true;
    return Unexpected(app_.remaining().front());
  }

 private:
  absl::Status Unexpected(const std::string& word) const {
    const bool is_option = absl::StartsWith(word, "-");
    std::vector<std::string> known = {"record", "report", "trace", "plan", "list", "doctor"};
    for (const CLI::Option* option : app_.get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    std::string remedy = SuggestNearest(word.substr(0, word.find('=')), known);
    if (remedy.empty())
      remedy = is_option ? "; see --help" : "; a program to profile goes after --";
    return UsageError(is_option ? "unknown option '" : "unexpected '", word, "'", remedy);
  }

  CLI::App app_;
  std::string group_ = "Options";
  std::string format_ = "text";
  bool verbose_ = false;
};

void DefineShowOptions(CommandLine& line, ShowArguments& arguments, NamingOptions& naming) {
  line.Group("What to show");
  line.Option("-o,--output", arguments.outputs, "FILE",
              ".txt .folded .json .pb.gz .html .svg; {event} writes a file per event");
  line.Option("--format", arguments.format, "FORMAT",
              "text, folded or json, on stdout when there is no -o");
  line.Option("--value", arguments.value, "EVENT", "Sorts the report and weighs folded stacks");
  line.Option("--sort", arguments.sort, "KEYS",
              "Any of comm,pid,tid,cgroup,cpu,dso,symbol,srcline");
  line.Number("--rows", arguments.rows, 0, UINT32_MAX, "Rows of the report; 0 for all. Default 30");
  line.Flag("--merge-threads", arguments.merge_threads, "Treat io-1, io-2, ... as one name");
  line.Flag("--no-inline", arguments.no_inline,
            "Leave inlined calls out of stacks, and read no DWARF");
  line.Flag("--debuginfod", naming.debuginfod, "Fetch missing debug files from $DEBUGINFOD_URLS");
}

void DefineRecordOptions(CommandLine& line, RecordArguments& arguments) {
  RecordOptions& options = arguments.options;
  line.Group("What to measure");
  line.Events(arguments.events);
  line.Option("-d,--duration", arguments.duration, "TIME",
              "30, 1.5, 500ms or 2m. Default: until COMMAND ends, or Ctrl-C");
  line.Option("-F,--frequency", arguments.frequency, "HZ",
              "Per event and CPU. Default 99, or 1999 with a COMMAND");
  line.Option("-c,--period", arguments.period, "N", "One sample every N events instead");
  line.Flag("--off-cpu", arguments.off_cpu,
            "Add columns: nanoseconds blocked, and waiting for a CPU");
  line.Flag("--exact", options.exact, "Add unsampled totals for each process and cgroup");
  line.Flag("--strict", options.strict, "Fail instead of substituting, dropping or splitting");
  line.Number("--max-active-groups", options.max_active_groups, 1, kMaxEvsels,
              "Flexible groups take turns, N at a time on a CPU");
  line.Option("--rotate", arguments.rotate, "TIME", "The length of a turn. Default 100ms");
  line.app()
      .add_flag("-g")
      ->description("As in perf; stacks are always on")
      ->group("What to measure");

  line.Group("Whom to measure (default: COMMAND, or else the host)");
  line.Option("-p,--pid", arguments.pids, "LIST",
              "These processes, and children forked from now on");
  line.Option("-t,--tid", arguments.tids, "LIST", "Only these threads");
  line.Option("--comm", arguments.comm, "GLOB", "Only threads of this name");
  line.Option("--cgroup", arguments.cgroup, "PATH", "A cgroup v2 and its descendants");
  line.Option("-C,--cpu", arguments.cpus, "LIST", "Only these CPUs");
  line.Flag("-a,--all-cpus", arguments.all_processes, "The whole host, even with a COMMAND");
  line.Option("--run-as", arguments.run_as, "USER", "Run COMMAND as this user");

  DefineShowOptions(line, arguments.show, options.naming);

  line.Group("Rarely needed");
  line.Sysfs(arguments.sysfs);
  line.Flag("--frame-pointers", options.frame_pointers_only,
            "Walk frame pointers only, and copy no stack");
  line.Number("--map-entries", options.capacities.map_entries, 1, 1 << 20,
              "Sums and stacks that a kernel buffer holds");
  line.Number("--ring-kib", options.capacities.ring_kib, 4, 1 << 20,
              "Room for samples that wait for the agent");
  line.Number("--side-band-kib", options.capacities.side_band_kib, 8, 1 << 16,
              "Room on each CPU for mmap and fork records");
  line.Number("--rules-kib", options.capacities.rules_kib, 1024, 1 << 20, "Room for unwind rules");
}

// Takes COMMAND off the end of the words, and parses the others.
absl::StatusOr<bool> ParseWithCommand(CommandLine& line, std::vector<std::string> words,
                                      RecordArguments& arguments) {
  const auto dashes = std::find(words.begin(), words.end(), "--");
  if (dashes != words.end()) {
    arguments.command.assign(dashes + 1, words.end());
    if (arguments.command.empty())
      return UsageError("nothing follows --; name a command, or remove it");
    words.erase(dashes, words.end());
  }
  absl::StatusOr<bool> run = line.Parse(std::move(words));
  if (arguments.events.empty()) arguments.events = {kDefaultEvents};
  return run;
}

absl::StatusOr<int> Record(std::vector<std::string> words) {
  RecordArguments arguments;
  CommandLine line("pmuagent",
                   "Tells which code spends which hardware resource.\n\n  pmuagent [record] "
                   "[OPTIONS] [-- COMMAND...]\n");
  DefineRecordOptions(line, arguments);
  line.app().footer(kRecordFooter);
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments));
  return run ? RunRecord(arguments) : 0;
}

absl::StatusOr<int> Trace(std::vector<std::string> words) {
  RecordArguments arguments;
  std::vector<std::string> functions;
  CommandLine line(
      "pmuagent trace",
      "Measures each call of some functions: its latency, and what each event gained.\n"
      "Text and JSON are the histograms; any other -o also takes a profile.\n"
      "A C++ exception that passes through a traced call ends its process, target or not.\n");
  line.app()
      .add_option("BINARY:FUNCTION", functions, "BINARY is a path, a program on $PATH or a library")
      ->type_name("");
  DefineRecordOptions(line, arguments);
  line.app().footer(
      "Example:\n  pmuagent trace libc:malloc -e '{cycles,cache-misses}:u' -p 1234 -d 10");
  ASSIGN_OR_RETURN(const bool run, ParseWithCommand(line, std::move(words), arguments));
  return run ? RunTrace(functions, arguments) : 0;
}

absl::StatusOr<int> Report(std::vector<std::string> words) {
  ReportArguments arguments;
  CommandLine line("pmuagent report",
                   "Reads, merges and compares pprof files and folded stacks. Needs no privilege.");
  line.app()
      .add_option("FILE_OR_DIR", arguments.paths, "Default pmuagent.pb.gz; - is stdin")
      ->type_name("");
  line.Flag("--header", arguments.header, "Show the hosts, their PMUs, the groups and the books");
  line.Group("What to read");
  line.Option("--since", arguments.times.since, "TIME",
              "Only profiles that end after this: 10m (ago), or RFC 3339");
  line.Option("--until", arguments.times.until, "TIME", "Only profiles that begin before this");
  line.Option("--comm", arguments.comm, "GLOB", "Only threads of this name");
  line.Option("--cgroup", arguments.cgroup, "PATH", "Only this cgroup and its descendants");
  line.Option("--focus", arguments.focus, "REGEX", "Only stacks with a frame that matches");
  line.Group("What to compare with");
  line.Option("--base", arguments.base, "FILE_OR_DIR", "Show the change from these, per second");
  line.Option("--base-since", arguments.base_times.since, "TIME",
              "As --since, for the base; without --base, of the same files");
  line.Option("--base-until", arguments.base_times.until, "TIME", "As --until, for the base");
  DefineShowOptions(line, arguments.show, arguments.annotation.naming);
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
  return run ? RunReport(arguments) : 0;
}

absl::StatusOr<int> PlanCommand(std::vector<std::string> words) {
  PlanArguments arguments;
  CommandLine line("pmuagent plan", "Shows the groups that an event list becomes. Opens nothing.");
  line.Events(arguments.events);
  line.Sysfs(arguments.sysfs);
  line.Flag("--strict", arguments.strict, "Fail instead of splitting a group");
  line.TextOrJson();
  line.app().footer("Example:\n  pmuagent plan -e '{cycles,imc/cas_count_read/}'");
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  if (arguments.events.empty()) arguments.events = {kDefaultEvents};
  arguments.json = line.json();
  return run ? RunPlan(arguments) : 0;
}

absl::StatusOr<int> List(std::vector<std::string> words) {
  ListArguments arguments;
  CommandLine line("pmuagent list", "Shows events and PMUs, with cpu maps and capabilities.");
  line.Option("PATTERN", arguments.pattern, "",
              "Part of a name, a glob, or a kind such as `vendor`");
  line.Sysfs(arguments.sysfs);
  line.TextOrJson();
  line.app().footer("Examples:\n  pmuagent list miss\n  pmuagent list 'sched:*'");
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  arguments.json = line.json();
  return run ? RunList(arguments) : 0;
}

absl::StatusOr<int> Doctor(std::vector<std::string> words) {
  CommandLine line("pmuagent doctor",
                   "Checks what works on this host. Exits 1 if recording would fail.");
  line.TextOrJson();
  ASSIGN_OR_RETURN(const bool run, line.Parse(std::move(words)));
  return run ? RunDoctor(line.json()) : 0;
}

}  // namespace

absl::StatusOr<int> RunCommandLine(std::vector<std::string> words) {
  for (const auto& [name, run] : {std::pair{"record", &Record},
                                  {"report", &Report},
                                  {"trace", &Trace},
                                  {"plan", &PlanCommand},
                                  {"list", &List},
                                  {"doctor", &Doctor}}) {
    if (!words.empty() && words.front() == name) return run({words.begin() + 1, words.end()});
  }
  return Record(std::move(words));
}

}  // namespace pmuagent
