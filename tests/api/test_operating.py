"""Keys, logs and the operator's routes, on the real binary."""

import http.client
import json
import subprocess
from contextlib import closing

from harness import BINARY, ENDLESS, NANO, PATIENCE, ask, moat, serving, wait_until

SECRET = "Mirela"


def listed(server):
    return json.loads(server.text("/requests"))["requests"]


def test_json_logs_have_each_request_once_and_no_prompt_or_key(tmp_path, monkeypatch):
    key, admin_key = f"{SECRET}-client", f"{SECRET}-admin"
    monkeypatch.setenv("MOAT_API_KEY", key)
    with serving("--log-format", "json", "--log-level", "debug", "--admin-api-key", admin_key) as server:
        chat = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 3, "cache_salt": SECRET}
        reply = json.loads(ask(server, "POST", "/v1/chat/completions", chat, x_api_key=key, x_request_id="mine")[1])
        for status, path, body, sent_key in [
            (400, "/v1/completions", {"prompt": SECRET, "top_p": SECRET}, key),
            (400, "/v1/completions", {"prompt": "a", SECRET: 1}, key),
            (400, "/v1/completions", SECRET, key),
            (404, "/v1/completions", {"prompt": "a", "model": SECRET}, key),
            (404, f"/{SECRET}?key={key}", "", key),
            (401, "/v1/completions", chat, SECRET),
            (403, "/flush_cache", "", key),
        ]:
            assert ask(server, "POST", path, body, authorization=f"Bearer {sent_key}")[0] == status
        for path in "/server_info", "/metrics", "/requests":
            status, text = ask(server, "GET", path, x_api_key=admin_key)
            assert status == 200 and SECRET not in text

        out = tmp_path / "result.json"
        load = ("--api", "token-ids", "--input-tokens", 8, "--output-tokens", 2, "--requests", 1, "--concurrency", 1)
        assert moat("bench", f"http://127.0.0.1:{server.port}", *load, "--no-warm-up", "--output", out).returncode == 0
        assert "--context-length" in out.read_text() and SECRET not in out.read_text()

        server.process.terminate()
        server.process.wait(PATIENCE)
        assert SECRET not in server.log()
        lines = [json.loads(line) for line in server.log().splitlines()]
    assert all(line["time"].endswith("Z") and line["level"] and line["message"] for line in lines)
    [line] = [line for line in lines if line.get("id") == reply["id"]]
    wanted = {"client_id": "mine", "route": "/v1/chat/completions", "status": 200, "completion_tokens": 3}
    assert wanted.items() <= line.items() and 0 < line["first_token_seconds"] <= line["seconds"]
    assert [line["code"] for line in lines if line.get("status") == 401] == ["invalid_api_key"]


def test_an_empty_key_fails_the_start(monkeypatch):
    monkeypatch.setenv("MOAT_API_KEY", "")
    result = moat("serve", NANO, "--port", 0)
    assert result.returncode == 1 and "MOAT_API_KEY is empty" in result.stderr


def test_listening_beyond_loopback_warns_unless_there_is_a_key():
    def log(*flags):
        return moat("serve", "no-such-folder", "--port", 0, *flags).stderr

    assert "no API key" in log("--host", "0.0.0.0")
    assert "no API key" not in log("--host", "0.0.0.0", "--api-key", "k") + log()


def test_a_log_that_nobody_reads_does_not_stop_the_server():
    command = [BINARY, "serve", NANO, "--port", "0", "--context-length", "256", "--max-total-tokens", "1024"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        try:
            port = next(line for line in process.stderr if "Serving" in line).rsplit(":", 1)[1]
            with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)) as connection:
                for _ in range(1000):
                    connection.request("GET", "/nowhere")
                    assert connection.getresponse().read()
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_requests_are_listed_and_aborted_whether_they_run_or_wait(plain):
    running = plain.open(ENDLESS | {"n": 4})
    wait_until(lambda: plain.metric("moat:num_requests_running") == 4, "every slot is taken")
    waiting = plain.open(ENDLESS | {"prompt": "abc"})
    wait_until(lambda: plain.load() == 5, "one waits")
    first, second = listed(plain)
    assert (first["state"], len(first["sequences"]), first["route"]) == ("running", 4, "/v1/completions")
    assert (second["state"], second["prompt_tokens"], second["completion_tokens"]) == ("waiting", 3, 0)
    for connection, body in (waiting, {"rid": second["id"]}), (running, {"abort_all": True}):
        assert ask(plain, "POST", "/abort_request", body) == (200, '{"aborted":1}')
        with connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 409")
    wait_until(plain.holds_nothing, "everything is returned")
    assert listed(plain) == []


def test_a_flush_forgets_prefixes_and_spares_a_running_request(plain):
    def cached():
        usage = plain.complete(prompt="# flushed\n" * 20, max_tokens=1)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    cached()
    assert cached() > 0
    with plain.open(ENDLESS):
        wait_until(plain.load, "it runs")
        assert json.loads(ask(plain, "POST", "/flush_cache")[1])["freed_pages"] > 0
        assert cached() == 0 and len(listed(plain)) == 1
    wait_until(plain.holds_nothing, "everything is returned")


def test_the_deep_health_check_generates_a_token(plain):
    before = plain.metric("moat:request_queue_time_seconds_count")
    assert plain.text("/health_generate") == '{"status":"ok"}'
    assert plain.metric("moat:request_queue_time_seconds_count") == before + 1


def test_the_version_is_the_programs(plain):
    assert moat("--version").stdout.split() == ["moat", json.loads(plain.text("/version"))["version"]]
