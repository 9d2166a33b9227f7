"""From an empty cache to a chat, with a real model from the real hub."""

import time
import urllib.request

import openai
import pytest
from harness import PATIENCE, moat, serving
from huggingface_hub import constants, snapshot_download

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


def test_a_public_model_is_served_by_its_name(monkeypatch, tmp_path):
    try:
        urllib.request.urlopen(f"{constants.ENDPOINT}/api/models/{NAME}", timeout=PATIENCE).close()
    except OSError as error:
        pytest.skip(f"the Hugging Face hub did not give {NAME} ({type(error).__name__})")
    if constants.HF_HUB_OFFLINE:
        pytest.skip("HF_HUB_OFFLINE is set")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))

    with serving("--device", "cpu", "--served-model-name", NAME, model=NAME, waits=False) as server:
        # The download takes as long as the network needs, and moat gives up on a silent one itself.
        while not server.ready():
            assert server.process.poll() is None, server.log()
            time.sleep(0.2)
        http = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="none", http_client=http)
        messages = [{"role": "user", "content": QUESTION}]
        reply = client.chat.completions.create(model=NAME, messages=messages, temperature=0, max_tokens=12)
        assert "Paris" in reply.choices[0].message.content

    folder = snapshot_download(NAME, cache_dir=tmp_path, local_files_only=True, allow_patterns="model.safetensors")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert moat("download", NAME).stdout == f"{folder}\n"
    result = moat("run", NAME, QUESTION, "--device", "cpu", "--temperature", "0", "--max-tokens", "12")
    assert result.stdout.strip() == reply.choices[0].message.content.strip(), result.stderr
