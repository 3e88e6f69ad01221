# shellcheck shell=bash
# Sourced by tests/guest/run: boots a guest.

# shellcheck source=scripts/foreign.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/foreign.sh"
cache=$root/build/guests

# boot NAME FILES JOB QEMU...
boot() {
  local name=$1 files=$2 job=$3
  shift 3
  mkdir -p "$files"/{proc,sys,dev}
  cp "$root/tests/guest/init" "$files/"
  echo "${GUEST_JOB:-$job}" >"$files/job"
  (cd "$files" && find . | cpio --quiet -o -H newc) >"$cache/$name.cpio"
  timeout 1500 "$@" -accel tcg,thread=single -nic none -display none -monitor none -serial stdio \
    -no-reboot -initrd "$cache/$name.cpio" </dev/null | sed -u 's/\r//g' | tee "$cache/$name.log" |
    sed -u "s/^/$name: /"
  grep -q '^guest job status' "$cache/$name.log" || fail "guest $name did not start, or did not finish"
  grep -qx 'guest job status: 0' "$cache/$name.log" || fail "the tests failed in guest $name"
  [[ -z ${GUEST_JOB:-} ]] || return 0
  # A guest is there for its tests, so one that is skipped there has not been run anywhere.
  ! grep -F '[  SKIPPED ]' "$cache/$name.log" || fail "tests were skipped in guest $name"
  grep -q '^\[  PASSED  \] [1-9]' "$cache/$name.log" || fail "no test ran in guest $name"
}

new_files() {
  rm -rf "$cache/files-$1" && mkdir -p "$cache/files-$1/bin"
  echo "$cache/files-$1"
}

running=()
wait_for_guests() {
  local pid status=0
  for pid in "${running[@]}"; do wait "$pid" || status=1; done
  running=()
  return $status
}
