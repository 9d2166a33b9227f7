"""The longest request that K3 takes, and what a long prompt does to everyone else."""

import itertools
import json
import time

import k3_preset
import load

from parts.setup import Setup
from parts.table import Peer, row
from parts.whole_model import send

MAX_CONTEXT = 1_048_576
OUTPUT_TOKENS = 64
NEIGHBOURS = 32

# For one TP8 rank on an H200.
BYTES_PER_SECOND, FLOPS_PER_SECOND = 4.42e12, 790e12
STEP_BYTES, CACHE_BYTES_PER_TOKEN = 19e9, 27_648
FLOPS_PER_TOKEN, FLOPS_PER_PAIR = 27.3e9, 24 * 12 * 2 * (192 + 128)


def prefill_floor_seconds(tokens: int) -> float:
    return (FLOPS_PER_TOKEN * tokens + FLOPS_PER_PAIR * tokens**2 / 2) / FLOPS_PER_SECOND


def million(setup: Setup) -> None:
    client, tokens = setup.rehearsal(), setup.long_tokens or MAX_CONTEXT
    context = json.loads(client.text("/v1/models"))["data"][0]["max_model_len"]
    note = f"its cache takes {CACHE_BYTES_PER_TOKEN * context / 1e9:.1f} GB; `moat plan` gives the fit on real nodes"
    row("Longest request that fits the rehearsal", context, "tokens", target=MAX_CONTEXT, note=note)
    prompt_tokens = min(tokens, context) - OUTPUT_TOKENS
    streams = send(client, 1, prompt_tokens, OUTPUT_TOKENS)
    seconds = streams[0].first_token_seconds
    note = f"{prompt_tokens / seconds:,.0f} tok/s"
    row(f"First token, {prompt_tokens:,} in", seconds, "s", floor=prefill_floor_seconds(prompt_tokens), note=note)
    floor_ms = 1e3 * (STEP_BYTES + CACHE_BYTES_PER_TOKEN * prompt_tokens) / BYTES_PER_SECOND
    row("Decode step after it", 1e3 * load.seconds_per_token(streams), "ms", floor=floor_ms)


def interference(setup: Setup) -> None:
    client, tokens = setup.rehearsal(), setup.long_tokens or 172_000

    def long_prompt() -> load.Stream:
        time.sleep(1)  # for the neighbours' speed before it
        return load.send(client.port, 1, tokens, 1, k3_preset.VOCABULARY)[0]

    neighbours, long = load.while_decoding(client.port, NEIGHBOURS, 1024, k3_preset.VOCABULARY, long_prompt)
    before = Peer("before it", 1e3 * load.seconds_per_token(neighbours, end=long.sent))
    during_ms = 1e3 * load.seconds_per_token(neighbours, start=long.sent, end=long.arrivals[0])
    row(f"A token for {NEIGHBOURS} users, beside a prefill of {tokens:,}", during_ms, "ms", peer=before)
    waits = (b - a for stream in neighbours for a, b in itertools.pairwise(stream.arrivals) if b > long.sent)
    row("Their longest wait for a token", 1e3 * max(waits), "ms")
    row("That prefill's first token", long.first_token_seconds, "s", floor=prefill_floor_seconds(tokens))
