"""Starting, refusing to start, and stopping."""

import json
import os
import shutil
import signal
from contextlib import suppress

import pytest
from harness import DRAFT, ENDLESS, NANO, PATIENCE, moat, serving, wait_until


def assert_fails(result, *parts):
    *log, last = result.stderr.splitlines()
    assert result.returncode == 1 and last.startswith("moat: ") and all(line[:4].isdigit() for line in log), result
    assert all(part in last for part in parts), last


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        ((NANO, "--prot", 1), ("--prot", "--help")),
        ((NANO, "--device", "hip"), ("--device hip", "no HIP back end")),
        ((NANO, "--device", "cpu", "--kernels", "mma"), ("--kernels",)),
        ((NANO, "--tp-size", 3), ("--tp-size", "1, 2")),
        ((NANO, "--draft-model", NANO), ("draft",)),
        ((NANO, "--draft-model", DRAFT, "--num-speculative-tokens", 15), ("15 proposals",)),
        (("no-such-folder",), ("no-such-folder",)),
    ],
)
def test_a_bad_launch_fails_in_one_line(arguments, parts):
    assert_fails(moat("serve", "--port", 0, *arguments), *parts)


def test_a_port_in_use_fails_before_the_model_is_read(plain):
    assert_fails(moat("serve", "no-such-folder", "--port", plain.port), "in use", "--port")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_server_that_is_loading_says_so_and_can_be_stopped(tmp_path, stop):
    for name in "tiktoken.model", "tokenizer_config.json":
        os.mkfifo(tmp_path / name)  # reading one never ends

    def health():
        with suppress(OSError):
            return server.send("/health")

    with serving(model=tmp_path, waits=False) as server:
        wait_until(lambda: health() or server.process.poll() is not None, "the port is open")
        status, text = health()
        assert (status, json.loads(text)["error"]["code"]) == (503, "loading")
        server.process.send_signal(stop)
        assert server.process.wait(PATIENCE) == 0


def stream_through(signals, flags, max_tokens):
    """Returns a stream's bytes, with the signals sent once it has begun."""
    with serving(*flags) as server, server.open(ENDLESS | {"max_tokens": max_tokens, "stream": True}) as connection:
        stream = connection.makefile("rb")
        assert b"200" in stream.readline()
        for stop in signals:
            server.process.send_signal(stop)
        rest = stream.read()
        assert server.process.wait(PATIENCE) == 0
        return rest


def test_sigterm_lets_a_running_request_finish():
    assert b'"finish_reason":"length"' in stream_through([signal.SIGTERM], ("--shutdown-timeout", PATIENCE), 200)


def test_the_deadline_or_a_second_signal_ends_it_with_an_error():
    assert b"shutting_down" in stream_through([signal.SIGTERM], ("--shutdown-timeout", 0), 4000)
    assert b"shutting_down" in stream_through([signal.SIGINT, signal.SIGTERM], ("--shutdown-timeout", PATIENCE), 4000)


def test_the_log_has_no_prompt_or_reply():
    with serving("--log-level", "debug") as server:
        server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "My name is Mirela."}]})
        server.send("/v1/completions", {"prompt": "Mirela", "top_p": "Mirela"})
        wait_until(lambda: "status=400" in server.log() and "prompt_tokens" in server.log(), "both are logged")
        assert "Mirela" not in server.log()


def test_a_rehearsal_needs_only_a_config_and_says_what_it_is(tmp_path):
    shutil.copy(NANO / "config.json", tmp_path)
    with serving("--rehearse", "--tp-size", 2, model=tmp_path) as server:
        assert json.loads(server.text("/v1/models"))["data"][0]["rehearsal"] and "rehearsal" in server.log()
        chunks = server.stream("/v1/completions", {"prompt": [1, 2, 3], "max_tokens": 5, "ignore_eos": True})
        assert [len(chunk["choices"][0]["token_ids"]) for chunk in chunks] == [1] * 5
        status, text = server.send("/v1/completions", {"prompt": "text"})
        assert status == 400 and "tokenizer" in text
