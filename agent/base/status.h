// How errors are made and passed up to main, which prints them and chooses the exit status. Every
// message is one line that gives the cause and then, after a semicolon, the remedy.
#pragma once

#include <cstring>
#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

namespace pmuagent {

// Debian's Abseil has a string_view of its own, which std::string_view does not convert to.
using StringView = absl::string_view;

// The user asked for something wrong: exit status 2.
template <typename... Pieces>
absl::Status UsageError(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// The request was right but cannot be carried out: exit status 1.
template <typename... Pieces>
absl::Status Failure(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// A failure that a run can get round, by doing without BPF.
inline absl::Status AsLackOfBpf(const absl::Status& failure) {
  return failure.ok() ? failure : absl::UnimplementedError(failure.message());
}
inline bool IsLackOfBpf(const absl::Status& status) { return absl::IsUnimplemented(status); }

// The message without its remedy.
inline StringView CauseOf(const absl::Status& status) {
  return status.message().substr(0, status.message().find("; "));
}

// A failed system call, with the remedy for the causes that any call can have.
absl::Status SystemFailure(StringView action, int error);

}  // namespace pmuagent

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define PMUAGENT_PASTE_INNER(a, b) a##b
#define PMUAGENT_PASTE(a, b) PMUAGENT_PASTE_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): the target is a declaration.
#define PMUAGENT_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return result.status();                   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  PMUAGENT_ASSIGN_OR_RETURN(PMUAGENT_PASTE(result_, __LINE__), target, expression)
