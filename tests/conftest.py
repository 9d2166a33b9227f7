"""Public models, fetched once into the standard Hugging Face cache."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def hub_model():
    """A function from a model's name to its folder. It skips the test if the model is neither cached nor in reach."""
    from huggingface_hub import errors, snapshot_download

    def fetch(name, weights=True):
        patterns = ["*.json", "*.jinja", *(["*.safetensors"] if weights else [])]
        try:
            return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            pytest.skip(f"{name} is not cached, and the Hugging Face hub did not give it ({type(error).__name__})")

    return fetch


@pytest.fixture(scope="session")
def smollm2(hub_model):
    return hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
