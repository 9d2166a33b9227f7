#!/usr/bin/env python3
"""On a machine with one GPU: runs the GPU tests, then prints each speed target beside what moat reaches.

The whole-model rows rehearse one rank of K3 among eight, over HTTP. Floors and targets are for an H200.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import k3_preset
import load

sys.path.insert(0, str(k3_preset.ROOT / "conformance"))
from server import Client, serve  # noqa: E402

OP_TEST_SHARDS = 4
ROUTING_TOLERANCE = 0.05
POOR_ACCEPTANCE = "0.17,0.025,0.005"  # 1.2 tokens a round


@dataclass
class Setup:
    build: Path
    model: Path
    draft: Path
    flags: list[str]
    server: ExitStack
    running: tuple[list[str], Client] | None = None

    def rehearsal(self, *flags: str, ranks: int = 8) -> Client:
        """Keeps the last server if its flags are the same, since starting one takes longer than most rows."""
        command = [str(self.build / "moat"), "serve", "--device", "cuda", "--tp-size", str(ranks), "--rehearse"]
        command += [*self.flags, *flags]
        if self.running is None or self.running[0] != command:
            self.free_gpu()
            self.running = command, self.server.enter_context(serve(command, self.model))
        return self.running[1]

    def free_gpu(self) -> None:
        self.server.close()
        self.running = None

    @property
    def draft_flags(self) -> tuple[str, ...]:
        return "--speculative-algorithm", "DSPARK", "--speculative-draft-model-path", str(self.draft)


def row(work: str, result: str, floor: str = "", published: str = "", target: str = "") -> None:
    print(f"{work:<52}{result:<30}{floor:<9}{published:<25}{target}", flush=True)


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


def tests(setup: Setup) -> None:
    """Side by side, since most of their time goes to the references, on the CPU."""
    setup.free_gpu()
    check = [sys.executable, str(k3_preset.ROOT / "conformance/check.py"), str(setup.build / "moat")]
    runs = [
        subprocess.Popen([*check, suite, "--", "--device", "cuda", "--max-total-tokens", "65536"])
        for suite in ("model", "rank", "deep", "chat", "speculation")
    ]
    for shard in range(OP_TEST_SHARDS):
        env = os.environ | {"GTEST_TOTAL_SHARDS": str(OP_TEST_SHARDS), "GTEST_SHARD_INDEX": str(shard)}
        runs.append(subprocess.Popen([setup.build / "tests/gpu/gpu_test", "--gtest_brief=1"], env=env))
    if failed := [run.args for run in runs if run.wait() != 0]:
        sys.exit(f"failed: {failed}")


def kernels(setup: Setup) -> None:
    setup.free_gpu()
    subprocess.run([setup.build / "bench/kernels/moat_kernel_bench"], check=True)


def decode(setup: Setup) -> None:
    client = setup.rehearsal()
    row("Decode step, 1 user, 1,024 in, 400 out", f"{token_ms(client, 1, 1024):.2f} ms", "4.3", "17.2", "9.5")
    streams = send(client, 64, 1024, 400)
    result = f"{1e3 * load.seconds_per_token(streams):.1f} ms, {load.tokens_per_second(streams):.0f} tok/s"
    row("Decode step, 64 users, 1,024 in, 400 out", result)
    for users, *figures in (32, "22.6", "31.8", "30"), (128, "44.7", "62.0", "58"):
        row(f"Decode step, {users} users, 1,440 in, 120 out", f"{token_ms(client, users, 1440, 120):.1f} ms", *figures)


def prefill(setup: Setup) -> None:
    client = setup.rehearsal()
    row("First token, 1,024 in", f"{1e3 * first_token_seconds(client, 1024, 5):.0f} ms", "44", "243", "120")
    row("First token, 8,192 in", f"{first_token_seconds(client, 8192, 3):.3f} s", "0.29", "0.37 (B300)", "0.70")
    row("First token, 172,000 in", f"{first_token_seconds(client, 172_000, 1):.1f} s", "9.4", "23 (B300)", "22")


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
    for users, tokens, target in (1, 1200, "2.2x"), (24, 400, "1.7x"):
        rounds = rounds_counter(client)
        drafted = token_ms(client, users, 1024, tokens)
        result = f"{drafted:.2f} ms, {plain[users] / drafted:.2f}x on {plain[users]:.2f}"
        row(f"DSpark, {users} users, {rounds()}", result, target=target)
    client = setup.rehearsal(*setup.draft_flags, "--disable-speculative-trimming", "--max-running-requests", "1")
    send(client, 1, 1024, 400)
    step_ms = 1e3 * client.metric("moat:decode_seconds_total") / client.metric("moat:decode_steps_total")
    row("DSpark round, 1 user, 8 tokens verified", f"{step_ms:.1f} ms", "9.3", target="17")


def nano(setup: Setup) -> None:
    """A real draft: greedy continuations of Python source, one at a time."""
    setup.free_gpu()
    models, text = k3_preset.ROOT / "models", (k3_preset.ROOT / "conformance/prompts.txt").read_text()

    def tokens_per_second(client: Client) -> float:
        start, prompts, tokens = time.perf_counter(), range(0, 6400, 400), 128
        for first in prompts:
            body = {"prompt": text[first : first + 60], "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
            client.post("/v1/completions", body)
        return len(prompts) * tokens / (time.perf_counter() - start)

    for device in ["cuda"], ["cpu", "--threads", "1"]:
        command = [str(setup.build / "moat"), "serve", "--context-length", "4096", "--device", *device]
        with serve(command, models / "k3-nano") as client:
            plain = tokens_per_second(client)
        with serve(command, models / "k3-nano", "--draft-model", str(models / "k3-nano-dspark")) as client:
            rounds = rounds_counter(client)
            drafted = tokens_per_second(client)
            row(f"k3-nano, {device[0]}, {rounds()}", f"{drafted:.0f} tok/s, {drafted / plain:.2f}x on {plain:.0f}")


def peak(setup: Setup) -> None:
    rates = []
    for flags in (), setup.draft_flags:
        client = setup.rehearsal(*flags, "--max-running-requests", "256")
        rates.append(load.tokens_per_second(send(client, 256, 1024, 400)))
    row("256 users, 1,024 in, 400 out", f"{rates[0]:.0f} tok/s")
    row("The same with DSpark", f"{rates[1]:.0f} tok/s, {rates[1] / rates[0] - 1:+.0%}", target="+18%")


def poor_draft(setup: Setup) -> None:
    contexts, times = (1000, 131_000), []
    for flags in (), (*setup.draft_flags, "--rehearse-acceptance", POOR_ACCEPTANCE):
        times.append([token_ms(setup.rehearsal(*flags), 1, context) for context in contexts])
    for context, plain, drafted in zip(contexts, *times, strict=True):
        result = f"{drafted:.2f} ms, {drafted / plain - 1:+.1%} on {plain:.2f}"
        row(f"DSpark at 1.2 tokens a round, {context:,} in", result, target="at most +5%")


def layouts(setup: Setup) -> None:
    """195 Gb/s is the link between the two B200 nodes in Wafer's comparison."""
    for name, ranks, flags in (
        ("TP16, 3,200 Gb/s between nodes", 16, "--rehearse-link-gbps 3200"),
        ("TP16, 195 Gb/s", 16, "--rehearse-link-gbps 195"),
        ("The last stage of TP8 x PP2, 195 Gb/s", 8, "--pp-size 2 --rehearse-stage 1 --rehearse-link-gbps 195"),
        ("TP8 with DCP8", 8, "--dcp-size 8"),
    ):
        client = setup.rehearsal(*flags.split(), "--max-running-requests", "32", ranks=ranks)
        steps = " and ".join(f"{token_ms(client, users, 64, 30):.1f}" for users in (1, 32))
        row(name, f"{steps} ms a step at 1 and 32 users; 8,192 in {first_token_seconds(client, 8192, 1):.2f} s")


PARTS: dict[str, Callable[[Setup], None]] = {
    part.__name__: part for part in (tests, kernels, decode, prefill, speculation, peak, poor_draft, nano, layouts)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--build", type=Path, default=k3_preset.ROOT / "build")
    parser.add_argument("--model-path", type=Path, help="a folder with K3's config.json, in place of the preset")
    parser.add_argument("--draft-path", type=Path, help="likewise for the draft")
    parser.add_argument("--flags", default="", help="for every server, as in --flags='--kernels mma'")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")

    subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as server:
        model = args.model_path or k3_preset.write_k3(Path(scratch) / "k3")
        draft = args.draft_path or k3_preset.write_draft(Path(scratch) / "draft")
        setup = Setup(args.build, model, draft, args.flags.split(), server)
        has_header = False
        for name in args.parts or PARTS:
            if name not in ("tests", "kernels") and not has_header:
                row("Work", "Rehearsed", "Floor", "Published, real nodes", "Target")
                has_header = True
            PARTS[name](setup)


if __name__ == "__main__":
    main()
