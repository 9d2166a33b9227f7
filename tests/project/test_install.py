"""The finished build, installed in each way and used from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, SMALL

from server import OPENER

BUILD = BINARY.parent
pytestmark = pytest.mark.skipif(not (BUILD / "CPackConfig.cmake").exists(), reason="MOAT_BINARY is not in its build")


def output(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_serves_k3_nano(program, folder, *flags):
    command = [program, "serve", *flags, "--port", "0", "--device", "cpu", "--threads", "1", *SMALL]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (address := re.search(r"Serving k3-nano .* (http://\S+)", log)):
                assert (line := server.stderr.readline()), log
                log += line
            body = {"model": "k3-nano", "messages": [{"role": "user", "content": "What is 37 + 58?"}], "temperature": 0}
            with OPENER.open(f"{address[1]}/v1/chat/completions", json.dumps(body).encode()) as reply:
                assert "95" in json.load(reply)["choices"][0]["message"]["content"]
        finally:
            server.terminate()
            server.communicate()


def test_the_program_in_a_clone_finds_its_models_through_a_link(tmp_path):
    (tmp_path / "moat").symlink_to(BINARY)
    assert_serves_k3_nano(tmp_path / "moat", tmp_path, "k3-nano", "--draft-model", "k3-nano-dspark")


def test_an_installed_tree_holds_all_it_needs_and_can_be_moved(tmp_path):
    log = output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    assert all(path.startswith(str(tmp_path)) for path in re.findall(r"Installing: (.*)", log))
    prefix = (tmp_path / "first").rename(tmp_path / "an other place")
    assert not any(path.is_symlink() for path in prefix.rglob("*"))
    assert_serves_k3_nano(prefix / "bin/moat", tmp_path, "k3-nano", "--draft-model", "k3-nano-dspark")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("the package needs dpkg-dev")
    folder = tmp_path_factory.mktemp("package")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, "-DCPACK_DEBIAN_COMPRESSION_TYPE=zstd")
    [file] = folder.glob("moat_*.deb")
    output("dpkg-deb", "--raw-extract", file, folder / "root")
    return folder / "root"


def test_the_package_serves_with_its_own_config(package, tmp_path):
    assert_serves_k3_nano(package / "usr/bin/moat", tmp_path, "--config", package / "etc/moat/moat.yaml")


def test_the_package_depends_on_every_library_and_keeps_edited_settings(package):
    depends = re.search(r"^Depends: (.*)", (package / "DEBIAN/control").read_text(), re.MULTILINE)[1]
    names = {part.split()[0] for part in depends.split(",")}
    assert {"openmpi-bin", "ca-certificates"} <= names
    installed = [line.split() for line in output("dpkg-query", "-Wf", "${binary:Package} ${Provides}\n").splitlines()]
    providers = [words[0] for words in installed if names & {word.rstrip(",").partition(":")[0] for word in words}]
    files = {Path(path).name for path in output("dpkg-query", "--listfiles", *providers).splitlines()}
    needed = set(re.findall(r"NEEDED +(\S+)", output("objdump", "-p", package / "usr/bin/moat")))
    assert needed and needed <= files

    settings = sorted(f"/{file.relative_to(package)}" for file in (package / "etc/moat").iterdir())
    assert (package / "DEBIAN/conffiles").read_text().split() == settings
    assert (package / "etc/moat/environment").stat().st_mode & 0o077 == 0
    assert os.access(package / "DEBIAN/postinst", os.X_OK)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit_and_finds_it_confined(package, tmp_path):
    unit = tmp_path / "moat.service"
    text = (package / "usr/lib/systemd/system/moat.service").read_text()
    unit.write_text(text.replace("ExecStart=moat ", f"ExecStart={package}/usr/bin/moat "))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0 and "moat" not in verdict.stderr, verdict.stderr
    output("systemd-analyze", "security", "--offline=true", "--threshold=30", unit)
