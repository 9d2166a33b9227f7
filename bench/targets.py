#!/usr/bin/env python3
"""Prints each speed target beside what moat reaches, its floor and a peer.

Share is of the ceiling that the floor implies, and a ratio over 1 is in moat's favour. A peer that is not marked as
published ran in this invocation. With no GPU, only the parts that need none run.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import k3_preset
from parts import (
    calibration,
    cpu_models,
    drafts,
    expert_tiers,
    gpu_kernels,
    gpu_tests,
    host,
    long_context,
    prefix_tiers,
    tokenizing,
    whole_model,
)
from parts.setup import Setup, Skipped
from parts.table import heading


@dataclass(frozen=True)
class Section:
    title: str
    needs_gpu: bool
    parts: list[Callable[[Setup], None]]


SECTIONS = [
    Section("", True, [gpu_tests.tests]),
    Section("Kernels, measured", True, [gpu_kernels.kernels]),
    Section(
        "One rank of K3, rehearsed; published peers are real nodes",
        True,
        [
            whole_model.decode,
            whole_model.prefill,
            long_context.interference,
            long_context.million,
            drafts.speculation,
            host.host_time,
            drafts.peak,
            drafts.poor_draft,
            whole_model.layouts,
            calibration.calibration,
            prefix_tiers.restore,
            prefix_tiers.trace_slice,
        ],
    ),
    Section(
        "All of K3 on one GPU with its experts in RAM, rehearsed",
        True,
        [expert_tiers.tiered_decode, expert_tiers.tiered_prefill],
    ),
    Section("On the GPU, measured", True, [drafts.nano, host.start_up]),
    Section(
        "CPU and host, measured",
        False,
        [cpu_models.cpu_decode, cpu_models.small_model, host.scheduler, tokenizing.tokenizer],
    ),
    Section("Predicted", False, [prefix_tiers.trace_plan]),
]
PARTS = {part.__name__: (section, part) for section in SECTIONS for part in section.parts}


def gpu_name() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return query.stdout.strip() if query.returncode == 0 else ""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    add("--build", type=Path, default=k3_preset.ROOT / "build")
    add("--model-path", type=Path, help="a folder with K3's config.json, in place of the preset")
    add("--draft-path", type=Path, help="likewise for the draft")
    add("--flags", default="", help="for every rehearsal, as in --flags='--kernels mma'")
    add("--kernel-filter", action="append", default=[], help="only kernels whose names hold this; may be repeated")
    add("--long-tokens", type=int, help="the length of the long request in `million`, `interference` and `restore`")
    add("--mooncake", type=Path, help="a Mooncake trace, for `trace_slice` and `trace_plan`")
    add("--slice-tokens", type=int, default=1_000_000, help="the most prompt tokens in `trace_slice`")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for models on the CPU, and their peers")
    add("--tokenizer-path", type=Path, help="a folder with K3's tiktoken.model and tokenizer_config.json")
    add("--small-model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on the hub")
    add("--llama-cpp", type=Path, help="the program llama-batched-bench, built for this CPU")
    add("--gguf", type=Path, help="the small model in bf16, for llama.cpp")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    gpu = gpu_name()
    runnable = [name for name, (section, _) in PARTS.items() if gpu or not section.needs_gpu]
    if stranded := set(args.parts) - set(runnable):
        parser.error(f"{stranded.pop()} needs a GPU, and nvidia-smi finds none; choose from {', '.join(runnable)}")

    print(gpu or "No GPU", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as server:
        setup = Setup(
            args.build.resolve(),
            args.model_path or k3_preset.write_k3(Path(scratch) / "k3"),
            args.draft_path or k3_preset.write_draft(Path(scratch) / "draft"),
            args.flags.split(),
            server,
            scratch=Path(scratch),
            threads=args.threads,
            long_tokens=args.long_tokens,
            tokenizer=args.tokenizer_path,
            small_model=args.small_model,
            llama_cpp=args.llama_cpp,
            gguf=args.gguf,
            mooncake=args.mooncake,
            slice_tokens=args.slice_tokens,
            kernel_filters=tuple(args.kernel_filter),
        )
        title = ""
        for name in args.parts or runnable:
            section, part = PARTS[name]
            if section.title and section.title != title:
                heading(title := section.title)
            try:
                part(setup)
            except Skipped as reason:
                print(f"{name} is skipped: {reason}", flush=True)


if __name__ == "__main__":
    main()
