"""The cluster by itself, with no model."""

import subprocess

import pytest
from harness import BINARY, PATIENCE


def exercise(scenario, ranks):
    command = [BINARY.parent / "tests/cluster/exercise_cluster", scenario, str(ranks)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(("scenario", "ranks"), [("collectives", 7), ("messages", 3), ("slow", 4)])
def test_a_sound_cluster_ends_well(scenario, ranks):
    result = exercise(scenario, ranks)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("scenario", "cause"), [("hung_step", "a step has stalled"), ("exception", "disk is full")])
def test_a_fault_names_its_rank_once(scenario, cause):
    result = exercise(scenario, 4)
    [line] = [line for line in result.stderr.splitlines() if " error " in line]
    assert result.returncode == 1 and cause in line and line.count("rank ") == line.count("rank 2 ") == 1, line
