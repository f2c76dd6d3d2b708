"""The zoo's networks and some matrix products on an NVIDIA GPU, beside cuDNN and cuBLAS."""

from dataclasses import replace
from importlib.util import find_spec
from statistics import geometric_mean, median

import numpy as np
import onnxruntime

from ..arrays import Arrays
from ..contestants import BenchmarkError, Contestant, Workload
from ..cpu import all_threads
from ..formulas import matmul
from ..method import TURN_MS, check, speedup, take_turns
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import tune, untuned

NETWORKS = ["resnet18", "mobilenet", "lstm", "dqn", "dcgan"]
PRODUCTS = ["1024x1024x1024", "4096x4096x4096", "128x1536x384", "1x4096x4096", "12x128x128x32"]
CASES = NETWORKS + PRODUCTS
TARGET = ("--target", "cuda")
NETWORK_HEADER = [
    "network",
    "call µs",
    "PyTorch's",
    "× PyTorch",
    "untuned ×",
    "kernels µs",
    "PyTorch's",
    "× PyTorch",
    "trials",
    "error",
]
PRODUCT_HEADER = ["product", "kernels µs", "cuBLAS's", "× cuBLAS", "untuned ×", "trials", "error"]


def peer() -> tuple[Contestant, str]:
    if find_spec("torch"):
        from ..peers import torch_cuda

        if torch_cuda.has_gpu():
            return torch_cuda.TorchCuda("PyTorch"), torch_cuda.releases()
    raise BenchmarkError(
        "it needs a GPU, and BENCH_PYTHON must name a Python with PyTorch for CUDA"
    )


def problem(name: str, settings: Settings) -> tuple[Workload, Arrays]:
    """A case's workload and expected outputs. It gets every CPU, since the threads only compile."""
    if name in PRODUCTS:
        formula = matmul(name, settings.scratch)
        inputs, reference = formula.save(settings.scratch)
        return Workload(formula.source, inputs, all_threads()), reference
    model, inputs = from_zoo(name, settings.scratch)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    with np.load(inputs) as archive:
        reference = {"output": session.run(None, dict(archive))[0]}
    return Workload(model, inputs, all_threads()), reference


def microseconds(rounds: list[float]) -> str:
    return f"{1e3 * median(rounds):.1f}"


def measure(settings: Settings) -> str:
    pytorch, releases = peer()
    networks: list[Row] = []
    products: list[Row] = []
    ratios = []
    for name in settings.chosen(CASES):
        workload, reference = problem(name, settings)
        budget = settings.operator_budget if name in PRODUCTS else settings.model_budget
        tuning = tune(workload, budget, settings.scratch, *TARGET)
        contestants = [tuning.winner, pytorch, replace(untuned(settings.scratch), options=TARGET)]
        error, *_ = [
            check(contestant, workload, reference, settings.scratch) for contestant in contestants
        ]
        timings = take_turns(
            [(contestant, workload) for contestant in contestants], settings.rounds, TURN_MS, False
        )
        calls = [[turn.call_ms for turn in turns] for turns in timings]
        kernels = [[turn.kernel_ms for turn in turns] for turns in timings]

        def compared(times: list[list[float]]) -> list[str]:
            ratio, plain = speedup(times[0], times[1]), speedup(times[2], times[1])
            return [*map(microseconds, times[:2]), f"{ratio:.2f}", f"{plain.median:.2f}"]

        rest = [tuning.trials, f"{error:.1e}"]
        if name in PRODUCTS:
            products.append(announced([name, *compared(kernels), *rest]))
        else:
            networks.append(announced([name, *compared(calls), *compared(kernels)[:3], *rest]))
            ratios.append(speedup(calls[0], calls[1]).median)
    parts = [
        f"{releases}. Each network tuned with `--budget {settings.model_budget}`, "
        f"and each product with `--budget {settings.operator_budget}`."
    ]
    if networks:
        mean = f"Geometric mean over whole calls: {geometric_mean(ratios):.2f}."
        parts += [table(NETWORK_HEADER, networks), mean]
    return "\n\n".join(parts + ([table(PRODUCT_HEADER, products)] if products else []))
