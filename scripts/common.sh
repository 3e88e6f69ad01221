# shellcheck shell=bash
# Sourced by the other scripts. All that it prints goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$PATH:/usr/sbin:/sbin

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Installs the Debian packages of some lines of scripts/packages.txt.
install_packages() {
  local wanted=()
  read -ra wanted <<<"$(IFS='|' && sed -nE "s/^($*): //p" "$root/scripts/packages.txt" | tr '\n' ' ')"
  install_missing "${wanted[@]}"
}

install_missing() {
  local wanted=("$@") missing=() as_root=() package
  if ! command -v apt-get >/dev/null; then
    [[ -e $root/build/build.ninja ]] ||
      echo "There is no apt-get here. Install your equivalents of: ${wanted[*]}" >&2
    return
  fi
  for package in "${wanted[@]}"; do
    # Ubuntu ships bpftool among the tools for its kernel.
    if [[ $package == bpftool ]]; then
      bpftool version &>/dev/null && continue
      grep -qx ID=ubuntu /etc/os-release && package=linux-tools-generic
    fi
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2 || echo "Going on with the package lists as they are" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends "${missing[@]}" >&2 </dev/null || fail "cannot install ${missing[*]}"
}

# unpack_server FOLDER PACKAGE: below build. Installing the package would start the server.
unpack_server() {
  [[ -d $root/build/$1/usr ]] && return
  mkdir -p "$root/build/$1"
  (cd "$root/build/$1" && apt-get download -qq "$2" && dpkg -x ./*.deb . && rm ./*.deb)
}

# NAME=VERSION goes to build/conda/NAME-VERSION.
install_from_conda_forge() {
  local folder=$root/build/conda/${1/=/-}
  [[ -s $folder/conda-meta/history ]] && return
  command -v micromamba >/dev/null || fail "this gets $1 from conda-forge; install micromamba first"
  micromamba create -qy -p "$folder" -c conda-forge "$1" >&2 || fail "cannot install $1 from conda-forge"
}

# VERSIONS=ci takes only the builds with that mark.
install_runtimes() {
  local package
  install_packages runtimes
  unpack_server php-fpm "php$(php -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;')-fpm"
  while read -r package; do install_from_conda_forge "$package" </dev/null; done < <(
    awk -v wanted="${VERSIONS:-all}" '!/^#/ && (wanted == "all" || $3 == wanted) { print $2 }' \
      "$root/tests/runtimes/builds.txt"
  )
}

# Tries once for each checkout. Without the tables there are fewer names, and all else works.
make_event_tables() {
  [[ -e $root/build/event-tables.tried ]] && return
  "$root/scripts/event-tables" "$root/build/event-tables" ${PMUAGENT_PMU_EVENTS:+"$PMUAGENT_PMU_EVENTS"} ||
    echo "Going on without the vendors' tables; scripts/event-tables build/event-tables tries again" >&2
  touch "$root/build/event-tables.tried"
}

# build PRESET FOLDER TESTS TARGET: quiet if there is nothing to do. TESTS=ON adds the tests.
build() {
  local preset=$1 folder=$root/$2 tests=$3 target=$4
  mkdir -p "$folder"
  (
    flock 9
    cd "$root" || exit
    # The download overlaps the build.
    [[ $preset != release ]] || make_event_tables &
    trap wait EXIT
    if [[ ! -e $folder/build.ninja ]] ||
      { [[ $tests == ON ]] && ! grep -q PMUAGENT_TESTS:BOOL=ON "$folder/CMakeCache.txt"; }; then
      cmake --preset "$preset" --log-level=WARNING "-DPMUAGENT_TESTS=$tests" \
        "-DPMUAGENT_WERROR=${PMUAGENT_WERROR:-OFF}" || exit
    fi
    ninja -C "$folder" -j "$(nproc)" "$target" | sed '/^ninja: \(no work\|Entering\)/d; /Re-checking globbed/d'
  ) 9>"$folder/.lock" >&2 </dev/null || fail "the build failed; see above"
}
