"""What the parts share: where things are, and the rehearsal server."""

import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from server import Client, serve


class Skipped(Exception):
    """A part lacks something that it needs, which the message names."""


@dataclass
class Setup:
    build: Path
    model: Path
    draft: Path
    flags: list[str]
    server: ExitStack
    running: tuple[list[str], Client] | None = None
    scratch: Path = Path()  # removed at the end
    threads: int = 1
    long_tokens: int | None = None
    tokenizer: Path | None = None
    small_model: str = ""
    llama_cpp: Path | None = None
    gguf: Path | None = None
    mooncake: Path | None = None
    slice_tokens: int = 0
    kernel_filters: tuple[str, ...] = ()

    @property
    def moat(self) -> str:
        return str(self.build / "moat")

    def rehearsal(self, *flags: str, ranks: int = 8) -> Client:
        """Keeps the last server if its flags are the same, since starting one takes longer than most rows."""
        command = [self.moat, "serve", "--device", "cuda", "--tp-size", str(ranks), "--rehearse", *self.flags, *flags]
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

    def output_of(self, program: str, *arguments: str | Path) -> str:
        """Runs one of the programs under bench/."""
        command = [self.build / "bench" / program, *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def kernel_bench(self, *arguments: str) -> list[dict[str, Any]]:
        """The ceilings, and then a record for each row. It fails if a kernel is wrong."""
        self.free_gpu()
        return list(map(json.loads, self.output_of("kernels/moat_kernel_bench", "--json", *arguments).splitlines()))
