"""One rank of K3, rehearsed over HTTP. Floors and targets are for an H200; the peers ran on real nodes."""

import statistics
import sys

import k3_preset
import load

from parts.setup import Setup
from parts.table import Peer, row
from server import Client

ROUTING_TOLERANCE = 0.05


def send(client: Client, users: int, prompt_tokens: int, output_tokens: int) -> list[load.Stream]:
    """Fails if routing has collapsed, since that would flatter the speed."""
    counters = "moat:distinct_experts_total", "moat:even_distinct_experts_total"
    before = [client.metric(name) for name in counters]
    streams = load.send(client.port, users, prompt_tokens, output_tokens, k3_preset.VOCABULARY)
    read, even = (client.metric(name) - start for name, start in zip(counters, before, strict=True))
    if abs(read - even) > ROUTING_TOLERANCE * even:
        sys.exit(f"routing is uneven: steps read {read / even:.1%} of the experts that even routing would")
    return streams


def token_ms(client: Client, users: int, prompt_tokens: int, output_tokens: int = 400) -> float:
    return 1e3 * load.seconds_per_token(send(client, users, prompt_tokens, output_tokens))


def first_token_seconds(client: Client, prompt_tokens: int, repeats: int) -> float:
    return statistics.median(send(client, 1, prompt_tokens, 1)[0].first_token_seconds for _ in range(repeats))


def vllm(milliseconds: float) -> Peer:
    return Peer("vLLM, H200", milliseconds, published=True)


def decode(setup: Setup) -> None:
    client = setup.rehearsal()
    row(
        "Decode step, 1 user, 1,024 in, 400 out",
        token_ms(client, 1, 1024),
        "ms",
        floor=4.3,
        peer=vllm(17.2),
        target=9.5,
    )
    streams = send(client, 64, 1024, 400)
    note = f"{load.tokens_per_second(streams):.0f} tok/s with the prefills"
    row("Decode step, 64 users, 1,024 in, 400 out", 1e3 * load.seconds_per_token(streams), "ms", note=note)
    for users, floor, published, target in (32, 22.6, 31.8, 30), (128, 44.7, 62.0, 58):
        work, step_ms = f"Decode step, {users} users, 1,440 in, 120 out", token_ms(client, users, 1440, 120)
        row(work, step_ms, "ms", floor=floor, peer=vllm(published), target=target)


def prefill(setup: Setup) -> None:
    client = setup.rehearsal()
    for tokens, repeats, floor, peer, target in (
        (1024, 5, 44, vllm(243), 120),
        (8192, 3, 290, Peer("SGLang, B300", 370, published=True), 700),
        (172_000, 1, 9400, Peer("Wafer, B300", 23_000, published=True), 22_000),
    ):
        first_ms = 1e3 * first_token_seconds(client, tokens, repeats)
        row(f"First token, {tokens:,} in", first_ms, "ms", floor=floor, peer=peer, target=target)


def layouts(setup: Setup) -> None:
    """195 Gb/s is the link between the two B200 nodes in Wafer's comparison."""
    for name, ranks, flags in (
        ("TP16, 3,200 Gb/s", 16, "--rehearse-link-gbps 3200"),
        ("TP16, 195 Gb/s", 16, "--rehearse-link-gbps 195"),
        ("Last stage of TP8 x PP2, 195 Gb/s", 8, "--pp-size 2 --rehearse-stage 1 --rehearse-link-gbps 195"),
        ("TP8 with DCP8", 8, "--dcp-size 8"),
    ):
        client = setup.rehearsal(*flags.split(), "--max-running-requests", "32", ranks=ranks)
        for users in 1, 32:
            row(f"{name}: step of {users}", token_ms(client, users, 64, 30), "ms")
        row(f"{name}: first token, 8,192 in", first_token_seconds(client, 8192, 1), "s")
