#!/usr/bin/env bash
# Installs what is missing, builds build/moat and serves k3-nano with its draft.
# Flags go to `moat serve`; --model-path serves another model. MOAT_CMAKE_FLAGS go to CMake.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/scripts/setup.sh"

install_build_packages
install_xgrammar || say "XGrammar could not be installed, so this build will refuse requests for structured output"
if [[ -f $root/build/CMakeCache.txt ]]; then
  configure build
else
  say "Building moat, which takes some minutes the first time"
  configure build -DMOAT_TESTS=OFF
fi
build build moat

models=$(realpath --relative-base=. "$root/models")
model=(--model-path "$models/k3-nano")
draft=(--speculative-algorithm DSPARK --speculative-draft-model-path "$models/k3-nano-dspark")
for flag in "$@"; do
  case ${flag%%=*} in
    --model-path | --model) model=() draft=() ;;
    --speculative-algorithm | --speculative-config | --speculative-draft-model-path | --draft-model) draft=() ;;
  esac
done
exec "$root/build/moat" serve "${model[@]}" "${draft[@]}" "$@"
