"""Ranks that are told to stop, that die and that stall."""

import os
import shutil
import signal

import pytest
from harness import NANO, PATIENCE, serving, wait_until
from ranks import CPU, assert_signal_stops_all, mid_stream, processes, stat, wait_for_end


@pytest.mark.parametrize("reaches_every_process", [False, True])
def test_sigterm_drains_and_then_stops_every_rank(reaches_every_process):
    with serving(*CPU, "--tp-size", 2, "--shutdown-timeout", PATIENCE) as server, mid_stream(server, 100) as stream:
        ranks = processes(server)
        mpirun = int(stat(ranks[0])[1])
        for process in [server.process.pid, *([mpirun, *ranks] if reaches_every_process else [])]:
            os.kill(process, signal.SIGTERM)
        assert b'"finish_reason":"length"' in stream.read()
        assert server.process.wait(PATIENCE) == 0 and not any(map(stat, ranks))


def test_ranks_that_are_loading_can_be_stopped(tmp_path):
    shutil.copy(NANO / "config.json", tmp_path)
    for name in "tiktoken.model", "tokenizer_config.json":
        os.mkfifo(tmp_path / name)  # reading one never ends
    with serving(*CPU, "--tp-size", 2, model=tmp_path, waits=False) as server:
        wait_until(lambda: len(processes(server)) == 2, "the ranks have started")
        server.process.terminate()
        assert wait_for_end(server) == 0


def test_a_killed_rank_fails_the_stream_and_stops_the_rest():
    with serving(*CPU, "--tp-size", 2, "--pp-size", 2, fails=True) as server:
        assert_signal_stops_all(server, 2, signal.SIGKILL, "has died")


def test_a_stalled_rank_fails_the_stream_and_stops_the_rest():
    with serving(*CPU, "--tp-size", 2, "--stall-timeout", 3, fails=True) as server:
        assert_signal_stops_all(server, 1, signal.SIGSTOP, "has stalled")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_loss_of_the_first_rank_is_logged_by_another(fate):
    with serving(*CPU, "--tp-size", 2, "--stall-timeout", 3, fails=True) as server:
        os.kill(processes(server)[0], fate)
        assert wait_for_end(server) == 1 and server.log().count("Stopping all ranks: rank 0 ") == 1, server.log()


def test_killing_the_parent_leaves_no_orphan():
    with serving(*CPU, "--tp-size", 2, fails=True) as server:
        ranks = processes(server)
        mpirun = int(stat(ranks[0])[1])
        os.kill(ranks[1], signal.SIGSTOP)
        server.process.kill()
        wait_until(lambda: not any(map(stat, [mpirun, *ranks])), "all have ended")
