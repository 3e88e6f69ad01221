# shellcheck shell=bash
# Sourced by the scripts that need Debian's packages without installing them: sources, kernels, and
# libraries for another architecture. Each call has apt state of its own, below build.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# The mirror that this machine uses. The label is Debian or Debian-Security.
mirror() { apt-get indextargets --format "\$(REPO_URI)" "Label: $1" | sed -n 1p; }

# open_apt NAME ARCHITECTURE [SOURCES]: sets the arrays `apt_options` and `apt`, and `apt_state`.
# SOURCES are lines of a sources.list, and replace this machine's.
open_apt() {
  apt_state=$root/build/apt/$1
  mkdir -p "$apt_state"/{lists,archives}/partial
  apt_options=("-oAPT::Architecture=$2" "-oAPT::Architectures=$2" "-oDir::State::Lists=$apt_state/lists"
    -oDir::State::status=/dev/null "-oDir::Cache=$apt_state" -oAPT::Sandbox::User=root -oDebug::NoLocking=1)
  if [[ -n ${3:-} ]]; then
    echo "$3" >"$apt_state/sources.list"
    apt_options+=("-oDir::Etc::SourceList=$apt_state/sources.list" -oDir::Etc::SourceParts=-
      -oAcquire::Check-Valid-Until=false)
  fi
  apt=(apt-get -qq "${apt_options[@]}")
  # Third-party sources may lack the architecture.
  "${apt[@]}" update >&2 || true
}

# unpack ARCHITECTURE FOLDER PACKAGE...: with their dependencies; of a kernel's, only its own parts.
# With SUITE set, they come from that release of Debian.
unpack() {
  local architecture=$1 folder=$2 package
  shift 2
  [[ $(cat "$folder/.unpacked" 2>/dev/null) == "$*" ]] && return
  rm -rf "$folder"
  mkdir -p "$folder"
  open_apt "$architecture${SUITE:+-$SUITE}" "$architecture" "${SUITE:+deb $(mirror Debian) $SUITE main}"
  "${apt[@]}" install -y --download-only --no-install-recommends "$@" >&2
  for package in "$apt_state"/archives/*.deb; do
    [[ $1 != linux-* || $package == */linux-* ]] && dpkg -x "$package" "$folder"
    rm "$package"
  done
  echo "$*" >"$folder/.unpacked"
}

# The libraries that cmake/arm64-toolchain.cmake builds against.
sysroot=$root/build/arm64-sysroot
make_arm64_sysroot() {
  local libraries link
  install_missing lld
  read -ra libraries <<<"$(grep -E '^(build|static):' "$root/scripts/packages.txt" | grep -o '[^ ]*-dev' |
    grep -v dpkg-dev | tr '\n' ' ')"
  unpack arm64 "$sysroot" "${libraries[@]}" "libstdc++-$(g++ -dumpversion)-dev" libgtest-dev libgmock-dev \
    busybox-static
  [[ -e $sysroot/lib ]] || ln -s usr/lib "$sysroot/lib"
  while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done < <(find "$sysroot" -type l -lname '/*')
}

# Both of these have mounts of their own, so none is left behind, or is removed with the folder.
# make_system SUITE FOLDER: a bare Debian.
make_system() {
  install_missing debootstrap
  rm -rf "$2" && mkdir -p "$2"
  unshare --mount --pid --fork --mount-proc debootstrap --variant=minbase "$1" "$2" "$(mirror Debian)" >/dev/null
}

# run_in_system FOLDER SCRIPT
run_in_system() {
  unshare --mount --pid --fork bash -es "$@" <<'END'
mount --bind "$1" "$1"
mount -t proc proc "$1/proc"
mount --rbind /sys "$1/sys"
mount --rbind /dev "$1/dev"
chroot "$1" env -i PATH=/usr/bin:/usr/sbin DEBIAN_FRONTEND=noninteractive sh -exc "$2" </dev/null
END
}
