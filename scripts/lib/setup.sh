# Shared by the scripts: installs what is missing on Debian or Ubuntu, and builds Smelt.
#
# SMELT_PYTHON=/path/to/python uses that interpreter as it is, and then no Python package is installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Outside the checkout, so that a fresh clone starts warm.
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/smelt-dev
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
# Without it ONNX Runtime, which the tests compare with, reports to its makers.
export ORT_DISABLE_TELEMETRY=1

say() { printf '== %s\n' "$*" >&2; }
die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

failed=()
# check NAME COMMAND...: carries on after a failure, so that one run shows every finding.
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}
report_failures() { ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"; }

# install_debian PACKAGE...
install_debian() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu; assuming that it has the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  # One unreachable source among many must not stop the install.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

install_build_packages() {
  install_debian ca-certificates ccache cmake flatbuffers-compiler g++ git libboost-dev libcli11-dev libeigen3-dev \
    libexif-dev libflatbuffers-dev libfmt-dev libgtest-dev libhwy-dev libkissfft-dev libminizip-dev libpng-dev libprotozero-dev \
    libre2-dev libstb-dev libtiff-dev libturbojpeg0-dev libutfcpp-dev libwebp-dev libxxhash-dev ninja-build \
    nlohmann-json3-dev pkgconf python3-dev python3-venv zlib1g-dev
}

# use_python SET...: sets $python to an interpreter that has scripts/requirements/SET.txt.
use_python() {
  if [[ -n ${SMELT_PYTHON:-} ]]; then
    python=$(command -v "$SMELT_PYTHON") || die "cannot find SMELT_PYTHON, '$SMELT_PYTHON'"
    return
  fi
  local environment=$dev_cache/venv name
  python=$environment/bin/python
  if ! "$python" -c 'import pip' 2>/dev/null; then
    say "Creating a Python environment in $environment"
    python3 -m venv --clear "$environment"
  fi
  for name in "$@"; do
    local wanted=$root/scripts/requirements/$name.txt installed=$environment/installed-$name.txt
    cmp -s "$wanted" "$installed" && continue
    say "Installing the Python packages for: $name"
    "$python" -m pip install --quiet --disable-pip-version-check --requirement "$wanted" >&2
    cp "$wanted" "$installed"
  done
}

# install_apart SET: installs scripts/requirements/SET.txt, without its dependencies, in $dev_cache/SET. Needs use_python first.
install_apart() {
  local wanted=$root/scripts/requirements/$1.txt folder=$dev_cache/$1
  cmp -s "$wanted" "$folder/installed.txt" && return
  say "Installing the Python packages for: $1"
  rm -rf "$folder"
  "$python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$folder" \
    --requirement "$wanted" >&2
  cp "$wanted" "$folder/installed.txt"
}

# The libraries that the tests run under the launcher.
use_libraries() {
  install_apart libraries
  export SMELT_TEST_LIBRARIES=$dev_cache/libraries
}

# Triton Inference Server and its client.
use_triton() {
  install_apart triton
  export SMELT_TEST_TRITON=$dev_cache/triton
}

# Puts the .NET SDK on the PATH. Debian has no package of it, so it comes from conda-forge.
use_dotnet() {
  local environment=$dev_cache/dotnet
  if [[ ! -x $environment/lib/dotnet/dotnet ]]; then
    command -v micromamba >/dev/null || die "installing the .NET SDK needs micromamba"
    say "Installing the .NET SDK"
    micromamba create --yes --quiet --prefix "$environment" --channel conda-forge dotnet-sdk=8 >&2
  fi
  export DOTNET_ROOT=$environment/lib/dotnet PATH=$PATH:$environment/lib/dotnet
}

# build_smelt [TARGET...]: needs use_python first.
build_smelt() {
  say "Building Smelt"
  (cd "$root" && cmake --preset default --log-level=WARNING -DPython_EXECUTABLE="$python" >/dev/null)
  cmake --build "$root/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}" >&2
  use_build
}

# Lets the built command and package find each other and the environment's NVRTCs. Xavier's kernels need the older one.
use_build() {
  export PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}
  [[ -z ${SMELT_NVRTC:-} ]] || return 0
  local packages nvrtc
  packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia
  for nvrtc in "$packages"/{cu13/lib/libnvrtc.so.13,cuda_nvrtc/lib/libnvrtc.so.12}; do
    if [[ -e $nvrtc ]]; then export SMELT_NVRTC=${SMELT_NVRTC:+$SMELT_NVRTC:}$nvrtc; fi
  done
}
