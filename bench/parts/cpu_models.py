"""Whole models on the CPU. Each figure is the best of a few rounds, in which moat and its peer take turns."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import k3_preset
import load

from parts.setup import Setup
from parts.table import Peer, row
from server import Client, serve

ROUNDS = 3
K3_LAYERS, K3_EXPERTS = 5, 64
SMALL_VOCABULARY = 32_000  # which any small model has
LEAD_OVER_LLAMA_CPP = 1.1
# Users, prompt tokens and output tokens.
ONE_USER, MANY_USERS = (1, 512, 64), (16, 16, 32)


def cpu_command(setup: Setup) -> list[str]:
    return [setup.moat, "serve", "--device", "cpu", "--threads", str(setup.threads), "--context-length", "2048"]


def read_bytes_per_second(setup: Setup) -> float:
    return 1e9 * float(setup.output_of("cpu/moat_cpu_bench", str(setup.threads), "read").split()[-2])


def step_bytes(config: dict[str, Any]) -> int:
    """The weights that one token reads."""
    from parts.quick_checkpoint import tensor_bytes

    chosen = config["text_config"]["num_experts_per_token"]

    def is_read(name: str) -> bool:
        expert = re.search(r"\.experts\.(\d+)\.", name)
        return int(expert[1]) < chosen if expert else "embed_tokens" not in name

    return sum(size for name, size in tensor_bytes(config).items() if is_read(name))


def cpu_decode(setup: Setup) -> None:
    """A few layers with the shapes of a TP8 rank of K3, on random weights."""
    config = k3_preset.short_rank_config(K3_LAYERS, K3_EXPERTS)
    folder = k3_preset.write_config(setup.scratch / "cpu-k3", config)
    size, vocabulary = step_bytes(config), config["text_config"]["vocab_size"]
    read_rates, rates = [], []
    with serve(cpu_command(setup), folder, "--load-format", "dummy", "--max-running-requests", "1") as client:
        for _ in range(ROUNDS):
            read_rates.append(read_bytes_per_second(setup) / 1e9)
            rates.append(size / load.seconds_per_token(load.send(client.port, 1, 4, 24, vocabulary)) / 1e9)
    work = f"K3-shaped decode, {size / 1e9:.1f} GB a token, {setup.threads} threads"
    row(work, max(rates), "GB/s", floor=max(read_rates), target=0.8 * max(read_rates))


def moat_rates(client: Client) -> list[float]:
    """Tokens a second, over HTTP and with sampling: decode, prefill, and the decode of many users."""
    one, many = (load.send(client.port, *shape, SMALL_VOCABULARY) for shape in (ONE_USER, MANY_USERS))
    prefill = ONE_USER[1] / one[0].first_token_seconds
    return [1 / load.seconds_per_token(one), prefill, len(many) / load.seconds_per_token(many)]


def llama_cpp_rates(program: Path, gguf: Path, threads: int, flash_attention: str) -> list[float]:
    """The same, from its own benchmark, which neither serves nor samples."""

    def run(users: int, prompt_tokens: int, output_tokens: int) -> dict[str, float]:
        flags = f"-t {threads} -tb {threads} -c 4096 -npl {users} -npp {prompt_tokens} -ntg {output_tokens}"
        command = [str(program), "-m", str(gguf), *flags.split(), "-fa", flash_attention, "--output-format", "jsonl"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads(next(line for line in output.splitlines() if line.startswith("{")))

    one, many = run(*ONE_USER), run(*MANY_USERS)
    return [one["speed_tg"], one["speed_pp"], many["speed_tg"]]


def small_model(setup: Setup) -> None:
    """llama.cpp runs with and without its flash attention, and the better counts."""
    ours, theirs = [], []
    with serve(cpu_command(setup), Path(setup.small_model)) as client:
        for flash_attention in "on", "off":
            ours.append(moat_rates(client))
            if setup.llama_cpp and setup.gguf:
                theirs.append(llama_cpp_rates(setup.llama_cpp, setup.gguf, setup.threads, flash_attention))
    name = Path(setup.small_model).name
    for i, work in enumerate(("decode", f"prefill of {ONE_USER[1]}", f"{MANY_USERS[0]} streams")):
        peer = Peer("llama.cpp", max(rates[i] for rates in theirs)) if theirs else None
        target = LEAD_OVER_LLAMA_CPP * peer.value if peer else None
        note = "" if peer else "give --llama-cpp and --gguf for the peer"
        best = max(rates[i] for rates in ours)
        row(f"{name}, {work}, {setup.threads} threads", best, "tok/s", peer=peer, target=target, note=note)
