# shellcheck shell=bash
# Sourced by the jobs that run beside systemd in a guest.
set -euo pipefail
trap 'echo "line $LINENO has failed: $BASH_COMMAND"' ERR
set -E

# eventually COMMAND...
eventually() {
  for _ in {1..300}; do
    "$@" && return
    sleep 1
  done
  echo "never: $*"
  return 1
}

# fails COMMAND...: unlike `!`, this ends the job if it succeeds.
fails() { if "$@"; then return 1; fi; }

# prints PATTERN COMMAND...
prints() { [[ $("${@:2}" 2>&1) =~ $1 ]]; }
