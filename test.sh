#!/usr/bin/env bash
# Installs what is missing, builds everything and runs every test. MOAT_CMAKE_FLAGS go to CMake.
# With --hip, builds build-hip/moat for AMD's gfx950 and runs only the tests that concern it.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/scripts/setup.sh"

[[ -z $* || $* == --hip ]] || die "usage: ./test.sh [--hip]"

if [[ -n ${K3_DATA:-} ]]; then
  [[ -d $K3_DATA ]] || die "K3_DATA names $K3_DATA, which is not a folder"
  K3_DATA=$(realpath "$K3_DATA")
elif [[ -d $root/../shared/data/k3 ]]; then
  K3_DATA=$(realpath "$root/../shared/data/k3")
else
  say "Skipping the checks against K3's published config, tensor index and tokenizer: set K3_DATA to their folder"
  unset K3_DATA
fi
export K3_DATA

cd "$root"
install_test_tools
if [[ $* == --hip ]]; then
  install_hip_toolchain
  configure build-hip -DMOAT_TESTS=ON -DMOAT_HIP=ON
  build build-hip moat hip_tests
  exec .venv/bin/python scripts/run_tests.py --hip
fi
configure build -DMOAT_TESTS=ON
build build all
exec .venv/bin/python scripts/run_tests.py
