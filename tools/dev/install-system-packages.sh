#!/usr/bin/env bash
# Installs the Debian packages that are missing, or lists them where it cannot.
# Arguments name further packages.
set -euo pipefail

packages=(
  ccache clang-22 clang-format-22 clang-tidy-22 cmake git libclang-rt-22-dev
  libgmock-dev libgtest-dev libmlir-22-dev libonnx-dev libopenmpi-dev
  libdlpack-dev liblapacke-dev libopenblas-dev
  libprotobuf-dev libxxhash-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools
  ninja-build nlohmann-json3-dev openmpi-bin
  protobuf-compiler python3-dev python3-venv time
)
# What only some commands need.
packages+=("$@")

missing=()
for package in "${packages[@]}"; do
  state=$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed* ]] || missing+=("$package")
done

give_up() {
  # A build folder that was configured by hand has found its own MLIR.
  [[ -f $(dirname "$0")/../../build/build.ninja ]] && return
  {
    echo "dev: cannot install packages: $1."
    echo "Install these, or your system's equivalents:"
    printf '  %s\n' "${missing[@]}"
    echo "For an MLIR 22 from elsewhere, see docs/development.md."
  } >&2
  exit 1
}

install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID != 0)); then
    apt=(sudo "${apt[@]}")
  fi
  echo "dev: missing Debian packages, installing: ${missing[*]}"
  # One broken source fails the update, and may not matter to us.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

if ((${#missing[@]})); then
  if ! command -v apt-get >/dev/null; then
    give_up "this system has no apt-get"
  elif ((EUID != 0)) && ! command -v sudo >/dev/null; then
    give_up "that takes root or sudo"
  elif ! install; then
    give_up "apt-get failed"
  fi
fi

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "dev: python3 must be version 3.11 or later." >&2
  exit 1
fi
