"""Checks of prefixes that come back from RAM, and from the disk after a restart. Metrics show where each came from."""
from collections.abc import Callable
from pathlib import Path

from numerics import Scored, excerpt, generate, generate_together
from server import Client

LEAST_CACHED = 256
Judge = Callable[[Client, list[Scored]], str]


def flags(folder: Path) -> tuple[str, ...]:
    pool = "--context-length", "1000", "--max-total-tokens", "1024", "--chunked-prefill-size", "200"
    return *pool, "--max-running-requests", "4", "--prefix-cache-dir", str(folder)


class Conversations:
    """Two first turns, and second turns that must find them in a given tier."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.first_turns: list[list[int]] = []

    def from_ram(self, client: Client) -> str:
        first = generate_together(client, [excerpt(50 + i, 300) for i in range(2)], 8)
        self.first_turns = [tokens for (tokens, _), _ in first]
        generate(client, excerpt(60, 998), 2)  # it needs the whole pool
        return self.second_turns(client, "ram", excerpt(61, 2))

    def from_disk(self, client: Client) -> str:
        return self.second_turns(client, "disk", excerpt(62, 2))

    def second_turns(self, client: Client, tier: str, ending: list[int]) -> str:
        assert self.first_turns, "there were no first turns"
        before = client.metric("moat:prefix_tier_hits_total", tier=tier)
        second = generate_together(client, [tokens + ending for tokens in self.first_turns], 48)
        cached = [usage["prompt_tokens_details"]["cached_tokens"] for _, usage in second]
        restored = client.metric("moat:prefix_tier_hits_total", tier=tier) - before
        assert min(cached) >= LEAST_CACHED, f"second turns reused only {cached} tokens of a 300-token prompt"
        assert restored == sum(cached), f"only {restored:.0f} of {sum(cached)} cached tokens came from {tier}"
        return f"{restored:.0f} tokens restored; {self.judge(client, [scored for scored, _ in second])}"
