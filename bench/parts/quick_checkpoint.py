"""Checkpoints of gigabytes in seconds: every row of a tensor is the same random one."""

from pathlib import Path
from typing import Any

import numpy as np

import checkpoint


class RepeatedRows(checkpoint.Random):
    def repeat(self, name: str, rows: int) -> None:
        dtype, values = self.tensors[name]
        self.tensors[name] = dtype, np.broadcast_to(values, (rows, *values.shape[1:]))

    def normal(self, name: str, shape: tuple[int, ...], std: float, mean: float = 0, dtype: str = "BF16") -> None:
        super().normal(name, (1, *shape[1:]), std, mean, dtype)
        self.repeat(name, shape[0])

    def mxfp4(self, name: str, rows: int, cols: int, gain: float = 1) -> None:
        super().mxfp4(name, 1, cols, gain)
        self.repeat(f"{name}.weight_packed", rows)
        self.repeat(f"{name}.weight_scale", rows)


def tensor_bytes(config: dict[str, Any]) -> dict[str, int]:
    return {name: values.nbytes for name, (_, values) in checkpoint.model_tensors(config, 0, RepeatedRows).items()}


def write_quick_checkpoint(config: dict[str, Any], folder: Path) -> None:
    checkpoint.write_checkpoint(config, checkpoint.model_tensors(config, 0, RepeatedRows), folder)
