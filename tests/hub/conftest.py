import os

import pytest
from harness import DRAFT, NANO
from mock_hub import MockHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub with acme/nano and acme/draft, and an empty cache at `hub.cache`."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with MockHub() as hub:
        hub.nano = {file.name: file.read_bytes() for file in NANO.iterdir()}
        unwanted = dict.fromkeys(["README.md", "pytorch_model.bin", "other.safetensors", "onnx/config.json"], b"?")
        hub.commit = hub.publish("acme/nano", hub.nano | unwanted)
        hub.publish("acme/draft", {file.name: file.read_bytes() for file in DRAFT.iterdir()})
        hub.cache = tmp_path / "home" / "hub"
        hub.blobs = hub.cache / "models--acme--nano" / "blobs"
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("HF_HOME", str(hub.cache.parent))
        yield hub
