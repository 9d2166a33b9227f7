"""Config folders with the dimensions of Kimi K3 and its draft, which is all that a rehearsal needs.

The figures are from the config.json of moonshotai/Kimi-K3 and of RadixArk/Kimi-K3-DSpark.
"""

import json
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LAYERS = 93
VOCABULARY = 163_840


def write_config(folder: Path, config: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def short_rank_config(layers: int, experts: int) -> dict[str, Any]:
    """A model of its own, whose layers have the shapes of one rank among eight."""
    config = json.loads((ROOT / "conformance/configs/k3-rank.json").read_text())
    mla_layers = [*range(4, layers, 4), layers]
    config["text_config"].update(num_hidden_layers=layers, num_experts=experts)
    config["text_config"]["linear_attn_config"].update(
        full_attn_layers=mla_layers, kda_layers=[n for n in range(1, layers) if n not in mla_layers]
    )
    return config


def write_k3(folder: Path) -> Path:
    config = short_rank_config(LAYERS, 896)
    config["text_config"].update(
        vocab_size=VOCABULARY, num_attention_heads=96, intermediate_size=33_792, moe_intermediate_size=3072
    )
    config["text_config"]["linear_attn_config"].update(num_heads=96)
    return write_config(folder, config)


def write_draft(folder: Path) -> Path:
    config = json.loads((ROOT / "models/k3-nano-dspark/config.json").read_text())
    config.update(
        hidden_size=7168,
        intermediate_size=14_336,
        num_hidden_layers=5,
        num_attention_heads=64,
        num_key_value_heads=16,
        num_target_layers=LAYERS,
        vocab_size=VOCABULARY,
        markov_rank=256,
        dflash_config={"mask_token_id": 163_824, "target_layer_ids": [7, 23, 51, 67, 83]},
    )
    return write_config(folder, config)
