"""Starting ranks, and refusing to."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from harness import BINARY, DRAFT, NANO, PATIENCE, ROOT, SMALL, Client, moat, serving, wait_until
from ranks import CPU, MPIRUN, QUESTION, answer, cpu_seconds, mid_stream, processes, wait_for_end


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


def test_ranks_agree_with_the_reference():
    flags = [*CPU, "--tp-size", "2", "--pp-size", "2", "--dcp-size", "2"]
    result = subprocess.run(
        [sys.executable, ROOT / "conformance/check.py", BINARY, "model", "--", *flags], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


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


def test_the_terminal_chat_reads_its_input_through_the_parent():
    # mpirun would take the colon for its own.
    result = moat("run", NANO, *CPU, *SMALL, "--tp-size", 2, "--temperature", 0, "--system", ":", stdin=QUESTION + "\n")
    alone = moat("run", NANO, *CPU, *SMALL, "--temperature", 0, "--system", ":", stdin=QUESTION + "\n")
    assert result.returncode == 0 and result.stdout == alone.stdout != "", result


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
