#pragma once

#include <filesystem>
#include <fstream>

#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include "agent/base/files.h"
#include "agent/plan/events/machine.h"

namespace pmuagent {

// A machine of tests/fixtures/sysfs, whose lines are a path, a tab and the file's content.
class DescribedMachine {
 public:
  explicit DescribedMachine(const std::string& name) {
    EXPECT_NE(mkdtemp(root_.data()), nullptr);
    std::ifstream lines(FIXTURES "/sysfs/" + name + ".txt");
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("#")) continue;
      const std::pair<std::string, std::string> file = absl::StrSplit(line, '\t');
      const std::filesystem::path path = root_ + "/" + file.first;
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path) << file.second << "\n";
    }
    machine_ = Machine::Read(root_);
  }
  ~DescribedMachine() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  const std::string& root() const { return root_; }
  const Machine& operator*() const { return machine_.value(); }

 private:
  std::string root_ = testing::TempDir() + "sysfs-XXXXXX";
  absl::StatusOr<Machine> machine_;
};

}  // namespace pmuagent
