# shellcheck shell=bash
# Sourced by tests/guest/run: boots a guest.

# shellcheck source=scripts/foreign.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/foreign.sh"
cache=$root/build/guests
# With fast strings, Linux copies and clears memory byte by byte, and a guest takes twice as long.
# shellcheck disable=SC2034  # The scripts that source this one use it.
x86_cpu=max,-erms,-fsrm

# boot NAME FILES JOB QEMU...
boot() {
  local name=$1 files=$2 job=$3
  shift 3
  mkdir -p "$files"/{proc,sys,dev}
  cp "$root/tests/guest/${INIT:-init}" "$files/init"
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

kernel_in() { find "$1" -type f -name 'vmlinuz*' -print -quit; }

new_files() {
  rm -rf "$cache/files-$1" && mkdir -p "$cache/files-$1/bin"
  echo "$cache/files-$1"
}

# x86_files NAME KERNEL_FOLDER [MODULE]: what a guest needs to mount the host's files.
x86_files() {
  local files module path
  files=$(new_files "$1")
  cp /bin/busybox "$files/bin/"
  for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs \
    fscache 9pnet 9pnet_virtio 9p "${@:3}"; do
    path=$(find "$2" -name "$module.ko*")
    [[ -n $path ]] || continue
    xzcat -f "$path" >"$files/$module.ko"
    echo "$module.ko" >>"$files/modules"
  done
  echo "$files"
}

# boot_x86 NAME FILES KERNEL_FOLDER JOB KERNEL_OPTIONS QEMU_OPTION...
# The guest sees the host's files, read-only. It takes one core, so two run at a time.
boot_x86() {
  while (($(jobs -rp | wc -l) >= 2)); do sleep 1; done
  boot "$1" "$2" "$4" \
    qemu-system-x86_64 -vga none -kernel "$(kernel_in "$3")" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -append "console=ttyS0 quiet oops=panic panic=-1 $5" "${@:6}" &
  running[$!]=$1
}

running=() # The guests' names, by pid.
wait_for_guests() {
  local pid status=0
  for pid in "${!running[@]}"; do
    wait "$pid" && continue
    status=1
    # Other guests have printed much since.
    echo "Guest ${running[pid]} has failed:" >&2
    grep -aE -B 30 '^\[ +(FAILED|SKIPPED) +\].* ms\)$' "$cache/${running[pid]}.log" >&2 ||
      tail -n 30 "$cache/${running[pid]}.log" >&2
  done
  running=()
  return $status
}
