// A thin layer over CLI11. Only command_line.cc uses it, because CLI11 is slow to compile.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "agent/base/log.h"
#include "agent/base/text.h"
#include "agent/cli/config_file.h"
#include "agent/collect/session/described_host.h"

namespace pmuagent {

// One command's options, on CLI11, with our way of reporting a mistake.
class OptionParser {
 public:
  OptionParser(const std::string& name, const std::string& description) : app_(description, name) {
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
  // An unset variable in a script must not lift a filter, or leave COMMAND to run as root.
  void NotEmpty(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      app_.get_option(name)->check([](const std::string& value) {
        return absl::StripAsciiWhitespace(value).empty()
                   ? "it is empty; give it a value or leave it out"
                   : "";
      });
    }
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
  void Metrics(std::vector<std::string>& metrics) {
    Option("-M,--metrics", metrics, "LIST",
           "Names such as ipc and topdown, or NAME=EXPRESSION over events");
  }
  void Machine(MachineArguments& machine, bool may_be_another) {
    Option("--sysfs", machine.sysfs, "DIR", "Read PMUs and CPU lists below DIR instead of /sys");
    Option("--event-tables", machine.event_tables, "DIR",
           "Read the vendors' names from this copy of perf's pmu-events");
    if (may_be_another)
      Option("--cpu-id", machine.cpu_id, "ID",
             "Use this CPU's tables, such as GenuineIntel-6-8F-8");
  }

  void Timeline(std::string& step, const std::string& help) {
    app_.add_flag("--timeline{100ms}", step, help)->group(group_);
  }
  // For each use of `option` on the command line, how often `earlier` has come before it.
  std::vector<size_t> CountBeforeEach(const std::string& option, const std::string& earlier) const {
    std::vector<size_t> counts;
    size_t count = 0;
    for (const CLI::Option* used : app_.parse_order()) {
      if (used->check_name(earlier)) ++count;
      if (used->check_name(option)) counts.push_back(count);
    }
    return counts;
  }

  void ConfigFile(std::vector<std::string>& labels) {
    app_.set_config("--config", "", "TOML with these options as keys; the command line outranks it")
        ->type_name("FILE");
    app_.config_formatter(std::make_shared<ConfigFormat>(app_, labels));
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
    // People also leave out the = before an optional value.
    const auto timeline = std::find(words.begin(), words.end(), "--timeline");
    if (words.end() - timeline >= 2 && ParseDurationNs(timeline[1]).ok()) {
      *timeline += "=" + timeline[1];
      words.erase(timeline + 1);
    }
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
    std::vector<std::string> known = {"record", "report", "trace", "daemon", "stat",
                                      "top",    "plan",   "list",  "doctor", "selftest"};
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

}  // namespace pmuagent
