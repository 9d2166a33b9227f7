"""`moat bench` over real sockets. Its arithmetic is tested in virtual time, in tests/loadgen."""

import json
import re
import signal
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BINARY, ENDLESS, NANO, PATIENCE, moat, serving, wait_until

KEY = "sk-not-for-files"
SHORT = ("--input-tokens", "500", "--output-tokens", "8", "--requests", "4", "--no-warm-up")


def url(server):
    return f"http://127.0.0.1:{server.port}"


def bench(tmp_path, *arguments):
    done = moat("bench", *arguments, "--output", tmp_path / "result.json")
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "result.json").read_text())


class ForgetfulModel(BaseHTTPRequestHandler):
    """Wants the key, and finds a pass code only in the last 3,000 characters."""

    def reply(self, body):
        is_allowed = self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(200 if is_allowed else 401)
        self.end_headers()
        self.wfile.write((body if is_allowed else f"refused {self.headers['Authorization']}").encode())

    def do_GET(self):
        self.reply(json.dumps({"data": [{"id": "forgetful"}], "motto": KEY}))

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        answer = "".join(re.findall(r"\d+", prompt[-3000:])) or "unknown"
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 1}
        chunk = {"choices": [{"delta": {"content": answer}, "finish_reason": "stop"}], "usage": usage}
        self.reply(f"data: {json.dumps(chunk)}\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def forgetful_server(certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), ForgetfulModel) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("api", ["chat", "completions", "token-ids"])
def test_lengths_are_those_asked_for(plain, tmp_path, api):
    result = bench(tmp_path, url(plain) + "/v1/", "--api", api, "--concurrency", "2", *SHORT)
    (run,) = result["runs"]
    assert (run["completed"], run["failed"], run["output_tokens"]) == (4, 0, 8)
    assert run["input_tokens"] == pytest.approx(500, rel=0 if api == "token-ids" else 0.1)
    assert moat("--version").stdout.split()[1] == result["server"]["version"]
    assert result["server"]["settings"]["--context-length"] == "4096"


def test_the_recorded_arguments_repeat_the_run_on_a_cold_cache(plain, tmp_path):
    first = bench(tmp_path, url(plain), "--api", "token-ids", *SHORT, "--input-tokens", "150-250")
    second = bench(tmp_path, *first["arguments"])
    assert second["runs"][0]["input_tokens"] == first["runs"][0]["input_tokens"]
    assert second["runs"][0]["cache_hit_rate"] == 0


def test_later_turns_find_their_history_cached(plain, tmp_path):
    assert bench(tmp_path, url(plain), "--api", "token-ids", *SHORT, "--turns", "3")["runs"][0]["cache_hit_rate"] > 0.4


def test_ctrl_c_closes_the_requests_and_leaves_a_result(plain, tmp_path):
    flags = [
        "--input-tokens",
        "20",
        "--output-tokens",
        str(ENDLESS["max_tokens"]),
        "--concurrency",
        "3",
        "--no-warm-up",
    ]
    command = [BINARY, "bench", url(plain), "--api", "token-ids", *flags, "--output", tmp_path / "result.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: plain.load() == 3, "the load has begun")
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["interrupted"]
    assert not result["runs"][0]["complete"]
    wait_until(plain.holds_nothing, "the requests are cancelled")


def test_log_probabilities_tell_rounding_from_a_fault(plain, tmp_path):
    record = tmp_path / "record.json"
    assert moat("bench", url(plain), "--record-logprobs", record).returncode == 0
    with serving("--kv-cache-dtype", "fp8", "--chunked-prefill-size", "64") as rounded:
        done = moat("bench", url(rounded), "--check-logprobs", record)
    assert done.returncode == 0, done.stdout

    (tmp_path / "model").mkdir()
    for file in NANO.iterdir():
        if file.name != "config.json":
            (tmp_path / "model" / file.name).symlink_to(file)
    config = json.loads((NANO / "config.json").read_text())
    config.get("text_config", config)["routed_scaling_factor"] *= 1e-3
    (tmp_path / "model" / "config.json").write_text(json.dumps(config))
    with serving(model=tmp_path / "model") as faulty:
        done = moat("bench", url(faulty), "--check-logprobs", record)
    assert (done.returncode, "Fault" in done.stdout) == (1, True), done.stdout


def test_retrieval_names_the_lengths_and_depths_that_fail():
    with forgetful_server() as address:
        assert moat("bench", address, "--api-key", KEY, "--retrieval", "500").returncode == 0
        done = moat("bench", address, "--api-key", KEY, "--retrieval", "500,4k")
    assert done.returncode == 1
    assert re.findall(r"(\d+) tokens, (\d+)% in: MISSED", done.stdout) == [("4000", "10"), ("4000", "50")]


def test_https_needs_a_trusted_certificate_and_the_key_stays_secret(tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", pem]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", pem], check=True, capture_output=True)
    with forgetful_server(pem) as address:
        assert "--ca-file" in moat("bench", address, "--api-key", KEY).stderr
        refusal = moat("bench", address, "--ca-file", pem, "--api-key", "sk-wrong").stderr
        assert "another key" in refusal
        assert "sk-wrong" not in refusal
        assert KEY not in json.dumps(bench(tmp_path, address, "--ca-file", pem, "--api-key", KEY, *SHORT))
        monkeypatch.setenv("MOAT_API_KEY", KEY)
        assert bench(tmp_path, address, "--ca-file", pem, *SHORT)["runs"][0]["completed"] == 4


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--concurrency", "2", "--request-rate", "1"], "cannot go with"),
        (["--burstiness", "0.5"], "needs --request-rate"),
        (["--input-tokens", "9-3"], "rising range"),
        (["--concurrency", "1,x"], "--concurrency"),
        (["--sharegpt", "absent.json"], "absent.json"),
        (["--check-logprobs", NANO / "config.json"], "--record-logprobs"),
        (["--input-tokens", "5000"], "the server takes 4096"),
    ],
)
def test_bad_flags_are_named(plain, flags, complaint):
    done = moat("bench", url(plain), *flags)
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


def test_every_flag_is_documented():
    page = (NANO.parents[1] / "docs" / "bench.md").read_text()
    flags = set(re.findall(r"--[a-z0-9-]+", moat("bench", "--help").stdout)) - {"--help"}
    assert flags
    assert {flag for flag in flags if f"`{flag}" not in page} == set()
