"""A HIP build of the program, on a machine with no AMD GPU."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")


def run(*flags):
    command = [os.environ["MOAT_BINARY"], "run", "models/k3-nano", "Once", "--max-tokens", "2", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(("device", "remedy"), [("hip", ("ROCm", "/dev/kfd")), ("cuda", ("CUDA toolkit",))])
def test_a_missing_gpu_is_refused_with_a_remedy(device, remedy):
    result = run("--device", device)
    assert result.returncode == 1 and f"--device {device}" in result.stderr
    assert any(words in result.stderr for words in remedy), result.stderr


def test_it_serves_on_the_cpu_and_says_why():
    result = run("--log-level", "info")
    assert result.returncode == 0 and "Using the CPU" in result.stderr and "2 tokens" in result.stderr, result.stderr
