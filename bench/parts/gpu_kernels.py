"""The GPU kernels, each beside a peer that runs here, or else a published one."""

import importlib.util
import re
from typing import Any

from parts.setup import Setup
from parts.table import Peer, row

PUBLISHED_MICROSECONDS = {
    r"experts/1x16of896_3584x384_mxfp4": ("Marlin", 71.5),
    r"experts/8x16of896_3584x384_mxfp4": ("Marlin", 177),
    r"experts/64x16of896_3584x384_mxfp4": ("Marlin", 844),
    r"experts/8192x16of896_3584x384_mxfp4": ("Marlin", 7160),
    r"kda_step/12heads_1x1rows@\d+": ("best", 6.4),
    r"kda_step/12heads_64x1rows@\d+": ("best", 31.2),
    r"kda_prefill/12heads_1x8192rows@0": ("vLLM", 596),
    r"mla_attend/12heads_1x1rows@131071_bf16": ("best, 16 heads,", 58),
    r"mla_attend/12heads_64x1rows@8191_bf16": ("best, 16 heads,", 156),
}


def torch_peer(name: str) -> Peer | None:
    from parts import torch_peers

    if match := re.fullmatch(r"mla_attend_slice/(\d+)heads_(\d+)rows@0_by\2", name):
        return Peer("cuDNN", 1e6 * torch_peers.mla_prefill_seconds(int(match[1]), int(match[2])))
    if match := re.fullmatch(r"find_cutoffs/(\d+)x(\d+)_t1k([1-9]\d*)p.*", name):
        return Peer("PyTorch, no top-p,", 1e6 * torch_peers.top_k_seconds(*map(int, match.groups())))
    return None


def find_peer(record: dict[str, Any], has_torch: bool) -> Peer | None:
    if record["blas_us"]:
        return Peer("cuBLASLt", record["blas_us"])
    for pattern, (name, microseconds) in PUBLISHED_MICROSECONDS.items():
        if re.fullmatch(pattern, record["name"]):
            return Peer(name, microseconds, published=True)
    return torch_peer(record["name"]) if has_torch else None


def kernels(setup: Setup) -> None:
    ceilings, *records = setup.kernel_bench(*setup.kernel_filters)
    row("Reading 1 GiB", ceilings["bytes_per_second"] / 1e12, "TB/s")
    row("A large bf16 product", ceilings["flops_per_second"] / 1e12, "TFLOP/s")
    has_torch = importlib.util.find_spec("torch") is not None
    if not has_torch:
        print("torch is not installed, so cuDNN and PyTorch are left out")
    for record in records:
        peer, note = find_peer(record, has_torch), f"{record['kernel']}; {record['check']}"
        row(
            record["name"],
            record["us"],
            "us",
            floor=record["floor_us"],
            peer=peer,
            target=record["target_us"],
            note=note,
        )
