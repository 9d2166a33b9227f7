"""Finds the ranks of a server that the test started, and watches them end."""

import json
import os
import re
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import ENDLESS, PATIENCE, wait_until

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
CPU = ("--device", "cpu")
QUESTION = "What is 37 + 58?"


def processes(server):
    """The process of each rank, in order."""
    return [int(process) for process in re.findall(r"Started rank \d+ \(process (\d+)", server.log())]


def stat(process):
    """The fields of /proc/PID/stat from the state on; none if the process has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        return [] if fields[0] == "Z" else fields
    return []


def cpu_seconds(process):
    return sum(map(int, stat(process)[11:13])) / os.sysconf("SC_CLK_TCK")


def wait_for_end(server):
    """Returns the exit status, once no rank is left."""
    status = server.process.wait(PATIENCE)
    wait_until(lambda: not any(map(stat, processes(server))), "every rank has ended")
    return status


@contextmanager
def mid_stream(server, max_tokens=4000):
    """The rest of a stream that has sent its first token."""
    with server.open(ENDLESS | {"max_tokens": max_tokens, "stream": True}) as connection:
        stream = connection.makefile("rb")
        assert any(line.startswith(b"data:") for line in stream)
        yield stream


def assert_signal_stops_all(server, rank, signal, cause):
    with mid_stream(server) as stream:
        os.kill(processes(server)[rank], signal)
        assert any(b"engine_failed" in line for line in stream), server.log()
    status, text = server.send("/health")
    assert status == 503 and f"rank {rank} " in json.loads(text)["error"]["message"]
    assert wait_for_end(server) != 0
    assert len(re.findall(rf"Stopping all ranks: rank {rank} \(.*\) {cause}", server.log())) == 1, server.log()


def answer(server):
    body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
    return server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
