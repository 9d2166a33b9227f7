#!/usr/bin/env python3
"""Time moat's tokenizer beside tiktoken (pip install tiktoken) on one thread, and check that the ids agree.

    compare.py build/bench/tokenizer/tokenizer_bench MODEL_FOLDER TEXT_FILE...
"""
import base64
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import tiktoken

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


def main(bench: str, model: str, *files: str) -> None:
    rows = (line.split() for line in (Path(model) / "tiktoken.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
    peer = tiktoken.Encoding("kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
    print(f"{'text':24} {'tokens':>8} {'moat load ms':>13} {'moat MB/s':>10} {'tiktoken MB/s':>14}  ids")
    for file in map(Path, files):
        text = file.read_text(errors="replace")[:MAX_CHARACTERS]
        output = subprocess.run([bench, model], input=text.encode(), stdout=subprocess.PIPE, check=True).stdout
        load_seconds, seconds, *ids = map(float, output.split())
        encode = partial(peer.encode_ordinary, text)
        peer_seconds = min(timeit.repeat(encode, timer=time.process_time, number=1, repeat=5))
        megabytes = len(text.encode()) / 1e6
        print(
            f"{file.name:24} {len(ids):8} {load_seconds * 1e3:13.0f} {megabytes / seconds:10.1f}"
            f" {megabytes / peer_seconds:14.1f}  {'same' if ids == encode() else 'DIFFER'}"
        )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
