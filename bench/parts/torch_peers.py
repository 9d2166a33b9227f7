"""Peers that run through torch. Each is checked, and then timed from a graph on rotating inputs, as moat's are."""

import math
import statistics
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

UNCACHED_BYTES = 256 * 2**20
MAX_COPIES = 32
REPLAYS = 3
QUERY_DIM, VALUE_DIM = 192, 128


def copies_of(input_bytes: int) -> range:
    return range(min(math.ceil(UNCACHED_BYTES / input_bytes), MAX_COPIES))


def seconds_per_call(calls: list[Callable[[], torch.Tensor]]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.replay()
    times = []
    for _ in range(REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / len(calls))
    return statistics.median(times)


def mla_prefill_seconds(heads: int, tokens: int) -> float:
    """Causal, on keys that are already whole. moat's kernel also joins their two parts, and applies the gate."""

    def attend(*tensors: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)

    dims = QUERY_DIM, QUERY_DIM, VALUE_DIM
    inputs = [
        [torch.empty(1, heads, tokens, dim, device="cuda", dtype=torch.bfloat16).uniform_(-1, 1) for dim in dims]
        for _ in copies_of(2 * heads * tokens * sum(dims))
    ]
    query, key, value = (tensor[0, 0, : tokens // 2].float() for tensor in inputs[0])
    expected = torch.softmax(key @ query[-1] / math.sqrt(QUERY_DIM), 0) @ value
    error = attend(*inputs[0])[0, 0, tokens // 2 - 1] - expected
    assert error.norm() < 0.02 * expected.norm(), "cuDNN's attention is wrong"
    return seconds_per_call([partial(attend, *tensors) for tensors in inputs])


def top_k_seconds(rows: int, vocabulary: int, k: int) -> float:
    def renormalise(probabilities: torch.Tensor) -> torch.Tensor:
        lowest = probabilities.sort(descending=True).values[:, k - 1 : k]
        kept = probabilities.masked_fill(probabilities < lowest, 0)
        return kept / kept.sum(-1, keepdim=True)

    inputs = [torch.randn(rows, vocabulary, device="cuda").softmax(-1) for _ in copies_of(4 * rows * vocabulary)]
    assert renormalise(inputs[0]).topk(k).values.sum(-1).min() > 0.95, "PyTorch's top-k is wrong"
    return seconds_per_call([partial(renormalise, probabilities) for probabilities in inputs])
