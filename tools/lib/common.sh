# shellcheck shell=bash
# Shared by the scripts in tools/.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export build=${EDGELIMIT_BUILD:-$root/build}
export PATH=$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "this needs root, and there is no sudo: $*"
  fi
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

disable_servers() {
  local package
  for package; do
    case $package in
      nginx | haproxy | caddy | redis-server | prometheus)
        as_root systemctl disable "$package" &>/dev/null || true
        ;;
    esac
  done
}

# install_without_starting PACKAGE...: the tests start their own servers, so installing one must not
# start it on this machine's ports. A system that has its own policy for that keeps it.
install_without_starting() (
  policy=/usr/sbin/policy-rc.d packages=("$@")
  if [[ ! -e $policy ]]; then
    # Also after Ctrl-C: left in place, the policy would keep every later package's service stopped.
    trap 'as_root rm -f "$policy"; disable_servers "${packages[@]}"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" \
    >/dev/null
)

# install_packages GROUP...: whatever is missing from those groups of packages.txt.
install_packages() {
  local group line choice wanted=() missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "Not a Debian system: install the equivalents of tools/lib/packages.txt yourself." >&2
    return
  fi
  while read -r group line; do
    [[ " $* " == *" $group "* ]] || continue
    for choice in $line; do
      is_installed "$choice" && continue 2
    done
    wanted+=("$line")
  done <"$root/tools/lib/packages.txt"
  ((${#wanted[@]})) || return 0

  echo "Installing ${#wanted[@]} packages..." >&2
  as_root apt-get update -qq
  for line in "${wanted[@]}"; do
    for choice in $line; do
      [[ $(LC_ALL=C apt-cache policy "$choice") == *"Candidate: "[0-9]* ]] && break
    done
    missing+=("$choice")
  done
  install_without_starting "${missing[@]}"
}

# build_targets FOLDER [CMAKE OPTION]... -- [TARGET]...
build_targets() {
  local folder=$1 options=()
  shift
  while [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  shift
  cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang-19 \
    -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "${options[@]}" >/dev/null
  CCACHE_BASEDIR=$root ninja -C "$folder" -j "$(nproc)" "$@"
}

can_isolate() {
  ((EUID == 0)) && unshare --net --mount true 2>/dev/null
}
