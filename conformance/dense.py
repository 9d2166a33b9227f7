"""Random Llama and Qwen3 checkpoints, and checks of a server against what transformers gives (see make_goldens.py)."""
import json
from pathlib import Path

import numpy as np

from checkpoint import Random, Tensor, add_mlp, from_bf16, write_safetensors
from numerics import Scored, generate_together, score
from server import Client

HERE = Path(__file__).resolve().parent
TINY = "llama-tiny", "llama-linear-tiny", "qwen3-tiny", "qwen3-yarn-tiny"
WIDE = "smollm2-135m-layers", "qwen3-0.6b-layers", "llama-3-8b-layer"
SLACK = 2  # times the error of transformers' own run in bf16
STORED_TYPES = {"float16": "F16", "float32": "F32"}


def model_tensors(c: dict) -> dict[str, Tensor]:
    r, hidden, heads = Random(0), c["hidden_size"], c["num_attention_heads"]
    kv_heads, dim = c.get("num_key_value_heads", heads), c.get("head_dim", hidden // heads)
    if c.get("tie_word_embeddings"):
        r.linear("model.embed_tokens", c["vocab_size"], hidden, gain=3)
    else:
        r.normal("model.embed_tokens.weight", (c["vocab_size"], hidden), 1)
        r.linear("lm_head", c["vocab_size"], hidden, gain=3)
    r.norm("model.norm", hidden)
    for i in range(c["num_hidden_layers"]):
        p = f"model.layers.{i}"
        r.norm(f"{p}.input_layernorm", hidden)
        r.linear(f"{p}.self_attn.q_proj", heads * dim, hidden, gain=2)
        r.linear(f"{p}.self_attn.k_proj", kv_heads * dim, hidden)
        r.linear(f"{p}.self_attn.v_proj", kv_heads * dim, hidden)
        r.linear(f"{p}.self_attn.o_proj", hidden, heads * dim, gain=2)
        if c["model_type"] == "qwen3":
            r.norm(f"{p}.self_attn.q_norm", dim)
            r.norm(f"{p}.self_attn.k_norm", dim)
        r.norm(f"{p}.post_attention_layernorm", hidden)
        add_mlp(r, f"{p}.mlp", hidden, c["intermediate_size"])
    dtype = c.get("dtype", c.get("torch_dtype"))
    if dtype in STORED_TYPES:
        return {name: (STORED_TYPES[dtype], from_bf16(x).astype(dtype)) for name, (_, x) in r.tensors.items()}
    return r.tensors


def random_checkpoint(name: str, scratch: Path) -> Path:
    folder, config = scratch / name, (HERE / "configs" / f"{name}.json").read_text()
    folder.mkdir()
    (folder / "config.json").write_text(config)
    write_safetensors(folder / "model.safetensors", model_tensors(json.loads(config)))
    return folder


def golden_path(name: str) -> Path:
    return HERE / "goldens" / f"{name}.json"


def read_golden(name: str) -> dict:
    return json.loads(golden_path(name).read_text())


def judge(errors: list[np.ndarray], golden: dict) -> str:
    error = np.abs(np.concatenate(errors))
    ratio = np.max([error.mean() / golden["bf16_mean_error"], np.median(error) / golden["bf16_median_error"]])
    report = f"mean error {error.mean():.4f} over {len(error)} tokens, {ratio:.2f} times transformers' in bf16 (limit {SLACK})"
    assert ratio <= SLACK, report
    return report


def against_prefill(client: Client, scored: list[Scored], golden: dict) -> str:
    """Sampled tokens have no goldens, so the server's prefill, which does, stands in."""
    return judge([np.subtract(values, score(client, tokens)[-len(values) :]) for tokens, values in scored], golden)


def prefill(client: Client, golden: dict) -> str:
    tokens, exact = golden["tokens"], golden["logprobs"]
    return judge([np.subtract(score(client, tokens[:n]), exact[: n - 1]) for n in (2, 17, len(tokens))], golden)


def batched_decode(client: Client, golden: dict) -> str:
    prompts = [golden["tokens"][i : i + length] for i, length in enumerate((1, 2, 31, 60, 129), 1)]
    return against_prefill(client, [scored for scored, _ in generate_together(client, prompts, 24)], golden)


def prefix_cache(client: Client, golden: dict) -> str:
    """With no recurrent state, a prompt may part from a cached one at any page."""
    tokens = golden["tokens"][10:]
    generate_together(client, [tokens[:210]], 1)
    forks = generate_together(client, [tokens[:shared] + tokens[:3] for shared in (70, 140, 200)], 24)
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for _, usage in forks]
    assert cached == [64, 128, 192], f"prompts that share 70, 140 and 200 tokens with a cached one reused {cached}"
    return against_prefill(client, [scored for scored, _ in forks], golden)


CHECKS = prefill, batched_decode, prefix_cache
