# shellcheck shell=bash
# Sourced by the other scripts. Works with bash 3.2 and BSD tools.

# Not -u: bash 3.2 takes an empty argument list for unset.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "error: $*" >&2
  exit 1
}

# Prints the first conda-compatible installer on PATH, or nothing.
conda_tool() {
  local tool
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      echo "$tool"
      return
    fi
  done
}

# create_conda_environment FOLDER FILE
create_conda_environment() {
  local tool
  tool=$(conda_tool)
  [ -n "$tool" ] || fail "$2 needs micromamba, mamba or conda on PATH."
  rm -rf "$1"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --quiet --prefix "$PWD/$1" --file "$2"
}

# install_once STAMP FILE COMMAND...: runs COMMAND unless it already ran in this folder for this FILE.
install_once() {
  local stamp=$1 wanted
  wanted="$PWD $(cksum <"$2")"
  shift 2
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    "$@"
    echo "$wanted" >"$stamp"
  fi
}

# install_with_pip NAME [PIP_FLAG...]
install_with_pip() {
  local name=$1
  shift
  install_once ".deps/installed-$name" "scripts/requirements-$name.txt" \
    .deps/bin/python -m pip install --quiet --requirement "scripts/requirements-$name.txt" "$@"
}

# apt_install PACKAGE...
apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then as_root=(sudo "${as_root[@]}"); fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "$@"
}

# configure FOLDER [CMAKE_FLAG...]
configure() {
  local folder=$1 prefixes="$PWD/.deps"
  shift
  if command -v brew >/dev/null; then prefixes="$prefixes;$(brew --prefix)"; fi
  if [ -x .deps/bin/g++ ]; then set -- "-DCMAKE_CXX_COMPILER=$PWD/.deps/bin/g++" "$@"; fi
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING \
    "-DCMAKE_PREFIX_PATH=$prefixes" "-DMPSRUN_PYTHON=$PWD/.deps/bin/python" "-DMPSRUN_MLX=$PWD/.deps/mlx/mlx" "$@"
}

cores() {
  getconf _NPROCESSORS_ONLN
}

install_linters() {
  scripts/setup
  install_once .lint/installed scripts/lint-environment.yml create_conda_environment .lint scripts/lint-environment.yml
}

# configure_for_clang FOLDER COMPILER_FLAGS [CMAKE_FLAG...]: with the linters' clang, and the C++ library of the build.
configure_for_clang() {
  local folder=$1 flags="--driver-mode=g++ $2"
  shift 2
  if [ -x .deps/bin/g++ ]; then
    flags="$flags --no-default-config --sysroot=$(.deps/bin/g++ -print-sysroot)"
    flags="$flags --gcc-install-dir=$(dirname "$(.deps/bin/g++ -print-libgcc-file-name)")"
  elif [ "$(uname -s)" = Linux ]; then
    flags="$flags --no-default-config --sysroot=/ --target=$(g++ -dumpmachine)"
  fi
  PATH="$PWD/.deps/bin:$PATH" configure "$folder" "-DCMAKE_CXX_COMPILER=$PWD/.lint/bin/clang" \
    "-DCMAKE_CXX_FLAGS=$flags" -DCMAKE_UNITY_BUILD=OFF "$@" >/dev/null
}
