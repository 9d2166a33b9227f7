"""Prints the server's CPU time and peak memory for each kind of large request, at a usual size and at ten times that.

All but stop strings go to /tokenize, which reads and renders a request as the generating routes do, but runs no model.

usage: python tests/api/scaling.py [MODEL]
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import NANO, cpu_seconds, memory_mib, serving

MIN_SECONDS = 0.3  # of CPU time for each figure, since the clock ticks every 10 ms


def user(text):
    return {"role": "user", "content": text}


def tool(number):
    properties = {f"p{i}": {"type": "string", "description": "What to look for."} for i in range(10)}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": f"f{number}", "parameters": parameters}}


def calls_and_results(count):
    function = {"name": "f", "arguments": '{"path": "a.txt"}'}
    calls = [{"id": f"c{i}", "type": "function", "function": function} for i in range(count)]
    results = [{"role": "tool", "tool_call_id": f"c{i}", "content": "Done."} for i in reversed(range(count))]
    return [user("Go"), {"role": "assistant", "tool_calls": calls}, *results]


# Each has the usual size, and makes a body of any size.
KINDS = {
    "bytes of prose": (400_000, lambda size: {"prompt": "The fox ran past 42 dogs. " * (size // 26)}),
    "bytes of one letter": (400_000, lambda size: {"prompt": "a" * size}),
    "bytes of spaces": (400_000, lambda size: {"prompt": " " * size}),
    "turns": (1000, lambda size: {"messages": [user("Go on."), {"role": "assistant", "content": "Yes."}] * size}),
    "tools": (128, lambda size: {"messages": [user("Go")], "tools": [tool(i) for i in range(size)]}),
    "calls in one turn": (1000, lambda size: {"messages": calls_and_results(size)}),
    "metadata keys": (10_000, lambda size: {"messages": [user("Go")], "metadata": dict.fromkeys(range(size), "a")}),
    "stop strings of 1 KiB": (25, lambda size: {"prompt": "a", "stop": [f"{i:a>1024}" for i in range(size)]}),
}


def measure(model, body):
    """Returns milliseconds and MiB. A fresh server has no freed memory to use again."""
    path, body = ("/v1/completions", body | {"max_tokens": 1}) if "stop" in body else ("/tokenize", body)
    with serving("--threads", 1, model=model) as server:
        pid = server.process.pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        resident, start, count = memory_mib(pid, "VmRSS"), cpu_seconds(pid), 1
        server.text(path, body)
        peak = memory_mib(pid, "VmHWM") - resident
        while cpu_seconds(pid) - start < MIN_SECONDS:
            server.text(path, body)
            count += 1
        return 1000 * (cpu_seconds(pid) - start) / count, peak


def short_requests_beside_huge_ones(model):
    """Returns how many were served while four bodies of 4 MB were tokenised, the longest wait, and the time in all."""
    with serving("--threads", 1, model=model) as server, ThreadPoolExecutor(4) as pool:
        start, waits = time.monotonic(), []
        huge = [pool.submit(server.text, "/tokenize", KINDS["bytes of prose"][1](4_000_000)) for _ in range(4)]
        while not all(request.done() for request in huge):
            sent = time.monotonic()
            server.complete(prompt="a", max_tokens=1)
            waits.append(time.monotonic() - sent)
        assert all(request.result() for request in huge)
        return len(waits), max(waits), time.monotonic() - start


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else NANO
    for name, (size, make) in KINDS.items():
        usual, tenfold = (measure(model, make(n)) for n in (size, 10 * size))
        print(f"| {size:,} {name} | {usual[0]:.1f} | {tenfold[0]:.0f} | {usual[1]:.1f} | {tenfold[1]:.0f} |")
    count, wait, seconds = short_requests_beside_huge_ones(model)
    print(f"{count} short completions, the slowest in {wait:.2f} s, in the {seconds:.1f} s that four huge prompts took")
