"""Parameters take effect, and speculation changes nothing that a client sees."""

import pytest
from harness import DRAFT, serving

END_OF_MESSAGE = 258
LOOP = "self.a, self.b, " * 3 + "self.a"
GREEDY = {"prompt": LOOP, "temperature": 0, "max_tokens": 40}
SAMPLED = GREEDY | {"temperature": 1.5, "seed": 7}
# Each is a request, and another whose output it must change.
CASES = {
    "seed": (SAMPLED, SAMPLED | {"seed": 8}),
    "top_k": (SAMPLED | {"top_k": 2}, SAMPLED),
    "top_p": (SAMPLED | {"top_p": 0.5}, SAMPLED),
    "min_p": (SAMPLED | {"min_p": 0.3}, SAMPLED),
    "frequency_penalty": (GREEDY | {"frequency_penalty": 2}, GREEDY),
    "negative_frequency_penalty": (GREEDY | {"frequency_penalty": -2}, GREEDY),
    "presence_penalty": (SAMPLED | {"presence_penalty": 2}, SAMPLED),
    "repetition_penalty": (GREEDY | {"repetition_penalty": 5}, GREEDY),
    "logit_bias": (GREEDY | {"logit_bias": {ord(","): -100}}, GREEDY),
    "stop": (GREEDY | {"stop": ["self.bz", "f.b, s"]}, GREEDY),
    "stop_token_ids": (GREEDY | {"stop_token_ids": [ord(".")]}, GREEDY),
    "min_tokens": (GREEDY | {"stop_token_ids": [ord(".")], "min_tokens": 12}, GREEDY | {"stop_token_ids": [ord(".")]}),
    "max_tokens": (GREEDY | {"max_tokens": 5}, GREEDY),
}
DRAFTERS = {"dspark": ("--draft-model", DRAFT), "ngram": ("--speculative-algorithm", "NGRAM")}


@pytest.fixture(scope="module", params=DRAFTERS)
def speculating(request):
    with serving(*DRAFTERS[request.param], "--disable-speculative-trimming") as server:
        yield server
        assert server.metric("moat:spec_decode_num_accepted_tokens_total") > 0


def tokens(server, body):
    return server.complete(**body)["choices"][0]["token_ids"]


@pytest.mark.parametrize("case", CASES)
def test_a_parameter_changes_the_output(plain, case):
    body, other = CASES[case]
    assert tokens(plain, body) != tokens(plain, other)


@pytest.mark.parametrize("case", CASES)
def test_speculation_gives_the_same_reply(plain, speculating, case):
    expected, actual = (server.complete(**CASES[case][0], logprobs=1) for server in (plain, speculating))
    expected_scores, scores = (reply["choices"][0].pop("logprobs")["token_logprobs"] for reply in (expected, actual))
    assert actual["choices"] == expected["choices"]
    assert actual["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"] == len(scores)
    # A step's width may change the order of sums, and activations are bf16.
    assert scores == pytest.approx(expected_scores, abs=0.1)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_min_tokens_holds_off_the_end_for_exactly_that_many(plain, speculating, count):
    for server in plain, speculating:
        output = tokens(server, GREEDY | {"logit_bias": {END_OF_MESSAGE: 100}, "min_tokens": count})
        assert output.index(END_OF_MESSAGE) == count == len(output) - 1


def test_a_huge_top_k_is_no_filter(plain):
    assert tokens(plain, SAMPLED | {"top_k": 2**31}) == tokens(plain, SAMPLED)


def test_a_prompt_scores_as_it_did_when_it_was_generated(plain):
    [generated] = plain.complete(**SAMPLED, logprobs=0)["choices"]
    sequence = generated["prompt_token_ids"] + generated["token_ids"]
    [scored] = plain.complete(prompt=sequence, echo=True, logprobs=0, max_tokens=0)["choices"]
    scores = scored["logprobs"]["token_logprobs"]
    assert len(scores) == len(sequence) and scored["token_ids"] == []
    assert scores[len(LOOP) :] == pytest.approx(generated["logprobs"]["token_logprobs"], abs=0.25)


def test_prefixes_are_shared_only_within_a_salt(plain):
    def cached(salt):
        usage = plain.complete(prompt="# salted\n" * 30, max_tokens=1, cache_salt=salt)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert cached("one") == 0 and cached("two") == 0 and cached("one") > 0
