#include "agent/render/source/source_files.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "agent/base/clock.h"
#include "agent/base/files.h"
#include "agent/base/text.h"

namespace pmuagent {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSourceBytes = 16 << 20;
constexpr size_t kMaxLineBytes = 160;
constexpr size_t kMaxFiles = 256;

bool IsNamedAsSource(const fs::path& path) {
  constexpr std::array<StringView, 36> kEndings = {
      ".c",   ".cc",  ".cpp", ".cxx", ".c++", ".h",     ".hh",  ".hpp", ".hxx",
      ".tcc", ".inc", ".inl", ".ipp", ".s",   ".asm",   ".go",  ".rs",  ".py",
      ".pyx", ".zig", ".f",   ".f90", ".m",   ".swift", ".cu",  ".d",   ".java",
      ".kt",  ".js",  ".mjs", ".cjs", ".ts",  ".rb",    ".php", ".pl",  ".pm"};
  const std::string ending = absl::AsciiStrToLower(path.extension().string());
  return std::find(kEndings.begin(), kEndings.end(), ending) != kEndings.end() ||
         path.string().starts_with("/usr/include/");
}

bool IsPublic(const fs::path& file) {
  std::error_code error;
  const auto allows = [&](const fs::path& path, fs::perms permission) {
    return (fs::status(path, error).permissions() & permission) != fs::perms::none;
  };
  for (fs::path path = file; path != path.root_path();) {
    path = path.parent_path();
    if (!allows(path, fs::perms::others_exec)) return false;
  }
  return allows(file, fs::perms::others_read);
}

}  // namespace

Fd SourceFiles::OpenInFolder(StringView path) const {
  const Fd root(open(folder_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  return OpenRegularFileInRoot(root, std::string(path));
}

bool SourceFiles::PlaceFolderBy(StringView own_file) {
  if (folder_.empty()) return false;
  StringView rest = own_file;
  for (; !OpenInFolder(rest).valid(); rest.remove_prefix(rest.find('/') + 1)) {
    if (!absl::StrContains(rest, '/')) return false;
  }
  built_in_ = std::string(absl::StripSuffix(own_file, rest));
  if (!built_in_.empty())
    notes_.push_back(absl::StrCat("The files of ", built_in_, " are taken from ", folder_));
  return true;
}

std::vector<std::string> SourceFiles::Read(const std::string& path) {
  Fd file = folder_.empty() ? Fd() : OpenInFolder(absl::StripPrefix(path, built_in_));
  const bool is_in_folder = file.valid();
  if (!is_in_folder && !reads_only_folder_) file = OpenRegularFile(path);
  if (!file.valid()) {
    notes_.push_back(
        absl::StrCat(path, " is not here; --source-dir names the folder of the sources"));
    return {};
  }
  const fs::path real_path = ReadLink(file.Path()).value_or("/");
  const struct stat status = StatusOf(file);
  if (!IsNamedAsSource(real_path) ||
      !(is_in_folder || IsPublic(real_path) || (binary_ && binary_->st_uid == status.st_uid))) {
    notes_.push_back(absl::StrCat(
        path, " is not shown: it is not source code, or is private and not below --source-dir"));
    return {};
  }
  if (binary_ && ToNs(status.st_mtim) > ToNs(binary_->st_mtim)) {
    notes_.push_back(absl::StrCat(path, " is newer than the binary, so its lines may have moved"));
  }
  const std::string text = ReadAt(file, 0, std::min<size_t>(status.st_size, kMaxSourceBytes));
  return absl::StrSplit(text, '\n');
}

std::optional<std::string> SourceFiles::IndentedLine(const std::string& path, uint32_t number) {
  if (!files_.contains(path)) {
    if (files_.size() == kMaxFiles) return std::nullopt;
    files_[path] = Read(path);
  }
  const std::vector<std::string>& lines = files_[path];
  if (number == 0 || number > lines.size()) return std::nullopt;
  return Printable(absl::StrReplaceAll(
      absl::StripTrailingAsciiWhitespace(lines[number - 1]).substr(0, kMaxLineBytes),
      {{"\t", "    "}}));
}

std::string SourceFiles::Line(const std::string& path, uint32_t number) {
  return std::string(absl::StripAsciiWhitespace(IndentedLine(path, number).value_or("")));
}

}  // namespace pmuagent
