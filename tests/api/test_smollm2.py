"""Real Llama weights, against what transformers gives."""

import pytest
from harness import serving

import dense

GOLDEN = dense.read_golden("smollm2-135m-instruct")


@pytest.fixture(scope="module")
def server(smollm2):
    with serving("--chunked-prefill-size", 200, model=smollm2) as server:
        yield server


@pytest.mark.parametrize("check", dense.CHECKS)
def test_log_probabilities(server, check):
    print(check(server, GOLDEN))


def test_a_greedy_reply_is_the_same_and_ends_at_the_models_own_token(server):
    choice = server.complete(prompt=GOLDEN["greedy_prompt"], temperature=0, max_tokens=64)["choices"][0]
    assert (choice["token_ids"], choice["finish_reason"]) == (GOLDEN["greedy_reply"], "stop")
