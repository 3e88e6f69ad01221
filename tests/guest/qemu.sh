# shellcheck shell=bash
# Sourced by tests/guest/run: fetches a guest's packages, and boots it.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"
cache=$root/build/guests

# unpack ARCHITECTURE FOLDER PACKAGE...: with their dependencies, through apt state of our own.
unpack() {
  local architecture=$1 folder=$2 package
  shift 2
  [[ $(cat "$folder/.unpacked" 2>/dev/null) == "$*" ]] && return
  local state=$cache/apt-$architecture
  local apt=(apt-get -qq "-oAPT::Architecture=$architecture" "-oAPT::Architectures=$architecture"
    "-oDir::State::Lists=$state/lists" -oDir::State::status=/dev/null "-oDir::Cache=$state"
    -oAPT::Sandbox::User=root -oDebug::NoLocking=1)
  rm -rf "$folder"
  mkdir -p "$state"/{lists,archives}/partial "$folder"
  # Third-party sources may lack the architecture.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --download-only --no-install-recommends "$@" >&2
  for package in "$state"/archives/*.deb; do
    [[ $1 != linux-* || $package == */linux-* ]] && dpkg -x "$package" "$folder"
    rm "$package"
  done
  echo "$*" >"$folder/.unpacked"
}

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
