#!/usr/bin/env bash
# Installs what is missing, builds everything and runs every test. MOAT_CMAKE_FLAGS go to CMake.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/scripts/setup.sh"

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
configure build -DMOAT_TESTS=ON
build build all
exec .venv/bin/python scripts/run_tests.py
