"""Speculation: K3's draft rehearsed, and k3-nano's real one."""

import time
from collections.abc import Callable

import load
from k3_preset import ROOT

from parts.setup import Setup
from parts.table import Peer, row
from parts.whole_model import send, token_ms
from server import Client, serve

POOR_ACCEPTANCE = "0.17,0.025,0.005"  # 1.2 tokens a round


def undrafted(value: float) -> Peer:
    return Peer("no draft", value)


def rounds_counter(client: Client) -> Callable[[], str]:
    """Describes the rounds from now on."""
    names = [f"moat:spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")]
    before = [client.metric(name) for name in names]

    def describe() -> str:
        rounds, proposed, accepted = (client.metric(name) - start for name, start in zip(names, before, strict=True))
        return f"{1 + accepted / max(rounds, 1):.2f} of {1 + proposed / max(rounds, 1):.1f} tokens a round"

    return describe


def speculation(setup: Setup) -> None:
    plain = {users: token_ms(setup.rehearsal(), users, 1024, 200) for users in (1, 24)}
    client = setup.rehearsal(*setup.draft_flags)
    for users, tokens, gain in (1, 1200, 2.2), (24, 400, 1.7):
        rounds = rounds_counter(client)
        work, drafted = f"DSpark, {users} users, a token", token_ms(client, users, 1024, tokens)
        row(work, drafted, "ms", peer=undrafted(plain[users]), target=plain[users] / gain, note=rounds())
    client = setup.rehearsal(*setup.draft_flags, "--disable-speculative-trimming", "--max-running-requests", "1")
    send(client, 1, 1024, 400)
    step_ms = 1e3 * client.metric("moat:decode_seconds_total") / client.metric("moat:decode_steps_total")
    row("DSpark round, 1 user, 8 tokens verified", step_ms, "ms", floor=9.3, target=17)


def peak(setup: Setup) -> None:
    plain, drafted = (
        load.tokens_per_second(send(setup.rehearsal(*flags, "--max-running-requests", "256"), 256, 1024, 400))
        for flags in ((), setup.draft_flags)
    )
    row("DSpark, 256 users, 1,024 in, 400 out", drafted, "tok/s", peer=undrafted(plain), target=1.18 * plain)


def poor_draft(setup: Setup) -> None:
    contexts, times = (1000, 131_000), []
    for flags in (), (*setup.draft_flags, "--rehearse-acceptance", POOR_ACCEPTANCE):
        times.append([token_ms(setup.rehearsal(*flags), 1, context) for context in contexts])
    for context, plain, drafted in zip(contexts, *times, strict=True):
        row(f"DSpark at 1.2 tokens a round, {context:,} in", drafted, "ms", peer=undrafted(plain), target=1.05 * plain)


def nano(setup: Setup) -> None:
    """Greedy continuations of Python source, one at a time."""
    setup.free_gpu()
    models, text = ROOT / "models", (ROOT / "conformance/prompts.txt").read_text()

    def tokens_per_second(client: Client) -> float:
        start, prompts, tokens = time.perf_counter(), range(0, 6400, 400), 128
        for first in prompts:
            body = {"prompt": text[first : first + 60], "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
            client.post("/v1/completions", body)
        return len(prompts) * tokens / (time.perf_counter() - start)

    for device in ["cuda"], ["cpu", "--threads", "1"]:
        command = [setup.moat, "serve", "--context-length", "4096", "--device", *device]
        with serve(command, models / "k3-nano") as client:
            plain = tokens_per_second(client)
        with serve(command, models / "k3-nano", "--draft-model", str(models / "k3-nano-dspark")) as client:
            rounds = rounds_counter(client)
            drafted = tokens_per_second(client)
            row(f"k3-nano with its draft, {device[0]}", drafted, "tok/s", peer=undrafted(plain), note=rounds())
