#include "tests/live/harness.h"

#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "agent/base/files.h"

namespace pmuagent::live {
namespace {

constexpr char kHelpers[] = R"sh(once_busy() {
  until [ "$(cut -d ' ' -f 14 /proc/$1/stat)" -ge "${2:-3}" ]; do sleep 0.01; done
}
)sh";

}  // namespace

Result Shell(const std::string& script) {
  std::string folder = testing::TempDir() + "pmuagent-XXXXXX";
  std::filesystem::create_directory(mkdtemp(folder.data()) + std::string("/work"));
  std::ofstream(folder + "/script") << kHelpers << script << "\n";
  const std::string programs = std::filesystem::canonical("/proc/self/exe").parent_path();
  const std::string isolate =
      absl::StartsWith(script, "# host\n") ? "" : "unshare --pid --fork --mount-proc";
  const int status =
      std::system(absl::StrCat("cd ", folder, "/work && PATH='", programs, "':/usr/bin:$PATH ",
                               isolate, " env GOCACHE='", programs,
                               "/go-cache' SOURCES='" FIXTURES
                               "/../workloads' sh ../script >../out 2>../err </dev/null")
                      .c_str());
  Result result{WEXITSTATUS(status), ReadFile(folder + "/out").value_or(""),
                ReadFile(folder + "/err").value_or("")};
  std::filesystem::remove_all(folder);
  if (!absl::StartsWith(script, "# no BPF\n")) {
    EXPECT_THAT(result.err, testing::Not(HasSubstr("BPF cannot be used"))) << script;
  }
  return result;
}

std::vector<std::array<double, 2>> NumbersAfter(const std::string& word, const Result& result) {
  std::vector<std::array<double, 2>> rows;
  std::istringstream lines(result.err);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(word + " ")) continue;
    auto& [first, second] = rows.emplace_back();
    std::istringstream(line.substr(word.size())) >> first >> second;
  }
  return rows;
}

int LinuxVersion() { return std::stoi(Shell("uname -r | awk -F. '{ print $1 * 100 + $2 }'").out); }

Recording::Recording(const std::string& script) : result(Shell(script)) {
  if (result.status != 0) throw std::runtime_error(script + " failed: " + result.err);
  profile_ = json::parse(result.out);
  CheckBooks();
}

Recording::Recording(Result of_script, json profile)
    : result(std::move(of_script)), profile_(std::move(profile)) {
  CheckBooks();
}

Recording Recording::Of(json profile) { return {{}, std::move(profile)}; }

void Recording::CheckBooks() const {
  for (const json& event : profile_["events"]) {
    uint64_t parts = 0;
    for (const char* part : {"attributed", "idle", "filtered", "lost", "unsampled"}) {
      EXPECT_LE(event[part], event["total"]) << event;
      parts += event[part].get<uint64_t>();
    }
    EXPECT_EQ(event["total"], parts) << event;
    if (event["coverage"] != 1) continue;
    EXPECT_EQ(Sum(event["name"], [](auto&...) { return true; }), event["attributed"].get<double>())
        << event;
  }
}

const json& Recording::Event(const std::string& name) const {
  for (const json& event : profile_["events"]) {
    if (event["name"] == name) return event;
  }
  throw std::runtime_error("no event " + name + " in " + profile_["events"].dump());
}

double Recording::Sum(const std::string& event, const Filter& filter) const {
  double sum = 0;
  for (const json& stack : profile_["stacks"]) {
    const auto frames = stack["frames"].get<std::vector<std::string>>();
    if (filter(stack, absl::StrCat(stack["comm"].get<std::string>(), ";",
                                   absl::StrJoin(frames, ";"), ";"))) {
      sum += stack["values"].value(event, 0.0);
    }
  }
  return sum;
}

double Recording::WholeWith(const std::string& event, const std::string& part) const {
  return Sum(event, [&](const json& stack, const std::string& folded) {
    return stack["complete"] == true && absl::StrContains(folded, part);
  });
}

double Recording::ShareWith(const std::string& event, const std::string& part) const {
  return WholeWith(event, part) / Sum(event, [](auto&...) { return true; });
}

double Recording::Truth() const {
  for (const StringView line : absl::StrSplit(result.err, '\n')) {
    if (double number = 0; absl::SimpleAtod(line, &number)) return number;
  }
  throw std::runtime_error("the workload printed no number: " + result.err);
}

std::map<std::string, std::string> StatusesOfChecks(const Result& result) {
  if (result.out.empty()) throw std::runtime_error("selftest printed nothing: " + result.err);
  const json report = json::parse(result.out);
  std::map<std::string, std::string> statuses;
  bool any_failed = false;
  for (const json& check : report.at("checks")) {
    std::cout << check << "\n";
    statuses[check.at("name")] = check.at("status");
    any_failed |= check["status"] == "fail";
    EXPECT_TRUE(check["status"] != "skipped" || !check.at("reason").get<std::string>().empty())
        << check;
  }
  EXPECT_EQ(result.status, any_failed ? 1 : 0) << result.err;
  EXPECT_EQ(report.at("hosts").size(), 1);
  EXPECT_FALSE(report.at("pmus").empty());
  return statuses;
}

}  // namespace pmuagent::live
