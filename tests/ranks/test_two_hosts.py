"""Ranks on two hosts: namespaces with their own names and networks, joined by one cable and to nothing else."""

import ctypes
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from harness import BINARY, NANO, PATIENCE, serving
from ranks import CPU, MPIRUN, answer, assert_signal_stops_all, processes, wait_for_end

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # set aside for examples


@contextmanager
def host(name):
    """A process that holds the namespaces until its input is closed."""
    command = ["unshare", "--net", "--uts", "sh", "-ec", f"hostname {name}; ip link set lo up; echo up; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("two hosts need the right to make network namespaces")
        yield holder.pid


def on(holder):
    return ["nsenter", "--net", "--uts", "--target", str(holder)]


@contextmanager
def inside_network(holder):
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    with open("/proc/thread-self/ns/net") as home, open(f"/proc/{holder}/ns/net") as away:
        enter(away)
        try:
            yield
        finally:
            enter(home)


@pytest.fixture
def mpirun(tmp_path):
    """Makes the launcher for so many ranks on each host. The test itself joins the first host's network."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("two hosts need root and iproute2, to make network namespaces")
    with ExitStack() as stack:
        first, second = (stack.enter_context(host(name)) for name in ("first", "second"))
        subprocess.check_call([*on(first), *f"ip link add cable type veth peer name cable netns {second}".split()])
        for holder, address in zip((first, second), ADDRESSES):
            script = f"ip address add {address}/24 dev cable; ip link set cable up"
            subprocess.check_call([*on(holder), "sh", "-ec", script])
        remote_shell = tmp_path / "remote-shell"
        remote_shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(on(second))} sh -c "$*"\n')
        remote_shell.chmod(0o755)
        stack.enter_context(inside_network(first))

        def launcher(ranks):
            hosts = ",".join(f"{address}:{ranks}" for address in ADDRESSES)
            return [*on(first), *MPIRUN, "--mca", "plm_rsh_agent", remote_shell, "--host", hosts]

        yield launcher


def test_two_hosts_serve_a_pipeline_and_stop_together(mpirun):
    with serving(*CPU, "--tp-size", 2, "--pp-size", 2, launcher=mpirun(2)) as server:
        assert "95" in answer(server) and server.log().count("on second)") == 2
        os.kill(processes(server)[0], signal.SIGTERM)
        assert wait_for_end(server) == 0


@pytest.mark.parametrize(("host_ranks", "cause"), [(2, "has died"), (1, "has stalled or died")])
def test_a_death_on_the_other_host_is_named(mpirun, host_ranks, cause):
    with serving(*CPU, "--tp-size", 2 * host_ranks, launcher=mpirun(host_ranks), fails=True) as server:
        assert_signal_stops_all(server, 2 * host_ranks - 1, signal.SIGKILL, cause)


def test_the_doctor_times_collectives_within_and_across_hosts(mpirun):
    command = [*mpirun(2), BINARY, "doctor", NANO, *CPU, "--tp-size", "4"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result
    assert "2 ranks within a host, through" in result.stdout and "4 ranks across hosts, through" in result.stdout
