"""Floods a server of its own, on loopback, with good and bad requests, and checks every reply and what is left after.

usage: python tests/api/soak.py [--requests N] [--streams N] [--waves N] [--seconds N]
"""

import argparse
import asyncio
import json
import random
import resource
import statistics
import time
from collections import Counter
from pathlib import Path

from harness import MODEL, PATIENCE, cpu_seconds, memory_mib, serving

KEY = "soak"
ADMIN = f"x-api-key: {KEY}\r\n"
# Two long replies outgrow this cache, and a dozen short ones fill it.
FLAGS = (
    *("--context-length", 1024, "--max-total-tokens", 1280, "--max-running-requests", 16, "--threads", 1),
    *("--speculative-algorithm", "NGRAM", "--admin-api-key", KEY, "--max-body-bytes", "256K", "--log-format", "json"),
    *("--prefix-cache-ram-size", "16MiB"),  # it grows to its limit, which must not pass for a leak
)
OTHER_CLIENTS = 32
COMPLETE = "/v1/completions"
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
SHORT = ["self", "sel", "retur", "impor", "clas", "rais", "els", "__ini", "self.na"]
LONG = ["0, " * 20, "-" * 30]  # they differ, or their replies would share pages
SHARED = "import os\n" * 7 + "imp"  # more than a page
SAFE_MARGIN = 1.0  # nats between the best two tokens, which the rounding of another batch size cannot close
MAX_GROWTH_MIB = 8  # from the first half of the run to the second


def message(method, path, body=b"", fields=""):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"{method} {path} HTTP/1.1\r\n{fields}Content-Length: {len(data)}\r\n\r\n".encode() + data


BAD = [
    (message("POST", COMPLETE, b'{"prompt": "a"'), 400),
    (message("POST", COMPLETE, b"[" * 500), 400),
    (message("POST", COMPLETE, b'{"prompt": "\xff\x00"}'), 400),
    (message("POST", COMPLETE, {"prompt": [2**31]}), 400),
    (message("POST", COMPLETE, {"prompt": "a", "n": 129, "stream": True}), 400),
    (message("POST", COMPLETE, {"prompt": "a" * 1100}), 400),
    (message("POST", COMPLETE, {"prompt": "a", "model": "other"}), 404),
    (message("POST", "/v1/chat/completions", {"messages": [{"role": "nobody"}]}), 400),
    (message("POST", COMPLETE, {"prompt": "a"}, "Origin: http://other.example\r\n"), 403),
    (message("POST", "/flush_cache", fields="x-api-key: wrong\r\n"), 401),
    (message("GET", "/nowhere"), 404),
    (b"POST /tokenize HTTP/1.1\r\nContent-Length: 999999\r\n\r\n", 413),
    (b"\x16\x03\x01 hello\r\n\r\n", 400),
]


class Connection:
    """Reconnects when it has been closed."""

    def __init__(self, port):
        self.port, self.reader, self.writer = port, None, None

    async def send(self, data):
        if self.writer is None:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**20)
        self.writer.write(data)

    async def head(self):
        return await self.reader.readuntil(b"\r\n\r\n")

    async def events(self):
        lines = (await self.reader.readuntil(b"\r\n0\r\n\r\n")).split(b"\n")
        *events, last = [line[6:] for line in lines if line.startswith(b"data: ")]
        assert last == b"[DONE]", last
        return [json.loads(event) for event in events]

    async def ask(self, data, status=200):
        await self.send(data)
        head = await self.head()
        body = await self.reader.readexactly(int(head.split(b"Content-Length: ")[1].split(b"\r")[0]))
        assert int(head[9:12]) == status, (data[:200], head, body)
        if b"Connection: close" in head:
            self.close()
        return body

    def close(self):
        if self.writer is not None:
            self.writer.close()
        self.writer = None


class Case:
    """A greedy request, and its reply from the idle server as far as no tie is near."""

    def __init__(self, server, prompt, max_tokens):
        self.body = GREEDY | {"prompt": prompt, "max_tokens": max_tokens}
        [choice] = server.complete(**self.body, logprobs=2, return_tokens_as_token_ids=True)["choices"]
        tops = [sorted(top.values()) for top in choice["logprobs"]["top_logprobs"]]
        safe = next((i for i, top in enumerate(tops) if top[-1] - top[-2] < SAFE_MARGIN), max_tokens)
        self.expected = choice["token_ids"][:safe]

    def check(self, chunks):
        """Returns how many tokens were compared."""
        tokens = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
        assert tokens[: len(self.expected)] == self.expected and len(tokens) == self.body["max_tokens"], chunks
        assert chunks[-1]["choices"][0]["finish_reason"] == "length" and len({c["id"] for c in chunks}) == 1, chunks
        return len(self.expected)


class Soak:
    def __init__(self, server):
        self.server, self.random = server, random.Random(0)
        self.short = [case for prompt in SHORT if (case := Case(server, prompt, 2)).expected]
        self.shared, self.long = Case(server, SHARED, 2), [Case(server, prompt, 700) for prompt in LONG]
        assert len({case.expected[0] for case in self.short}) >= 4
        assert all(case.expected for case in [self.shared, *self.long])
        self.counts, self.compared_tokens, self.most_streams = Counter(), 0, 0
        self.mix = {
            self.whole: 20,
            self.stream: 10,
            self.salted: 0.5,
            self.chat: 0.5,
            self.hang_up: 8,
            self.aborted: 2,
            self.half_sent: 4,
            self.bad: 35,
            self.tokenize: 15,
            self.poll: 5,
            self.flush: 0.1,
        }

    async def whole(self, connection, case=None, more=None):
        case = case or self.random.choice(self.short)
        reply = await connection.ask(message("POST", COMPLETE, case.body | (more or {})))
        self.compared_tokens += case.check([json.loads(reply)])

    async def open_stream(self, connection, body):
        await connection.send(message("POST", COMPLETE, body | {"stream": True}))
        head = await connection.head()
        assert head.startswith(b"HTTP/1.1 200"), head
        return head

    async def end_stream(self, connection, *cases):
        events = await connection.events()
        for index, case in enumerate(cases):
            self.compared_tokens += case.check([event for event in events if event["choices"][0]["index"] == index])

    async def stream(self, connection):
        case = self.random.choice(self.short)
        await self.open_stream(connection, case.body)
        await self.end_stream(connection, case)

    async def salted(self, connection):
        await self.whole(connection, self.shared, {"cache_salt": str(self.random.randrange(40))})

    async def chat(self, connection):
        body = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none", "max_tokens": 1}
        reply = json.loads(await connection.ask(message("POST", "/v1/chat/completions", body)))
        assert reply["usage"]["completion_tokens"] == 1 and reply["model"] == MODEL, reply

    async def hang_up(self, connection):
        """At once, when it is queued, or when it has begun to reply."""
        body = GREEDY | {"prompt": "a", "max_tokens": 30}
        if self.random.random() < 0.5:
            await connection.send(message("POST", COMPLETE, body))
        else:
            await self.open_stream(connection, body)
            if self.random.random() < 0.3:
                await connection.reader.readuntil(b"data: ")
        connection.close()

    async def aborted(self, connection):
        head = await self.open_stream(connection, GREEDY | {"prompt": "a", "max_tokens": 30})
        body = {"rid": head.split(b"X-Request-Id: ")[1].split(b"\r")[0].decode()}
        operator = Connection(self.server.port)
        reply = json.loads(await operator.ask(message("POST", "/abort_request", body, ADMIN)))
        operator.close()
        last = (await connection.events())[-1]
        assert last["error"]["code"] == "aborted" if reply["aborted"] else last["choices"][0]["finish_reason"], last

    async def half_sent(self, connection):
        data = message("POST", COMPLETE, self.long[0].body)
        await connection.send(data[: self.random.randrange(1, len(data))])
        connection.close()

    async def bad(self, connection):
        assert json.loads(await connection.ask(*self.random.choice(BAD)))["error"]["message"]

    async def tokenize(self, connection):
        text = str(self.random.random())
        reply = await connection.ask(message("POST", "/tokenize", {"prompt": text}))
        assert json.loads(reply)["tokens"] == list(text.encode())

    async def poll(self, connection):
        [path] = self.random.choices(["/health", "/v1/models", "/metrics", "/requests"], [20, 20, 5, 1])
        await connection.ask(message("GET", path, fields=ADMIN))

    async def flush(self, connection):
        await connection.ask(message("POST", "/flush_cache", fields=ADMIN))

    async def work(self, kinds):
        connection = Connection(self.server.port)
        for kind in kinds:
            await kind(connection)
            self.counts[kind.__name__] += 1
        connection.close()

    async def wave(self, requests, streams):
        """Streams gather behind a request that fills the cache. It hangs up, and they run among all the rest."""
        pair, blocker, *held = (Connection(self.server.port) for _ in range(2 + streams + streams // 10))
        cases = self.random.choices(self.short, k=len(held))
        await self.open_stream(pair, self.long[0].body | {"prompt": LONG})  # one will be preempted
        await self.open_stream(blocker, self.long[0].body | {"n": 128})
        await asyncio.gather(*(self.open_stream(connection, case.body) for connection, case in zip(held, cases)))
        lister = Connection(self.server.port)
        listed = json.loads(await lister.ask(message("GET", "/requests", fields=ADMIN)))
        self.most_streams = max(self.most_streams, len(listed["requests"]))
        blocker.close()
        lister.close()

        kinds = iter(self.random.choices(list(self.mix), list(self.mix.values()), k=requests - len(held) - 2))
        await asyncio.gather(
            *map(self.end_stream, held, cases),
            self.end_stream(pair, *self.long),
            *(self.work(kinds) for _ in range(OTHER_CLIENTS)),
        )
        for connection in pair, *held:
            connection.close()
        self.counts.update(stream=len(held) + 1, hang_up=1)

    async def run(self, requests, streams, waves):
        """Returns the server's resident memory after each wave."""
        pid, samples = self.server.process.pid, []
        files = open_files(pid)
        for _ in range(waves):
            await self.wave(requests // waves, streams)
            async with asyncio.timeout(PATIENCE):
                while not (self.server.holds_nothing() and open_files(pid) <= files):
                    await asyncio.sleep(0.02)
            samples.append(memory_mib(pid, "VmRSS"))
        return samples


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def soak(requests, streams, waves, seconds):
    """Returns the figures of a run that passed."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    start, own_start = time.monotonic(), time.process_time()
    with serving(*FLAGS) as server:
        run = Soak(server)
        memory = asyncio.run(asyncio.wait_for(run.run(requests, streams, waves), seconds))
        figures = {
            "requests": run.counts.total(),
            "kinds": dict(run.counts),
            "most_open_streams": run.most_streams,
            "compared_tokens": run.compared_tokens,
            "preemptions": server.metric("moat:num_preemptions_total"),
            "cancellations": server.metric("moat:num_cancellations_total"),
            "resident_mib_after_each_wave": [round(mib, 1) for mib in memory],
            "server_cpu_seconds": cpu_seconds(server.process.pid),
            "client_cpu_seconds": round(time.process_time() - own_start, 1),
            "seconds": round(time.monotonic() - start),
        }
        faults = [line for line in map(json.loads, server.log().splitlines()) if line["level"] == "error"]
    assert not faults, faults[:5]
    assert run.most_streams >= streams and figures["preemptions"] > 0 and figures["cancellations"] > 0, figures
    growth = statistics.median(memory[waves // 2 :]) - statistics.median(memory[: waves // 2])
    assert growth < MAX_GROWTH_MIB, figures
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--streams", type=int, default=1000, help="open at once, in each wave")
    parser.add_argument("--waves", type=int, default=10, help="at least 2; the server must hold nothing after each")
    parser.add_argument("--seconds", type=float, default=1800, help="the run fails if it takes longer")
    print(json.dumps(soak(**vars(parser.parse_args())), indent=2))
