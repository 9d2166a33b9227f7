"""./run.sh: what it installs and passes on, with stand-ins for the tools, and then the real thing."""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import openai
import pytest

ROOT = Path(__file__).resolve().parents[2]
NANO = "--model-path models/k3-nano"
DRAFT = "--speculative-algorithm DSPARK --speculative-draft-model-path models/k3-nano-dspark"


@pytest.fixture
def dry_run(tmp_path):
    """Runs a copy of the script on a system that lacks one package, or none."""
    checkout = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    shutil.copy(ROOT / "run.sh", checkout)
    (checkout / ".cache/xgrammar").mkdir(parents=True)
    shutil.copy(ROOT / "scripts/xgrammar.txt", checkout / ".cache/xgrammar")
    stand_ins = {
        "bin/cmake": "true",
        "bin/sudo": '"$@"',
        "bin/apt-get": 'echo "apt-get $*" >&2',
        "bin/dpkg-query": 'if [[ ${!#} == "$MISSING" ]]; then echo not-installed; else echo installed; fi',
        "build/moat": 'echo "$*"',
    }
    for name, body in stand_ins.items():
        (checkout / name).parent.mkdir(exist_ok=True)
        (checkout / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (checkout / name).chmod(0o755)

    def run(*flags, missing=""):
        env = os.environ | {"PATH": f"{checkout}/bin:{os.environ['PATH']}", "MISSING": missing}
        return subprocess.run(["./run.sh", *flags], cwd=checkout, env=env, capture_output=True, text=True, check=True)

    return run


@pytest.mark.parametrize(
    ("flags", "defaults"),
    [
        ("--port 1", f"{NANO} {DRAFT} "),
        ("--speculative-algorithm=NGRAM", f"{NANO} "),
        ("--model-path other", ""),
        ("--model=other", ""),
    ],
)
def test_flags_are_passed_on_and_replace_the_defaults(dry_run, flags, defaults):
    assert dry_run(*flags.split()).stdout == f"serve {defaults}{flags}\n"


def test_only_missing_packages_are_installed_and_they_are_named(dry_run):
    assert "apt-get" not in dry_run().stderr
    notice, _update, install, *_ = dry_run(missing="libfmt-dev").stderr.splitlines()
    assert notice.endswith("apt-get: libfmt-dev")
    assert install.startswith("apt-get install") and install.endswith(" libfmt-dev") and "cmake" not in install


@pytest.fixture
def client():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = subprocess.Popen([ROOT / "run.sh", "--port", str(port)], cwd=ROOT)
    try:
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", http_client=http) as client:
            deadline = time.monotonic() + 600
            while not is_healthy(client, port):
                assert server.poll() is None and time.monotonic() < deadline, "the server did not come up"
                time.sleep(0.2)
            yield client
        server.terminate()
        assert server.wait(30) == 0, "SIGTERM must reach the server itself"
    finally:
        server.kill()


def is_healthy(client, port):
    try:
        client.with_options(max_retries=0).get(f"http://127.0.0.1:{port}/health", cast_to=object)
    except openai.APIError:
        return False
    return True


def test_the_openai_client_streams_a_conversation_with_a_tool_call(client):
    properties = {"city": {"type": "string"}, "days": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]
    model = client.models.list().data[0].id
    messages = [{"role": "user", "content": "What is the weather in Paris and Oslo for 3 days?"}]

    def reply():
        with client.chat.completions.stream(model=model, messages=messages, tools=tools, temperature=0) as stream:
            return stream.until_done().current_completion_snapshot.choices[0].message

    message = reply()
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [
        {"city": "Paris", "days": 3},
        {"city": "Oslo", "days": 3},
    ]
    messages.append(message)
    for call, result in zip(message.tool_calls, ("18 C", "9 C"), strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert reply().content == "It is 18 C and 9 C."
