"""Starting ranks, and refusing to."""

import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import time

import pytest
from harness import BINARY, DRAFT, NANO, PATIENCE, SMALL, Client, moat, numerics, serving, wait_until
from ranks import CPU, MPIRUN, QUESTION, answer, cpu_seconds, mid_stream, processes, wait_for_end

import dense
import tiers


def test_a_launch_line_for_another_engine_serves_on_the_default_port(tmp_path):
    line = (
        f"serve --model-path {NANO} --served-model-name test --tensor-parallel-size 4 --max-model-len 1000000"
        f" --reasoning-parser kimi-k3 --speculative-algorithm block --draft-model {DRAFT}"
    )
    log_file = tmp_path / "log"
    with log_file.open("w") as log:
        # The variable keeps the ranks off any GPU, with no flag added to the line.
        process = subprocess.Popen([BINARY, *line.split()], stderr=log, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    try:
        wait_until(lambda: "http://127.0.0.1:8119" in log_file.read_text() or process.poll() is not None, "it is up")
        assert process.poll() is None, log_file.read_text()
        server = Client(8119)
        assert "95" in answer(server) and server.metric("moat:spec_decode_num_drafts_total") > 0
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
    assert log_file.read_text().count("the model is ready") == 1


@pytest.mark.parametrize(
    ("flags", "check"),
    [
        (("--tp-size", 4, "--chunked-prefill-size", 200), "prefill"),
        (("--tp-size", 2, "--pp-size", 2, "--dcp-size", 2, "--draft-model", DRAFT), "batched_decode"),
    ],
)
def test_ranks_agree_with_the_reference(flags, check):
    with serving(*CPU, *flags) as server:
        assert getattr(numerics, check)(server, NANO)


def test_ranks_restore_prefixes_from_ram_and_from_disk(tmp_path):
    conversations = tiers.Conversations(lambda _, scored: numerics.compare(NANO, scored))
    for check in conversations.from_ram, conversations.from_disk:
        with serving(*CPU, "--tp-size", 2, "--dcp-size", 2, *tiers.flags(tmp_path)) as server:
            assert check(server)


def test_ranks_of_a_dense_model_agree_with_transformers(tmp_path):
    model = dense.random_checkpoint("qwen3-tiny", tmp_path)
    with serving(*CPU, "--tp-size", 2, "--pp-size", 2, "--chunked-prefill-size", 200, model=model) as server:
        assert dense.prefill(server, dense.read_golden("qwen3-tiny"))


def test_ranks_accept_alike_when_a_request_has_no_seed():
    with serving(*CPU, "--tp-size", 2, "--draft-model", DRAFT, "--disable-speculative-trimming") as server:
        body = {"prompt": "def f", "max_tokens": 40, "temperature": 1, "n": 2, "ignore_eos": True, "logprobs": 0}
        for choice in server.post("/v1/completions", body | {"return_token_ids": True})["choices"]:
            # Ranks that drew apart would have gone on from different tokens.
            again = {"prompt": list(b"def f") + choice["token_ids"], "max_tokens": 0, "echo": True, "logprobs": 0}
            scores = server.post("/v1/completions", again)["choices"][0]["logprobs"]["token_logprobs"][-40:]
            assert scores == pytest.approx(choice["logprobs"]["token_logprobs"], abs=0.2)
        assert server.metric("moat:spec_decode_num_drafts_total") > 0


def test_idle_ranks_do_not_spin():
    with serving(*CPU, "--tp-size", 4) as server:
        assert "95" in answer(server)
        everyone = [server.process.pid, *processes(server)]
        before = sum(map(cpu_seconds, everyone))
        time.sleep(2)
        # One spinning rank would take most of these 2 s.
        assert len(everyone) == 5 and sum(map(cpu_seconds, everyone)) - before < 0.5


def test_under_mpirun_the_given_ranks_are_joined_and_sigusr1_drains_them():
    with serving(*CPU, "--pp-size", 2, launcher=(*MPIRUN, "-n", "2")) as server, mid_stream(server, 100) as stream:
        server.process.send_signal(signal.SIGUSR1)
        assert b'"finish_reason":"length"' in stream.read()
        assert wait_for_end(server) == 0 and len(processes(server)) == 2


def test_when_mpirun_ends_the_job_a_running_request_is_told():
    with serving(*CPU, "--tp-size", 2, launcher=(*MPIRUN, "-n", "2"), fails=True) as server:
        with mid_stream(server) as stream:
            server.process.terminate()
            assert b"shutting_down" in stream.read()
        wait_for_end(server)


def test_the_terminal_chat_reads_its_input_through_the_parent():
    # mpirun would take the colon for its own.
    result = moat("run", NANO, *CPU, *SMALL, "--tp-size", 2, "--temperature", 0, "--system", ":", stdin=QUESTION + "\n")
    alone = moat("run", NANO, *CPU, *SMALL, "--temperature", 0, "--system", ":", stdin=QUESTION + "\n")
    assert result.returncode == 0 and result.stdout == alone.stdout != "", result


def test_the_terminal_chat_keeps_its_terminal():
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", BINARY, "run", NANO, *CPU, *SMALL, "--tp-size", "2", "--temperature", "0"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        for awaited, typed in (b"\n> ", QUESTION + "\n"), (b"95", "\x04"):
            shown = b""
            while awaited not in shown:
                if not select.select([keyboard], [], [], PATIENCE)[0]:
                    process.kill()
                shown += os.read(keyboard, 4096)  # which raises once the program has ended
            os.write(keyboard, typed.encode())
        assert process.wait(PATIENCE) == 0
    os.close(keyboard)


def test_one_rank_needs_no_mpi(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_pml", "absent")  # with which MPI cannot start
    assert moat("run", NANO, *CPU, *SMALL, "--max-tokens", 1, QUESTION).returncode == 0


def assert_said_once(result, message):
    assert result.returncode != 0 and result.stderr.count(message) == 1, result.stderr


def test_a_port_in_use_is_refused_before_any_rank_starts():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        result = moat("serve", NANO, "--tp-size", 2, "--port", holder.getsockname()[1])
    assert_said_once(result, "is in use")
    assert len(result.stderr.splitlines()) == 1


def test_a_fault_that_every_rank_meets_while_loading_is_told_once(tmp_path):
    shutil.copy(NANO / "config.json", tmp_path)
    result = moat("serve", tmp_path, *CPU, *SMALL, "--tp-size", 4, "--port", 0)
    assert_said_once(result, " error ")
    assert "safetensors" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(("flags", "message"), [(("--tp-size", "2"), "started 3 ranks"), (("--prot",), "not a flag")])
def test_under_mpirun_a_bad_line_is_told_once(flags, message):
    command = [*MPIRUN, "-n", "3", BINARY, "serve", NANO, "--port", "0", *flags]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    assert_said_once(result, message)


def test_a_missing_mpirun_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_said_once(moat("serve", NANO, "--tp-size", 2, "--port", 0), "install Open MPI")
