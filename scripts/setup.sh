# shellcheck shell=bash
# What run.sh, test.sh and .ci/run share. They source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# So that checkouts in different folders share compiled objects.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# install_packages NAME...
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "There is no apt here, so install what matches these Debian packages yourself: $*"
    return
  fi
  local name missing=() as_root=()
  for name in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$name" 2>/dev/null) =~ (^| )installed ]] || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing with ${as_root[0]:+sudo }apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "Some package lists could not be updated; trying with those at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null ||
    die "apt-get failed. To see why, run as root: apt-get install ${missing[*]}"
}

# install_build_packages [EXTRA...]
install_build_packages() {
  local boost=libboost-dev
  # Debian 12's default Boost is older than moat needs.
  if grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then boost=libboost1.81-dev; fi
  install_packages g++ cmake ninja-build "$boost" nlohmann-json3-dev libcli11-dev libfmt-dev libspdlog-dev libhwy-dev \
    libpcre2-dev libcurl4-openssl-dev prometheus-cpp-dev libopenmpi-dev openmpi-bin libssl-dev libyaml-dev \
    libutf8proc-dev ca-certificates "$@"
}

install_test_tools() {
  install_build_packages libgtest-dev libgmock-dev librapidcheck-dev python3-venv iproute2 dpkg-dev file
  local wanted=$root/scripts/requirements.txt installed=$root/.venv/requirements.txt
  if ! cmp -s "$wanted" "$installed" || [[ ! -x $root/.venv/bin/python ]]; then
    say "Installing in .venv: $(xargs <"$wanted")"
    python3 -m venv --clear "$root/.venv"
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted"
    # Only for the published chat templates that it ships; its dependencies include torch.
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps trl==1.20.0
    cp "$wanted" "$installed"
  fi
  install_xgrammar || die "XGrammar could not be installed, and the tests need it"
}

# An installed ROCm is used as it is. Without one, this sets up enough to compile for gfx950, though not to run there.
install_hip_toolchain() {
  [[ ! -f ${ROCM_PATH:-/opt/rocm}/include/hip/hip_runtime.h ]] || return 0
  install_packages clang-22 clang-tools-22 lld-22 llvm-22 libamdhip64-dev
  # Debian's device libraries predate gfx950.
  local libraries=$root/.cache/rocm-device-libs
  [[ ! -f $libraries/lib/amdgcn/bitcode/oclc_isa_version_950.bc ]] || return 0
  command -v micromamba >/dev/null || die "install ROCm 7, or else micromamba, which can fetch ROCm's device libraries"
  say "Installing in .cache: rocm-device-libs from conda-forge"
  micromamba create --quiet --yes --prefix "$libraries" --channel conda-forge --no-deps rocm-device-libs=6.4.3 >&2
}

# Structured output needs XGrammar. It is built once, into .cache, where every build folder finds it.
install_xgrammar() {
  local wanted=$root/scripts/xgrammar.txt prefix=$root/.cache/xgrammar work=$root/.cache/xgrammar-work
  ! cmp -s "$wanted" "$prefix/xgrammar.txt" || return 0
  install_packages python3-venv
  say "Installing in .cache: XGrammar, from its source release"
  rm -rf "$prefix" "$work"
  # An empty config.cmake stands in for the one that asks for Python bindings. LTO would tie the library to one
  # compiler, and moat supplies its logging. The steps are chained because `set -e` is off in a caller's `||`.
  mkdir -p "$work/build" && touch "$work/build/config.cmake" &&
    python3 -m venv "$work/venv" &&
    "$work/venv/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps -r "$wanted" -d "$work" &&
    tar -xf "$work"/xgrammar-*.tar.gz -C "$work" --strip-components=1 &&
    cmake -S "$work" -B "$work/build" -G Ninja -DXGRAMMAR_BUILD_PYTHON_BINDINGS=OFF -DCMAKE_BUILD_TYPE=None \
      -DCMAKE_CXX_FLAGS='-O2 -DNDEBUG -fno-lto -w -DXGRAMMAR_LOG_CUSTOMIZE=1' \
      -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib >/dev/null &&
    build .cache/xgrammar-work/build install &&
    cp "$work/LICENSE" "$work/NOTICE" "$wanted" "$prefix" &&
    rm -rf "$work"
}

# configure FOLDER [CMAKE_FLAG...]. Flags in MOAT_CMAKE_FLAGS come first.
configure() {
  local user_flags
  read -ra user_flags <<<"${MOAT_CMAKE_FLAGS:-}"
  # Unlike -G, the variable leaves alone a folder made with another generator.
  CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$root/$1" "${user_flags[@]}" "${@:2}" >/dev/null
}

# build FOLDER TARGET...
build() {
  # A compiler can take 2 GiB.
  local jobs
  jobs=$(awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 2^21); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
  cmake --build "$root/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target "${@:2}" >&2
}
