#!/usr/bin/env python3
"""Record what transformers gives for the Llama and Qwen3 checkpoints, in goldens/. Needs torch and transformers.

    make_goldens.py [NAME ...]
"""
import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

import dense
from numerics import TEXT

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 330
QUESTION = "What is the capital of France?"


def load(source: str | Path, dtype: torch.dtype) -> torch.nn.Module:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype, output_loading_info=True)
    assert not any(report.values()), report
    return model


def logprobs(model: torch.nn.Module, tokens: list[int]) -> torch.Tensor:
    ids = torch.tensor(tokens)
    return model(ids[None, :-1]).logits[0].float().log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def scores(source: str | Path, tokens: list[int]) -> dict:
    exact = logprobs(load(source, torch.float32), tokens)
    error = (logprobs(load(source, torch.bfloat16), tokens) - exact).abs()
    return {
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}, float32 on a CPU",
        "bf16_mean_error": round(error.mean().item(), 5),
        "bf16_median_error": round(error.median().item(), 5),
        "tokens": tokens,
        "logprobs": [round(value, 4) for value in exact.tolist()],
    }


def random_golden(name: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = dense.random_checkpoint(name, Path(scratch))
        vocab_size = json.loads((folder / "config.json").read_text())["vocab_size"]
        return scores(folder, [byte * 7919 % vocab_size for byte in TEXT[:TOKENS]])  # spread over every rank's share


def smollm2_golden() -> dict:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)["input_ids"]
    output = load(SMOLLM2, torch.float32).generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=64)
    greedy = {"greedy_prompt": prompt, "greedy_reply": output[0, len(prompt) :].tolist()}
    return scores(SMOLLM2, tokenizer.encode(bytes(TEXT).decode())[:TOKENS]) | greedy


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or (*dense.TINY, *dense.WIDE, "smollm2-135m-instruct"):
        golden = smollm2_golden() if name == "smollm2-135m-instruct" else random_golden(name)
        dense.golden_path(name).write_text("{\n" + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in golden.items()) + "\n}\n")
