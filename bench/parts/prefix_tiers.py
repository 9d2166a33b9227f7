"""Prefixes that come back from RAM: one long one, and the conversations of a Mooncake trace."""

import asyncio
import json
import random
import socket
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import k3_preset
import load

from parts.setup import Setup, Skipped
from parts.table import Peer, row
from server import Client

LONG_TOKENS = 172_000
TARGET_SPEED_UP = 20
BLOCK_TOKENS = 512
SLICE_CONTEXT = 32_768
PLANNED_NODE = "--gpu", "H200", "--gpus", "16", "--prefix-cache-disk-size", "512GiB"


def pool_of(tokens: int) -> tuple[str, ...]:
    return "--context-length", str(tokens), "--max-total-tokens", str(tokens + 64), "--max-running-requests", "8"


def hits(client: Client, tier: str) -> float:
    return client.metric("moat:prefix_tier_hits_total", tier=tier)


def first_token_seconds(client: Client, prompt: list[int]) -> float:
    return asyncio.run(load.complete(client.port, prompt, 1, load.Stream())).first_token_seconds


def wait_for(client: Client, name: str, value: float) -> None:
    while client.metric(name) != value:
        time.sleep(0.01)


def evict_everything(client: Client, tokens: int) -> None:
    """A request takes the pages of its whole prompt as it starts, so it need not finish."""
    body = json.dumps({"prompt": random.choices(range(k3_preset.VOCABULARY), k=tokens), "max_tokens": 1}).encode()
    with socket.create_connection(("127.0.0.1", client.port)) as connection:
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        wait_for(client, "moat:num_requests_running", 1)
    wait_for(client, "moat:kv_cache_usage_perc", 0)
    wait_for(client, "moat:prefix_transfers", 0)


def restore(setup: Setup) -> None:
    tokens = setup.long_tokens or LONG_TOKENS
    client = setup.rehearsal(*pool_of(tokens + 1))
    prompt = random.choices(range(k3_preset.VOCABULARY), k=tokens)
    cold_ms = 1e3 * first_token_seconds(client, prompt)
    on_device_ms = 1e3 * first_token_seconds(client, prompt)
    evict_everything(client, tokens)
    restored_ms = 1e3 * first_token_seconds(client, prompt)
    if hits(client, "ram") < tokens - 64:
        raise RuntimeError(f"only {hits(client, 'ram'):.0f} tokens came from RAM")
    gigabytes = client.metric("moat:prefix_tier_read_bytes_total", tier="ram") / 1e9
    note = f"{gigabytes:.1f} GB; {on_device_ms:.0f} ms with the prefix on the GPU"
    work, cold = f"First token, {tokens:,} in, restored from RAM", Peer("cold", cold_ms)
    row(work, restored_ms, "ms", peer=cold, target=cold_ms / TARGET_SPEED_UP, note=note)


def trace_of(setup: Setup) -> Path:
    if setup.mooncake is None:
        raise Skipped("it needs --mooncake")
    return setup.mooncake


def returning_conversations(trace: Path, most_tokens: int) -> list[dict[str, Any]]:
    """The requests, in order, of the first conversations that have several. All prompts share their first block."""
    conversations = defaultdict(list)
    for place, request in enumerate(map(json.loads, trace.read_text().splitlines())):
        conversations[tuple(request["hash_ids"][:2])].append(request | {"place": place})
    chosen: list[dict[str, Any]] = []
    for turns in conversations.values():
        lengths = [turn["input_length"] for turn in turns]
        if len(turns) > 1 and max(lengths) < SLICE_CONTEXT and sum(lengths) <= most_tokens:
            most_tokens -= sum(lengths)
            chosen += [turn | {"returns": index > 0} for index, turn in enumerate(turns)]
    return sorted(chosen, key=lambda request: request["place"])


def prompt_of(request: dict[str, Any]) -> list[int]:
    blocks = (random.Random(key).choices(range(k3_preset.VOCABULARY), k=BLOCK_TOKENS) for key in request["hash_ids"])
    return [token for block in blocks for token in block][: request["input_length"]]


def trace_slice(setup: Setup) -> None:
    """One request at a time, on a pool that holds only the longest."""
    requests = returning_conversations(trace_of(setup), setup.slice_tokens)
    tokens = sum(request["input_length"] for request in requests)

    def replay(*flags: str) -> dict[str, float]:
        client = setup.rehearsal(*pool_of(SLICE_CONTEXT), *flags)
        times = [1e3 * first_token_seconds(client, prompt_of(request)) for request in requests]
        later = [ms for ms, request in zip(times, requests, strict=True) if request["returns"]]
        return {
            "all": statistics.mean(times),
            "later turns": statistics.mean(later),
            "hits": 100 * client.metric("moat:prefix_cache_hits_total") / tokens,
        }

    alone, tiered = replay("--prefix-cache-ram-size", "0"), replay()
    work = f"Mooncake, {len(requests)} requests"
    row(f"{work}: hit rate", tiered["hits"], "%", note=f"of {tokens:,} tokens; {alone['hits']:.1f} % with no tiers")
    for which in "all", "later turns":
        row(f"{work}: mean first token, {which}", tiered[which], "ms", peer=Peer("no tiers", alone[which]))


def trace_plan(setup: Setup) -> None:
    """Predicted by the planner, which runs the real scheduler."""
    subprocess.run([setup.moat, "plan", *PLANNED_NODE, "--mooncake", trace_of(setup)], check=True)
