"""Correctness on the GPU, which comes before any timing."""

import os
import subprocess
import sys

from k3_preset import ROOT

from parts.setup import Setup

OP_TEST_SHARDS = 4


def tests(setup: Setup) -> None:
    """Side by side, since most of their time goes to the references, on the CPU."""
    setup.free_gpu()
    check = [sys.executable, str(ROOT / "conformance/check.py"), setup.moat]
    runs = [
        subprocess.Popen([*check, suite, "--", "--device", "cuda", "--max-total-tokens", "65536"])
        for suite in ("model", "rank", "deep", "chat", "speculation")
    ]
    for shard in range(OP_TEST_SHARDS):
        env = os.environ | {"GTEST_TOTAL_SHARDS": str(OP_TEST_SHARDS), "GTEST_SHARD_INDEX": str(shard)}
        runs.append(subprocess.Popen([setup.build / "tests/gpu/gpu_test", "--gtest_brief=1"], env=env))
    if failed := [run.args for run in runs if run.wait() != 0]:
        sys.exit(f"failed: {failed}")
