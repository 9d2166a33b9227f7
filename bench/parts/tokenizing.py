"""K3's tokenizer beside tiktoken, on one thread. Their ids must agree."""

import base64
import importlib.util
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from k3_preset import ROOT

from parts.setup import Setup, Skipped
from parts.table import Peer, row

PREFIX = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERN = (
    rf"\p{{Han}}+|{PREFIX}{UPPER}*{LOWER}+{CONTRACTION}|{PREFIX}{UPPER}+{LOWER}*{CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Kimi's tokenizer cuts longer text before tiktoken sees it. It also cuts runs of over 25,000 characters.
MAX_CHARACTERS = 400_000


def texts() -> dict[str, str]:
    def joined(pattern: str) -> str:
        return "".join(path.read_text() for path in sorted(ROOT.glob(pattern)))[:MAX_CHARACTERS]

    return {"English": joined("docs/*.md"), "Python": joined("conformance/*.py"), "C++": joined("src/*/*.cpp")}


def load_tiktoken(folder: Path) -> Callable[[str], list[int]]:
    import tiktoken

    rows = (line.split() for line in (folder / "tiktoken.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
    return tiktoken.Encoding("kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={}).encode_ordinary


def tokenizer(setup: Setup) -> None:
    if setup.tokenizer is None or importlib.util.find_spec("tiktoken") is None:
        raise Skipped("it needs --tokenizer-path, and tiktoken installed")
    encode = load_tiktoken(setup.tokenizer)
    command = [setup.build / "bench/tokenizer/tokenizer_bench", setup.tokenizer]
    for kind, text in texts().items():
        output = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout
        load_seconds, seconds, *ids = map(float, output.split())
        if ids != encode(text):
            sys.exit(f"moat and tiktoken give different ids for the {kind} text")
        megabytes = len(text.encode()) / 1e6
        peer_rate = megabytes / min(timeit.repeat(partial(encode, text), timer=time.process_time, number=1, repeat=5))
        peer, note = Peer("tiktoken", peer_rate), f"loads in {1e3 * load_seconds:.0f} ms"
        row(f"K3's tokenizer, {kind}", megabytes / seconds, "MB/s", peer=peer, target=peer_rate, note=note)
