#!/usr/bin/env bash
# Installs what is missing, and builds build-package/moat_VERSION_ARCH.deb. Flags go to CMake.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

install_build_packages dpkg-dev file
install_xgrammar || die "XGrammar could not be installed, and structured output needs it"
configure build-package -DMOAT_TESTS=OFF "$@"
build build-package package
