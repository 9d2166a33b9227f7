"""The prefix cache on disk, through restarts and every kind of damage. A float64 model judges each reply."""

import json
import resource
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import PATIENCE, ask, moat, numerics, serving, wait_until

from checkpoint import model_tensors, write_checkpoint

SAMPLE = Path(__file__).with_name("prefix-cache-v1")
# One layer of each kind with one head, so that a prefix is small.
CONFIG = json.loads((SAMPLE / "config.json").read_text())
PROMPT, CACHED = numerics.excerpt(1, 200), 192


def write_model(folder, seed):
    write_checkpoint(CONFIG, model_tensors(CONFIG, seed), folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("weights") / "model", 0)


@contextmanager
def serving_from(folder, model, *flags, **options):
    with serving("--threads", 1, "--prefix-cache-dir", folder, *flags, model=model, **options) as server:
        yield server


def cached_tokens(server, model, prompt=PROMPT, **options):
    scored, usage = numerics.generate(server, prompt, 32, seed=1, **options)
    numerics.compare(model, [scored])
    return usage["prompt_tokens_details"]["cached_tokens"]


def settle(server):
    wait_until(lambda: server.metric("moat:prefix_transfers") == 0, "every copy has ended")


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "made" / "here"
    with serving_from(folder, model) as server:
        assert cached_tokens(server, model) == 0
    return folder


@pytest.fixture
def folder(original, tmp_path):
    """It holds PROMPT."""
    return shutil.copytree(original, tmp_path / "prefixes")


def test_a_prefix_outlives_a_restart_for_its_own_salt_until_a_flush(folder, model):
    with serving_from(folder, model) as server:
        assert cached_tokens(server, model, cache_salt="a secret salt") == 0
        assert cached_tokens(server, model) == server.metric("moat:prefix_tier_hits_total", tier="disk") == CACHED
        assert server.metric("moat:prefix_tier_read_bytes_total", tier="disk") == 3 * 64 * 1152 + 67_840
        assert str(folder) not in server.text("/server_info")
    assert not any(b"a secret salt" in file.read_bytes() for file in folder.glob("*/*"))
    with serving_from(folder, model) as server:
        assert cached_tokens(server, model, cache_salt="a secret salt") == CACHED
        assert ask(server, "POST", "/flush_cache")[0] == 200
        assert [file.stat().st_size for file in folder.glob("*/*.data")] == [0, 0]


def test_everything_is_private(original):
    paths = [original.parent, original, *original.rglob("*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {(True, 0o700), (False, 0o600)}


def test_version_1_still_opens(model, tmp_path):
    """The sample is what the first server of this format left after a prompt of PROMPT[:70]. Never make it again."""
    with serving_from(shutil.copytree(SAMPLE, tmp_path / "prefixes"), model) as server:
        assert cached_tokens(server, model, PROMPT[:70]) == 64, server.log()


def test_sigterm_saves_a_request_that_it_cuts_short(model, tmp_path):
    body = {"prompt": PROMPT[:10], "max_tokens": 4000, "ignore_eos": True, "stream": True, "return_token_ids": True}
    tokens = PROMPT[:10]
    with serving_from(tmp_path, model, "--shutdown-timeout", 0) as server, server.open(body) as connection:
        has_stopped = False
        for line in connection.makefile("rb"):
            if line.startswith(b"data: {"):
                tokens += [token for choice in json.loads(line[6:]).get("choices", []) for token in choice["token_ids"]]
            if len(tokens) > 300 and not has_stopped:
                has_stopped = True
                server.process.terminate()
        server.process.wait(PATIENCE)
    with serving_from(tmp_path, model) as server:
        # A prompt this short has no snapshot. The reply's last may follow tokens that were never sent.
        assert server.metric("moat:prefix_tier_bytes", tier="disk") >= 4 * 64 * 1152 + 67_840


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 0x40
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda rank: flip(rank / "pages.data", 100_001), "its checksum differs"),
        (lambda rank: flip(rank / "states.data", -1), "its checksum differs"),
        (lambda rank: flip(rank / "pages.index", 500), "skips 1 damaged entries"),
        (lambda rank: flip(rank / "states.index", 12), "another version"),
        (lambda rank: (rank / "pages.data").write_bytes(b"torn"), "is torn or corrupt"),
    ],
)
def test_damage_costs_one_miss(folder, model, damage, complaint):
    damage(folder / "rank-0")
    with serving_from(folder, model) as server:
        assert cached_tokens(server, model) == 0
        assert complaint in server.log()
    with serving_from(folder, model) as server:
        assert cached_tokens(server, model) == CACHED


def test_weights_swapped_in_place_miss_though_sizes_and_times_are_the_same(folder, model, tmp_path):
    own, other = shutil.copytree(model, tmp_path / "own"), write_model(tmp_path / "other", 1)
    memo = folder / "weights.digests"
    memo.unlink()
    newest = max(file.stat().st_ctime for file in own.iterdir())
    wait_until(lambda: (memo.touch() or memo.stat().st_ctime) > newest + 3, "the weights are old enough to remember")
    with serving_from(folder, own) as server:
        assert cached_tokens(server, own) == CACHED
    assert memo.stat().st_size > 0

    for shard in own.glob("*.safetensors"):
        assert shard.stat().st_size == (other / shard.name).stat().st_size
        shutil.copyfile(other / shard.name, shard)
        shutil.copystat(model / shard.name, shard)
    with serving_from(folder, own) as server:
        assert cached_tokens(server, other) == 0
        assert "it is for other weights" in server.log()


def test_another_cache_type_misses(folder, model):
    with serving_from(folder, model, "--kv-cache-dtype", "fp8") as server:
        assert numerics.generate(server, PROMPT, 1)[1]["prompt_tokens_details"]["cached_tokens"] == 0


def test_a_second_server_on_the_folder_does_without_it(folder, model):
    with serving_from(folder, model) as first, serving_from(folder, model, "--kv-cache-dtype", "fp8") as second:
        assert "another server is using" in second.log()
        assert numerics.generate(second, PROMPT, 1)[1]["prompt_tokens_details"]["cached_tokens"] == 0
        assert cached_tokens(first, model) == CACHED


def test_a_full_disk_costs_a_log_line_until_there_is_room(folder, model):
    """A limit on the size of files stands in for one, since mounting needs privileges."""
    prompts = [numerics.excerpt(10 + i, 200) for i in range(3)]
    with serving_from(folder, model) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (300_000, limits[1]))
        assert [cached_tokens(server, model, prompt) for prompt in prompts[:2]] == [0, 0]
        settle(server)
        assert server.metric("moat:prefix_tier_failures_total", tier="disk") >= 2
        assert server.log().count("cannot save to disk") == 1
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        cached_tokens(server, model, prompts[2])
    with serving_from(folder, model) as server:
        assert [cached_tokens(server, model, prompt) for prompt in (PROMPT, *prompts)] == [CACHED, 0, 0, CACHED]


def test_a_smaller_size_cuts_the_files_and_one_too_small_for_a_prefix_is_not_used(folder, model):
    with serving_from(folder, model, "--prefix-cache-disk-size", "100KB") as server:
        assert "does without the disk" in server.log()
    with serving_from(folder, model, "--prefix-cache-disk-size", "250KB") as server:
        assert sum(file.stat().st_size for file in folder.glob("rank-0/*")) < 250_000
        assert cached_tokens(server, model) == 0


def test_a_kill_during_writes_leaves_nothing_wrong_and_the_size_is_kept(model, tmp_path):
    limit, prompts = 2_000_000, [numerics.excerpt(20 + i, 200) for i in range(12)]
    flags = "--prefix-cache-disk-size", f"{limit}B", "--max-total-tokens", 1024, "--context-length", 1000
    flags += "--prefix-cache-ram-size", "3MB"

    def keep_asking(server):
        with suppress(Exception):
            while True:
                for prompt in prompts:
                    numerics.generate(server, prompt, 1)

    def is_overwriting(server):
        written = server.metric("moat:prefix_tier_written_bytes_total", tier="disk")
        return written > limit and server.metric("moat:prefix_transfers") > 0

    with ThreadPoolExecutor() as pool, serving_from(tmp_path, model, *flags, fails=True) as server:
        pool.submit(keep_asking, server)
        wait_until(lambda: is_overwriting(server), "old entries are being overwritten")
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
    assert sum(file.stat().st_size for file in tmp_path.glob("rank-0/*")) <= limit + 96
    with serving_from(tmp_path, model, *flags[:-2]) as server:
        replies = numerics.generate_together(server, prompts, 8)
        numerics.compare(model, [scored for scored, _ in replies])
        assert server.metric("moat:prefix_tier_hits_total", tier="disk") > 0


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (("--enable-hierarchical-cache", "--hicache-ratio", 9, "--hicache-size", 0.05), 50e6),
        (("--kv-offloading-backend", "native", "--kv-offloading-size", 0.125, "--tp-size", 2), 2**27),
    ],
)
def test_other_engines_sizes_keep_their_units(flags, size):
    with serving("--device", "cpu", "--threads", 1, *flags) as server:
        assert server.metric("moat:prefix_tier_capacity_bytes", tier="ram") == pytest.approx(size, rel=0.005)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--prefix-cache-dir", __file__), "is not a folder"),
        (("--prefix-cache-dir", "unused", "--prefix-cache-ram-size", "0"), "its tier in RAM"),
        (("--prefix-cache-disk-size", "1GiB"), "needs --prefix-cache-dir"),
        (("--prefix-cache-ram-size", "12"), "a size with a unit"),
    ],
)
def test_bad_flags_are_named(model, flags, complaint):
    done = moat("serve", model, "--port", 0, *flags)
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr
