"""`moat download`, against a hub that misbehaves on request."""

import hashlib
import os
import pty
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import pytest
from filelock import FileLock
from harness import BINARY, NANO, PATIENCE, moat
from mock_hub import MockHub

SHARD = "model-00001-of-000002.safetensors"
DATA = (NANO / SHARD).read_bytes()
BLOB = hashlib.sha256(DATA).hexdigest()


def download(*arguments):
    result = moat("download", *arguments)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.removesuffix("\n"))


def refusal(*arguments):
    result = moat("download", *arguments)
    assert result.returncode == 1 and result.stdout == "", result
    return result.stderr.splitlines()[-1]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def ranges(hub):
    return [request.headers["Range"] for request in hub.requests if request.path.endswith(SHARD)]


def status(code, **headers):
    return lambda handler: handler.reply(code, b"a page of HTML", {k.replace("_", "-"): v for k, v in headers.items()})


def test_only_what_moat_reads_is_fetched_and_only_once(hub):
    folder = download("acme/nano")
    assert folder == hub.cache / "models--acme--nano" / "snapshots" / hub.commit
    assert contents(folder) == hub.nano and hub.downloads() == sorted(hub.nano)
    hub.requests.clear()
    assert download("acme/nano") == folder and len(hub.requests) == 1
    assert download("acme/nano", "--revision", hub.commit) == folder and len(hub.requests) == 1


def test_a_revision_may_be_a_branch_with_slashes(hub):
    commit = hub.publish("acme/nano", hub.nano | {"config.json": b"{}"}, "refs/pr/1")
    download("acme/nano")
    hub.requests.clear()
    folder = download("acme/nano", "--revision", "refs/pr/1")
    assert folder.name == commit == (hub.blobs.parent / "refs/refs/pr/1").read_text()
    assert contents(folder) == hub.nano | {"config.json": b"{}"} and hub.downloads() == ["config.json"]


def test_huggingface_hub_uses_what_moat_fetched(hub):
    folder = download("acme/nano")
    hub.requests.clear()
    options = {"cache_dir": hub.cache, "endpoint": hub.url, "allow_patterns": list(hub.nano)}
    assert Path(huggingface_hub.snapshot_download("acme/nano", local_files_only=True, **options)) == folder
    assert Path(huggingface_hub.snapshot_download("acme/nano", **options)) == folder and hub.downloads() == []
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert scan.warnings == [] and scan.size_on_disk == sum(map(len, hub.nano.values()))
    assert [set(repo.refs) for repo in scan.repos] == [{"main"}]


@pytest.mark.parametrize("keeps_listings", [True, False], ids=["new", "old"])
def test_moat_uses_what_huggingface_hub_fetched(hub, monkeypatch, keeps_listings):
    options = {"cache_dir": hub.cache, "endpoint": hub.url, "allow_patterns": list(hub.nano)}
    folder = Path(huggingface_hub.snapshot_download("acme/nano", **options))
    if not keeps_listings:
        shutil.rmtree(hub.blobs.parent / "trees")
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert download("acme/nano") == folder and hub.requests == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert download("acme/nano") == folder and hub.requests and hub.downloads() == []


def test_it_waits_for_the_lock_of_huggingface_hub(hub):
    with FileLock(hub.cache / ".locks" / "models--acme--nano" / f"{BLOB}.lock"):
        process = subprocess.Popen([BINARY, "download", "acme/nano"], stderr=subprocess.PIPE, text=True)
        assert any(f"another process that is fetching {SHARD}" in line for line in process.stderr)
        (hub.blobs / BLOB).write_bytes(DATA)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and SHARD not in hub.downloads()
    assert contents(download("acme/nano")) == hub.nano


def test_processes_that_start_together_fetch_each_file_once(hub):
    processes = [subprocess.Popen([BINARY, "download", "acme/nano"]) for _ in range(4)]
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    assert hub.downloads() == sorted(hub.nano) and contents(download("acme/nano")) == hub.nano


def test_a_download_goes_on_after_each_kind_of_passing_failure(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    hub.faults["/revision/main"] = [status(429, Retry_After=1)]
    hub.faults[SHARD] = [
        lambda handler: handler.send_file(DATA, cut_at=1000),
        status(503),
        lambda handler: handler.reply(200, DATA, cut_at=300_000),  # the range is ignored
        lambda handler: handler.rfile.read(),  # silent until moat hangs up
    ]
    assert contents(download("acme/nano")) == hub.nano
    assert ranges(hub)[:5] == [None, "bytes=1000-", "bytes=1000-", "bytes=300000-", "bytes=300000-"]


def test_a_killed_download_goes_on_where_it_stopped(hub):
    hub.faults[SHARD] = [lambda handler: (handler.send_file(DATA, cut_at=123_456), handler.rfile.read())]
    partial = hub.blobs / f"{BLOB}.incomplete"
    with subprocess.Popen([BINARY, "download", "acme/nano"]) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size == 123_456):
            time.sleep(0.01)
        process.kill()
    assert contents(download("acme/nano")) == hub.nano
    assert ranges(hub) == [None, "bytes=123456-"] and not partial.exists()


@pytest.mark.parametrize(
    ("name", "held"),
    [(f"{BLOB}.incomplete", b"wrong"), (f"{BLOB}.incomplete", DATA + b"more"), (BLOB, DATA[:100])],
    ids=["wrong part", "long part", "short blob"],
)
def test_damage_in_the_cache_is_mended(hub, name, held):
    hub.blobs.mkdir(parents=True)
    (hub.blobs / name).write_bytes(held)
    assert contents(download("acme/nano")) == hub.nano


@pytest.mark.parametrize("name", [SHARD, "config.json"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda old: old[:-1] + b"!", "checksum"), (lambda old: old[:-1], "checksum"), (lambda old: old * 2, "more")],
)
def test_a_wrong_file_is_not_kept(hub, name, change, cause):
    hub.faults[f"/{name}"] = [lambda handler: handler.reply(200, change(hub.nano[name]))]
    message = refusal("acme/nano")
    assert name in message and cause in message
    assert not (hub.blobs.parent / "snapshots" / hub.commit / name).exists()
    assert contents(download("acme/nano")) == hub.nano


def test_free_disk_is_checked_before_any_shard_is_fetched(hub):
    next(entry for entry in hub.listings[hub.commit] if entry["path"] == SHARD)["size"] = 1 << 44
    if shutil.disk_usage(hub.cache.parents[1]).free >= 1 << 44:
        pytest.skip("this disk has room for the largest file")
    assert "needs 16.0 TiB more" in refusal("acme/nano")
    assert not any(name.endswith(".safetensors") for name in hub.downloads())


@pytest.mark.parametrize(
    "change",
    [
        {"path": "../../../../escaped"},
        {"path": "a/../../../../../escaped"},
        {"path": "{tmp_path}/escaped"},
        {"path": "config.json\0"},
        {"oid": "../../../../escaped"},
        {"lfs": {"oid": "../../../../escaped".rjust(64, "/")}},
        {"size": -1},
    ],
    ids=str,
)
def test_a_listing_cannot_lead_out_of_the_cache(hub, tmp_path, change):
    entry = next(entry for entry in hub.listings[hub.commit] if entry["path"] == "config.json")
    entry.update({key: value.format(tmp_path=tmp_path) if key == "path" else value for key, value in change.items()})
    assert "cannot use the list of files" in refusal("acme/nano")
    assert list(tmp_path.iterdir()) == []


def test_nor_can_a_commit_a_revision_or_an_index(hub, tmp_path):
    hub.faults["/revision/main"] = [lambda handler: handler.reply(200, b'{"sha": "../../../../escaped"}')]
    assert "named no commit" in refusal("acme/nano")
    assert "is not a branch" in refusal("acme/nano", "--revision", "../../../../escaped")
    index = b'{"weight_map": {"a": "../../../../escaped"}}'
    hub.publish("acme/nano", hub.nano | {"model.safetensors.index.json": index})
    assert "outside its folder" in refusal("acme/nano")
    assert list(tmp_path.rglob("escaped*")) == []


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2"], ids=["another port", "another host"])
def test_the_token_goes_only_to_the_endpoint(hub, monkeypatch, address):
    hub.token = "hf_secret"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    with MockHub(address) as store:
        store.faults["/signed"] = [lambda handler: handler.send_file(DATA, cut_at=5), lambda h: h.send_file(DATA)]
        hub.faults[SHARD] = [status(302, Location=f"{store.url}/signed")] * 2
        hub.faults["/revision/main"] = [status(307, Location=f"/api/models/acme/nano/revision/{hub.commit}")]
        hub.link_url = store.url
        assert contents(download("acme/nano")) == hub.nano
        seen = [(path, headers["Range"], headers["Authorization"]) for _, path, headers in store.requests]
        assert seen == [("/signed", None, None), ("/signed", "bytes=5-", None)]


def test_a_redirect_cannot_read_a_local_file(hub):
    hub.faults["/revision/main"] = [status(302, Location=(NANO / "config.json").as_uri())] * 3
    assert '"file"' in refusal("acme/nano")


def test_the_token_comes_from_the_environment_or_else_its_file(hub, monkeypatch):
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in refusal("acme/nano")
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_bytes(b"hf_secret\r\n")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    message = refusal("acme/nano")
    assert "the token gives access" in message and "hf_wrong" not in message
    monkeypatch.setenv("HF_TOKEN", "hf_secret\r\nX-Other: header")
    assert "no token has" in refusal("acme/nano")
    monkeypatch.delenv("HF_TOKEN")
    download("acme/nano", "--no-weights")


def test_the_cache_is_where_huggingface_hub_would_put_it(hub, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name, value, cache in [
        ("HOME", str(tmp_path), ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "~/a", "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HF_HUB_CACHE", str(tmp_path / "c d"), "c d"),
    ]:
        monkeypatch.setenv(name, value)
        assert download("acme/nano", "--no-weights").parents[2] == tmp_path / cache
    assert download("acme/nano", "--no-weights", "--download-dir", tmp_path / "e").parents[2] == tmp_path / "e"
    assert "cannot write" in refusal("acme/nano", "--download-dir", NANO / "config.json")


def test_offline_it_names_what_is_missing(hub, monkeypatch):
    download("acme/nano", "--no-weights")
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert "lacks model.safetensors.index.json, and HF_HUB_OFFLINE" in refusal("acme/nano")
    assert "HF_HUB_OFFLINE" in refusal("acme/draft") and hub.requests == []


def test_without_the_hub_the_last_whole_commit_is_used(hub):
    folder = download("acme/nano")
    hub.publish("acme/nano", hub.nano | {SHARD: b"new weights"})
    hub.faults[SHARD] = [status(404)]
    assert "status 404" in refusal("acme/nano")
    hub.faults["/revision/main"] = [status(503)]
    assert download("acme/nano") == folder


def test_errors_name_the_remedy(hub):
    assert "check the name" in refusal("acme/other")
    assert "check the revision" in refusal("acme/nano", "--revision", "v2")
    assert "neither a folder nor a name" in refusal("../acme/nano")
    hub.publish("acme/pickled", {"config.json": b"{}", "pytorch_model.bin": b"?"})
    assert "has no model.safetensors" in refusal("acme/pickled")
    hub.publish("acme/gguf", {"model.gguf": b"?"})
    assert "has no config.json" in refusal("acme/gguf")
    hub.faults["/revision/main"] = [status(403, X_Error_Code="GatedRepo")]
    assert "accept the model's terms" in refusal("acme/nano")
    next(entry for entry in hub.listings[hub.commit] if "lfs" in entry)["lfs"]["oid"] = "*" * 64
    assert "accept its terms" in refusal("acme/nano")


def test_progress_is_lines_in_a_log_and_a_bar_on_a_terminal(hub, tmp_path):
    log = moat("download", "acme/nano").stderr
    assert log.count("fetching [") > 3 and "\r" not in log

    drawn = threading.Event()

    def trickle(handler):
        handler.send_file(DATA, cut_at=0)
        sent = 0
        while sent < len(DATA) and not drawn.wait(0.02):
            sent += handler.wfile.write(DATA[sent : sent + 2000])
        handler.wfile.write(DATA[sent:])

    hub.faults[SHARD] = [trickle]
    screen, terminal = pty.openpty()
    with subprocess.Popen([BINARY, "download", "acme/nano", "--download-dir", tmp_path / "other"], stderr=terminal):
        os.close(terminal)
        text = b""
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):
            while piece := stream.read(4096):
                if b"\r\033[Kfetching [" in (text := text + piece):
                    drawn.set()
    assert drawn.is_set() and text.endswith(b"\r\033[K")


def test_a_folder_in_the_cache_is_verified_by_its_links(hub):
    folder = download("acme/nano")
    assert "6 of 6 files match" in moat("download", folder).stdout
    (hub.blobs / BLOB).write_bytes(DATA[:-1] + bytes([DATA[-1] ^ 1]))
    result = moat("download", folder)
    assert result.returncode == 1 and f"DIFFERS  {SHARD}: remove {hub.blobs / BLOB} " in result.stdout
    (hub.blobs / BLOB).unlink()
    assert f"MISSING  {SHARD}" in moat("download", folder).stdout
    assert contents(download("acme/nano")) == hub.nano


def test_a_local_folder_of_huggingface_hub_is_verified_by_its_records(hub, tmp_path):
    folder = tmp_path / "local"
    huggingface_hub.snapshot_download("acme/nano", endpoint=hub.url, local_dir=folder, allow_patterns=list(hub.nano))
    assert "6 of 6 files match" in moat("download", folder).stdout


def test_any_folder_is_verified_by_its_lengths_or_against_the_hub(hub, tmp_path):
    folder = shutil.copytree(NANO, tmp_path / "copy")
    assert "6 of 6 files match" in moat("download", folder, "--against", "acme/nano").stdout
    (folder / SHARD).write_bytes(DATA[:-1] + bytes([DATA[-1] ^ 1]))
    (folder / "tiktoken.model").unlink()
    assert "0 of 5 files match a checksum. For the others, add --against" in moat("download", folder).stdout
    result = moat("download", folder, "--against", "acme/nano")
    assert result.returncode == 1 and "2 of 6 files are missing or differ" in result.stdout
    (folder / SHARD).write_bytes(DATA[:-1])
    result = moat("download", folder)
    assert result.returncode == 1 and "is truncated" in result.stderr and hub.downloads() == []
