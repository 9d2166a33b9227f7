"""Disconnects, bad requests and a short cache harm nobody, and leak nothing."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DRAFT, ENDLESS, serving, wait_until

COUNTING = {"prompt": "x = [1, 2, 3]\n" * 4, "temperature": 0, "max_tokens": 150, "ignore_eos": True}


def test_disconnects_return_every_page_and_slot(plain):
    before = plain.metric("moat:num_cancellations_total")
    prompts = ["a", "# shared\n" * 20]
    bodies = [
        ENDLESS | {"prompt": prompt, "max_tokens": 3800, "stream": stream, "n": n}
        for prompt in prompts
        for stream in (False, True)
        for n in (1, 2)
    ]
    connections = [plain.open(body) for body in bodies]
    wait_until(lambda: plain.load() == 12 and plain.metric("moat:num_requests_running") == 4, "some run and some wait")
    for connection in connections:
        connection.close()
    wait_until(plain.holds_nothing, "everything is returned")
    assert plain.metric("moat:num_cancellations_total") - before == 12


def test_a_stop_string_frees_the_slot(plain):
    before = plain.metric("moat:generation_tokens_total")
    assert plain.complete(**ENDLESS, temperature=0, stop=" ")["choices"][0]["finish_reason"] == "stop"
    wait_until(plain.holds_nothing, "the slot is returned")
    assert plain.metric("moat:generation_tokens_total") - before < ENDLESS["max_tokens"]


def test_bad_requests_leave_a_running_one_alone(plain):
    bad = [
        ({"prompt": [512]}, "prompt"),
        ({"prompt": "x" * 1_000_000}, "prompt"),
        ({"prompt": "x", "max_tokens": 2**31}, "max_tokens"),
        ({"prompt": "x", "temperature": -1}, "temperature"),
        ({"prompt": "x", "logit_bias": {"99999": 1}}, "logit_bias"),
        ({"prompt": "x", "guided_regex": "a+"}, "guided_regex"),
    ]
    expected = plain.complete(**COUNTING)["choices"]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(plain.complete, **COUNTING)
        for body, param in bad:
            status, text = plain.send("/v1/completions", body)
            assert (status, json.loads(text)["error"]["param"]) == (400, param)
        assert running.result()["choices"] == expected


@pytest.mark.parametrize("flags", [(), ("--draft-model", DRAFT)], ids=["plain", "dspark"])
def test_preempted_requests_resume_where_they_were(flags):
    """Two replies start together, and outgrow the cache. Scoring them afresh shows any state that was lost."""
    with serving("--context-length", 1024, "--max-total-tokens", 1280, *flags) as server:
        choices = server.complete(**ENDLESS | {"max_tokens": 1000}, n=2, seed=1, logprobs=0)["choices"]
        assert server.metric("moat:num_preemptions_total") > 0
        wait_until(server.holds_nothing, "everything is returned")
        for choice in choices:
            sequence, scores = choice["prompt_token_ids"] + choice["token_ids"], choice["logprobs"]["token_logprobs"]
            [fresh] = server.complete(prompt=sequence, echo=True, logprobs=0, max_tokens=0)["choices"]
            errors = [abs(a - b) for a, b in zip(scores, fresh["logprobs"]["token_logprobs"][-1000:], strict=True)]
            # Rounding can change a token's experts, so judge runs of tokens.
            assert max(sum(errors[start : start + 25]) / 25 for start in range(1000)) < 0.05


def test_a_prompt_as_long_as_the_context_is_scored_in_a_cache_that_another_request_has_filled():
    with serving("--context-length", 1024, "--max-total-tokens", 1280) as server, ThreadPoolExecutor(1) as pool:
        running = pool.submit(server.complete, **COUNTING | {"prompt": "y = 2\n" * 140})
        wait_until(lambda: server.load() or running.done(), "it has arrived")
        [scored] = server.complete(prompt="x = 1\n" * 170 + "x = ", echo=True, logprobs=20, max_tokens=0)["choices"]
        assert len(scored["logprobs"]["token_logprobs"]) == 1024
        assert running.result()["usage"]["completion_tokens"] == COUNTING["max_tokens"]
