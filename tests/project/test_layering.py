"""A folder includes only from itself and the rows below its own."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROWS = [
    ["apps/moat"],
    ["server", "plan", "compare"],
    ["engine", "hub", "loadgen"],
    ["sched", "model"],
    ["cache", "store", "grammar", "cluster", "backend/cpu", "backend/gpu"],
    ["ops", "checkpoint", "text"],
    ["base"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}


def folder_of(path):
    return next((folder for folder in ROW_OF if path.startswith(f"{folder}/")), None)


def violations(path, source):
    """`path` is written as an include would be: from src/, or from the root for the program."""
    own = folder_of(path)
    if own is None:
        return [f"{path} is in no folder of the table"]
    found = []
    for header in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', source, re.MULTILINE):
        other = folder_of(header)
        if ".." in header or (other is None and (ROOT / "tests" / header).is_file()):
            found.append(f"{path} includes {header} from outside the table")
        elif other not in (None, own) and ROW_OF[other] <= ROW_OF[own]:
            found.append(f"{path} includes {header}, which is not in a lower row")
        elif other not in (None, own) and other.startswith("backend/") and ROW_OF[own] != 0:
            found.append(f"{path} includes {header}, but only the program picks a back end")
    return found


def test_the_sources_keep_to_the_layers():
    files = [f for top in ("src", "apps") for f in (ROOT / top).rglob("*") if f.suffix in (".h", ".cpp", ".cu", ".cuh")]
    assert files
    paths = {file: file.relative_to(ROOT).as_posix().removeprefix("src/") for file in files}
    assert [fault for file, path in paths.items() for fault in violations(path, file.read_text())] == []


@pytest.mark.parametrize(
    ("path", "include", "is_allowed"),
    [
        ("sched/a.cpp", '"sched/b.h"', True),
        ("sched/a.cpp", '"base/b.h"', True),
        ("sched/a.cpp", "<fmt/core.h>", True),
        ("apps/moat/a.cpp", '"backend/cpu/b.h"', True),
        ("sched/a.cpp", '"engine/b.h"', False),
        ("sched/a.cpp", "<model/b.h>", False),
        ("sched/a.cpp", '"../engine/b.h"', False),
        ("sched/a.cpp", '"support/files.h"', False),
        ("backend/gpu/a.cu", '"backend/cpu/b.h"', False),
        ("engine/a.cpp", '"backend/cpu/b.h"', False),
        ("misc/a.cpp", '"base/b.h"', False),
    ],
)
def test_the_rule(path, include, is_allowed):
    assert (violations(path, f"#include {include}\n") == []) == is_allowed
