"""Run every test of a finished build, from the repository's root, and count the cases. test.sh calls this."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

CONFORMANCE_SUITES = ("model", "rank", "deep", "dense", "text", "chat", "speculation", "prefix-tiers", "dense-tiers")


@dataclass
class Tally:
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skips: Counter[str] = field(default_factory=Counter)  # by reason

    def add_junit(self, file: Path) -> None:
        # GoogleTest copies any bytes into its messages, UTF-8 or not.
        for case in ElementTree.fromstring(file.read_text("ascii", errors="replace")).iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                self.failures.append(f"{case.get('classname')}.{case.get('name')}")
            elif (skip := case.find("skipped")) is not None:
                # GoogleTest puts the place in the source before the reason.
                self.skips[(skip.get("message", "").strip() or "no reason given").splitlines()[-1]] += 1
            elif case.get("status") != "notrun":
                self.passed += 1


def unit_tests(build: Path, selection: list[str], tally: Tally, reports: Path) -> int:
    command = ["ctest", "--test-dir", str(build), "--output-on-failure", "--no-tests=error", "--timeout", "900"]
    settings = {"GTEST_OUTPUT": f"xml:{reports}/", "CTEST_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0)))}
    return subprocess.call(command + selection, env=os.environ | settings)


def python_tests(build: Path, folders: list[str], tally: Tally, reports: Path) -> int:
    command = [sys.executable, "-m", "pytest", "--quiet", f"--junit-xml={reports}/pytest.xml", *folders]
    return subprocess.call(command, env=os.environ | {"MOAT_BINARY": str(build / "moat")})


def conformance(build: Path, flags: list[str], tally: Tally, reports: Path) -> int:
    command = [sys.executable, "-u", "conformance/check.py", str(build / "moat"), *CONFORMANCE_SUITES, "--", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            verdict, _, rest = line.strip().partition(" ")
            if verdict == "ok":
                tally.passed += 1
            elif verdict == "FAIL":
                tally.failures.append(rest.partition(":")[0])
            elif verdict == "SKIP":
                tally.skips[rest] += 1
    return process.returncode


def run_stage(name: str, stage: Callable[[Tally, Path], int], tally: Tally) -> None:
    print(f"==> {name}", flush=True)
    start, earlier_failures = time.monotonic(), len(tally.failures)
    with tempfile.TemporaryDirectory() as reports:
        status = stage(tally, Path(reports))
        for file in Path(reports).glob("*.xml"):
            tally.add_junit(file)
    # A crash leaves no report.
    if status != 0 and len(tally.failures) == earlier_failures:
        tally.failures.append(f"{name} ended with status {status}")
    print(f"==> {name} took {time.monotonic() - start:.0f} s", flush=True)


def main() -> int:
    tally = Tally()
    if sys.argv[1:] == ["--hip"]:
        build = Path("build-hip").resolve()
        run_stage("Kernels", partial(unit_tests, build, ["--label-regex", "gfx950|gpu"]), tally)
        run_stage("Compiled code", partial(python_tests, build, ["tests/hip"]), tally)
        if Path("/dev/kfd").exists():
            run_stage("Conformance", partial(conformance, build, ["--device", "hip"]), tally)
    else:
        build = Path("build").resolve()
        run_stage("Unit tests", partial(unit_tests, build, []), tally)
        run_stage("API and project tests", partial(python_tests, build, []), tally)
        run_stage("Conformance", partial(conformance, build, []), tally)
    for reason, count in tally.skips.items():
        print(f"SKIP {count}: {reason}")
    for failure in tally.failures:
        print(f"FAIL {failure}")
    print(f"{tally.passed} passed, {len(tally.failures)} failed")
    return int(bool(tally.failures))


if __name__ == "__main__":
    sys.exit(main())
