"""Starts the real binary, named by MOAT_BINARY, on a free loopback port."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "conformance"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads spin, which is very slow on a busy machine

import numerics  # noqa: E402, F401
from chat import WEATHER  # noqa: E402, F401
from server import MODEL, Client  # noqa: E402

BINARY = Path(os.environ.get("MOAT_BINARY", ROOT / "build" / "moat")).resolve()
NANO = ROOT / "models" / "k3-nano"
DRAFT = ROOT / "models" / "k3-nano-dspark"
SMALL = ("--context-length", "4096", "--max-running-requests", "4", "--max-total-tokens", "16384")
PATIENCE = 120  # seconds; only a broken test waits this long
ENDLESS = {"prompt": "def f():", "max_tokens": 4000, "ignore_eos": True}


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid, name):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{name}:")[1].split()[0]) / 1024


def moat(*arguments, stdin=""):
    return subprocess.run([BINARY, *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=PATIENCE)


def ask(server, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)) as connection:
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        connection.request(method, path, data, {name.replace("_", "-"): value for name, value in headers.items()})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


class Server(Client):
    def __init__(self, model, flags, log_file, launcher):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            super().__init__(probe.getsockname()[1])
        self.log_file = log_file
        where = [model, "--port", str(self.port), "--served-model-name", MODEL]
        with log_file.open("w") as log:
            command = [*launcher, BINARY, "serve", *where, *SMALL, *flags]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def log(self):
        return self.log_file.read_text()

    def complete(self, **body):
        return self.post("/v1/completions", body | {"return_token_ids": True})

    def open(self, body):
        """Sends a completion request and returns its socket, unread."""
        data = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        head = b"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(data)
        connection.sendall(head + data)
        return connection

    def load(self):
        return self.metric("moat:num_requests_running") + self.metric("moat:num_requests_waiting")

    def holds_nothing(self):
        def held(pool, unit):
            spare = self.metric(f"moat:{pool}_free_{unit}") + self.metric(f"moat:{pool}_cached_{unit}")
            return self.metric(f"moat:{pool}_{unit}") - spare

        return self.load() == held("kv_cache", "pages") == held("recurrent", "states") == 0


@contextmanager
def serving(*flags, model=NANO, waits=True, launcher=(), fails=False):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(model, list(map(str, flags)), Path(folder) / "log", launcher)
        try:
            wait_until(lambda: not waits or server.ready() or server.process.poll() is not None, "the server is up")
            assert server.process.poll() is None, server.log()
            yield server
            server.process.terminate()
            assert (server.process.wait(PATIENCE) != 0) == fails, server.log()
        finally:
            server.process.kill()
            server.process.wait()
