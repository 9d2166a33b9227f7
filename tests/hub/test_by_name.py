"""Commands that are given a model's name."""

import threading

from harness import NANO, SMALL, moat, serving, wait_until

QUESTION = ("What is 37 + 58?", "--temperature", "0", "--device", "cpu", "--threads", "1", *SMALL)


def test_a_model_and_its_draft_are_fetched_at_their_revisions(hub):
    hub.commits["acme/nano", "v1"] = hub.commit
    hub.commits["acme/draft", "v2"] = hub.commits["acme/draft", "main"]
    for model in ("acme/nano", "acme/draft"):
        hub.publish(model, {"config.json": b"not this one"})
    draft = ("--draft-model", "acme/draft", "--speculative-draft-model-revision", "v2")
    result = moat("run", "acme/nano", *QUESTION, "--revision", "v1", *draft)
    assert "95" in result.stdout, result.stderr
    assert hub.downloads() == sorted([*hub.nano, "config.json", "model.safetensors"])


def test_ranks_fetch_once_and_keep_to_one_commit(hub):
    def move_the_branch(handler):
        hub.publish("acme/nano", {"config.json": b"not this one"})
        handler.send_file(hub.nano["model.safetensors.index.json"])

    hub.faults["index.json"] = [move_the_branch]
    result = moat("run", "acme/nano", *QUESTION, "--tp-size", "2")
    assert "95" in result.stdout, result.stderr
    assert hub.downloads() == sorted(hub.nano)


def test_weights_are_fetched_only_if_they_will_be_used(hub):
    for flags in (["--rehearse", "--tp-size", "2"], ["--load-format", "dummy"]):
        result = moat("run", "acme/nano", *QUESTION, "--max-tokens", "1", *flags)
        assert result.returncode == 0, result.stderr
    assert "--pp-size" in moat("run", "acme/nano", *QUESTION, "--pp-size", "100").stderr
    hub.publish("acme/other", hub.nano | {"config.json": b'{"architectures": ["Unheard"]}'})
    assert "Unheard" in moat("run", "acme/other", *QUESTION).stderr
    assert not any("safetensors" in name for name in hub.downloads())


def test_a_server_answers_health_checks_and_stops_cleanly_while_it_fetches(hub):
    asked = threading.Event()
    hub.faults["index.json"] = [lambda handler: (asked.set(), handler.rfile.read())]
    with serving("--device", "cpu", model="acme/nano", waits=False) as server:
        wait_until(asked.is_set, "the download has begun")
        assert server.send("/health")[0] == 503


def test_a_folder_comes_before_a_name(hub, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme" / "nano").symlink_to(NANO)
    assert "95" in moat("run", "acme/nano", *QUESTION).stdout
    assert "only to a model from the hub" in moat("run", "acme/nano", *QUESTION, "--revision", "v1").stderr
    for path in ("k3-nanno", "./acme/other", "a/b/c"):
        assert f"no model folder at {path};" in moat("run", path, *QUESTION).stderr
    assert hub.requests == []
    message = moat("run", "acme/other", *QUESTION).stderr
    assert "no model folder at acme/other" in message and "check the name" in message
