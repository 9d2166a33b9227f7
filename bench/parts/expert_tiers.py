"""The whole of K3 on one GPU, with its experts in host memory, beside limits from rates measured in this run."""

import json
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import load

from parts.cpu_models import read_bytes_per_second
from parts.setup import Setup
from parts.table import Peer, row
from parts.whole_model import send
from server import Client

LEAST_SHARE = 0.7
PROMPT_TOKENS = 8192


@dataclass(frozen=True)
class Rates:
    """In bytes a second."""

    gpu: float
    cpu: float
    link: float


@dataclass(frozen=True)
class Traffic:
    """Bytes of experts."""

    hot: float
    cold: float
    copied: float


def measure_rates(setup: Setup) -> Rates:
    ceilings = setup.kernel_bench("--ceilings")[0]
    return Rates(ceilings["bytes_per_second"], read_bytes_per_second(setup), ceilings["upload_bytes_per_second"])


def dense_bytes(setup: Setup) -> float:
    """The weights that every step reads, as the server lays them out. Of the embedding it reads only a row."""
    question = ["plan", str(setup.model), "--gpu", "H200", "--gpus", "1", "--host-memory", "2TB", "--users", "1"]
    plan = subprocess.run([setup.moat, *question], stdout=subprocess.PIPE, text=True, check=True).stdout
    (gibibytes,) = re.findall(r"weights +([\d.]+) GiB", plan)
    config = json.loads((setup.model / "config.json").read_text())["text_config"]
    return float(gibibytes) * 2**30 - 2.0 * config["vocab_size"] * config["hidden_size"]


def traffic_counter(client: Client) -> Callable[[], Traffic]:
    """Counts from now on."""

    def totals() -> list[float]:
        page = client.text("/metrics")
        series = 'hit_bytes_total{tier="gpu"', 'hit_bytes_total{tier="ram"', "copied_bytes_total"
        return [float(re.findall(rf"^moat:expert_{name}.* (\S+)$", page, re.MULTILINE)[0]) for name in series]

    before = totals()
    return lambda: Traffic(*(now - start for now, start in zip(totals(), before, strict=True)))


def tiered_decode(setup: Setup) -> None:
    rates, dense = measure_rates(setup), dense_bytes(setup)
    row("The GPU reads", rates.gpu / 1e9, "GB/s")
    row(f"The CPU reads, with {setup.threads} threads", rates.cpu / 1e9, "GB/s")
    row("The link copies", rates.link / 1e9, "GB/s")
    client = setup.rehearsal("--threads", str(setup.threads), ranks=1)
    send(client, 1, 1, 2)
    # With a prompt of one token, every step has one row.
    steps, traffic = 24, traffic_counter(client)
    seconds = load.seconds_per_token(send(client, 1, 1, steps))
    read = traffic()
    limit = (dense + read.hot / steps) / rates.gpu + read.cold / steps / max(rates.cpu, rates.link)
    note = f"{read.hot / (read.hot + read.cold):.1%} hits on the GPU; {read.copied / read.cold:.0%} of the rest copied"
    peer = Peer("llama.cpp, DDR4", 3, published=True)
    row("Decode, 1 user", 1 / seconds, "tok/s", floor=1 / limit, peer=peer, target=LEAST_SHARE / limit, note=note)


def tiered_prefill(setup: Setup) -> None:
    """Its limit is the link's time for every cold expert."""
    link = setup.kernel_bench("--ceilings")[0]["upload_bytes_per_second"]
    client = setup.rehearsal("--threads", str(setup.threads), ranks=1)
    traffic = traffic_counter(client)
    rate = PROMPT_TOKENS / send(client, 1, PROMPT_TOKENS, 1)[0].first_token_seconds
    read = traffic()
    peer, note = Peer("llama.cpp, DDR4", 55, published=True), f"{read.copied / read.cold:.0%} copied"
    row(f"Prefill, {PROMPT_TOKENS:,} in", rate, "tok/s", floor=PROMPT_TOKENS * link / read.cold, peer=peer, note=note)
