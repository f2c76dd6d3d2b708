"""cuDNN and cuBLAS through PyTorch, in f32 with TF32 off, replayed as CUDA graphs."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..contestants import Contestant, Timer, Timing, Workload
from .torch_graph import network

# As in Tunesmith's own timing, short kernels are repeated within one graph.
SAMPLE_MS = 0.15
MAX_REPEATS = 32


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        work()
    return graph


def replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


class Replayed:
    """Times a function as CUDA graphs: its kernels alone, and a whole call with pinned copies."""

    def __init__(self, forward: Callable[..., Tensor], inputs: list[Array]) -> None:
        self.forward, self.inputs = forward, inputs
        self.pinned = [torch.tensor(array).pin_memory() for array in inputs]
        self.resident = [tensor.cuda() for tensor in self.pinned]
        self.result = forward(*self.resident).cpu().pin_memory()
        self.staged = [tensor.numpy() for tensor in self.pinned]
        self.landed, self.output = self.result.numpy(), self.result.numpy().copy()
        self.whole, self.stream = captured(self.exchange), torch.cuda.current_stream()
        once = replay_ms(captured(lambda: forward(*self.resident)))
        self.repeats = min(max(int(SAMPLE_MS / once), 1), MAX_REPEATS)
        self.kernels = captured(lambda: [forward(*self.resident) for _ in range(self.repeats)])

    def exchange(self) -> None:
        for resident, pinned in zip(self.resident, self.pinned, strict=True):
            resident.copy_(pinned, non_blocking=True)
        self.result.copy_(self.forward(*self.resident), non_blocking=True)

    def call_ms(self) -> float:
        start = time.perf_counter()
        for staged, array in zip(self.staged, self.inputs, strict=True):
            np.copyto(staged, array)
        self.whole.replay()
        self.stream.synchronize()
        np.copyto(self.output, self.landed)
        return 1e3 * (time.perf_counter() - start)

    def time(self, turn_ms: float) -> Timing:
        warm_until = time.perf_counter() + 0.2
        while time.perf_counter() < warm_until:
            self.call_ms()
        runs = range(math.ceil(turn_ms / self.call_ms()))
        calls = median([self.call_ms() for _ in runs])
        return Timing(calls, median(replay_ms(self.kernels) for _ in runs) / self.repeats)


@cache
def fastest(workload: Workload) -> Replayed:
    """The fastest variant of a network, over both memory formats, with and without cuDNN fusion."""
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with np.load(workload.inputs) as archive:
        inputs = list(archive.values())
    if workload.source.suffix == ".te":
        return Replayed(torch.matmul, inputs)
    build = partial(network, workload.source)
    variants = [Replayed(build(*choice), inputs) for choice in product([False, True], repeat=2)]
    return min(
        variants,
        key=lambda variant: min(replay_ms(variant.kernels) for _ in range(9)) / variant.repeats,
    )


@dataclass(frozen=True)
class TorchCuda(Contestant):
    def timer(self, workload: Workload, profile: bool) -> AbstractContextManager[Timer]:
        return nullcontext(fastest(workload).time)

    def write_outputs(self, workload: Workload, path: Path) -> None:
        replayed = fastest(workload)
        replayed.call_ms()
        name = "Y" if workload.source.suffix == ".te" else "output"
        np.savez(path, allow_pickle=False, **{name: replayed.output})


def has_gpu() -> bool:
    return bool(torch.cuda.is_available())


def releases() -> str:
    device, cudnn = torch.cuda.get_device_name(), torch.backends.cudnn.version()
    return f"{device}; PyTorch {torch.__version__} with CUDA {torch.version.cuda} and cuDNN {cudnn}"
