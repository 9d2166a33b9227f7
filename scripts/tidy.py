#!/usr/bin/env python3
"""Run clang-tidy in parallel, skipping each file that has passed before with the same inputs, in any checkout.

tidy.py BUILD_FOLDER FILE...
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moat" / "clang-tidy"


@dataclass
class Unit:
    file: Path
    folder: Path  # where the compiler runs
    compiler: str
    flags: list[str]

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace", check=False)


def read_units(build: Path) -> dict[Path, Unit]:
    """A file that several targets compile is checked once."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *arguments = shlex.split(entry["command"])
        file = Path(entry["file"]).resolve()
        units.setdefault(file, Unit(file, Path(entry["directory"]), compiler, arguments[: arguments.index("-o")]))
    return units


@cache
def content_hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]


def fingerprint(unit: Unit) -> str | None:
    """Of all that decides the verdict, less the checkout's path. None if the file's includes cannot be found."""
    rule = unit.run(unit.compiler, *unit.flags, "-M", str(unit.file))
    if rule.returncode != 0:
        return None
    inputs = [unit.folder / name for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]]
    inputs += [config for folder in unit.file.parents if (config := folder / ".clang-tidy").exists()]
    parts = [tidy_version(), *unit.flags, *(f"{file} {content_hash(file)}" for file in inputs)]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(unit: Unit) -> str:
    key = fingerprint(unit)
    if key and (PASSES / key).exists():
        return "cached"
    # Clang blames the caller for what libstdc++ 12 does inside std::stable_sort.
    result = unit.run(TIDY, "--quiet", str(unit.file), "--", *unit.flags, "-Wno-error=deprecated-declarations")
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return "failed"
    if key:
        (PASSES / key).touch()
    return "passed"


def main(build: str, *names: str) -> int:
    units = read_units(Path(build))
    files = [Path(name).resolve() for name in names]
    for file in files:
        if file not in units:
            print(f"SKIP {os.path.relpath(file)}: {build} does not compile it")
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check, [units[file] for file in files if file in units]))
    print("clang-tidy:", ", ".join(f"{verdicts.count(word)} {word}" for word in ("passed", "cached", "failed")))
    return int(not verdicts or "failed" in verdicts)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
