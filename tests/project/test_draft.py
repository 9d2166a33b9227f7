"""A draft's mistakes only lower acceptance, so its own values are checked against the float64 reference."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from draft import Draft
from numerics import excerpt
from reference import Model

ROOT = Path(__file__).resolve().parents[2]
TARGET, DRAFT = ROOT / "models/k3-nano", ROOT / "models/k3-nano-dspark"
TOOL = Path(os.environ.get("MOAT_BINARY", ROOT / "build/moat")).parent / "tests/engine/print_proposals"


@pytest.fixture(scope="module")
def reference():
    return Draft(DRAFT, Model(TARGET))


def test_proposals_and_confidences_match_the_reference(reference):
    agreeing, errors = 0, []
    lengths = (1, 5, 30, 57, 63, 64, 100, 150, 200, 260)
    for i, length in enumerate(lengths):
        prompt = excerpt(70 + i, length)
        got = json.loads(subprocess.check_output([TOOL, TARGET, DRAFT, *map(str, prompt)]))
        anchor, *proposals = got["tokens"]
        expected, confidences = reference.propose(reference.context(prompt), anchor)
        # After a near tie goes the other way, the Markov head makes the rest differ too.
        same = [*(a == b for a, b in zip(proposals, expected, strict=True)), False].index(False)
        agreeing += same
        survival = np.array(got["survival"])
        errors += list(np.abs(survival / np.append(1, survival[:-1]) - confidences)[: same + 1])
    assert agreeing >= 0.9 * 7 * len(lengths)
    assert np.mean(errors) < 0.005
    assert max(errors) < 0.03
