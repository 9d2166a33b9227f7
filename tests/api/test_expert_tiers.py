"""Experts that do not fit, from outside."""

import re

import pytest
from harness import NANO, moat, numerics, serving

EXPERTS, EXPERT_BYTES = 80, 26112
TENTH = f"{EXPERTS * EXPERT_BYTES // 10}B"


def by_tier(server, name):
    found = re.findall(rf'^moat:expert_{name}{{tier="(\w+)".* (\S+)$', server.text("/metrics"), re.MULTILINE)
    return {tier: float(value) for tier, value in found}


def test_a_tenth_of_the_experts_in_the_fastest_tier_conforms():
    with serving("--expert-cache-size", TENTH, "--chunked-prefill-size", 200) as server:
        for check in numerics.prefill, numerics.batched_decode:
            check(server, NANO)
        assert re.search(r"expect about [\d.]+ tokens/s", server.log())

        held, hits, hit_bytes = (by_tier(server, name) for name in ("held_bytes", "hits_total", "hit_bytes_total"))
        fastest, next_tier = ("gpu", "ram") if "on the GPU" in server.log() else ("ram", "disk")
        assert held[fastest] == EXPERTS // 10 * EXPERT_BYTES
        assert hits[fastest] > 0 and hits[next_tier] > 0
        assert hit_bytes == {tier: count * EXPERT_BYTES for tier, count in hits.items()}


def test_a_cap_that_holds_them_all_changes_nothing():
    with serving("--expert-cache-size", "2MiB") as server:
        server.complete(prompt="def f():", max_tokens=2)
        assert by_tier(server, "hits_total") == {"gpu": 0, "ram": 0, "disk": 0}


@pytest.mark.parametrize("size", ["40", "-1GiB", "GiB", "nanGiB", "1e30TB", "4 GiB", "4GiBs"])
def test_a_size_must_be_a_number_and_a_unit(size):
    done = moat("serve", NANO, f"--expert-cache-size={size}")
    assert done.returncode != 0
    assert "--expert-cache-size must be a size with a unit" in done.stderr
