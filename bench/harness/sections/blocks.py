"""Products with 4-bit weights in blocks, beside the peers and beside the memory's bandwidth."""

from statistics import median

import numpy as np

from ..arrays import TOLERANCE, relative_error
from ..contestants import BenchmarkError, Workload
from ..method import Spread, alternate, over_fastest
from ..page import Row, announced, table
from ..quantizing import block_products
from ..rivals import ONNX_RUNTIME, OPENVINO
from ..settings import Settings
from ..tunesmith import untuned

SIDE, BLOCK = 4096, 32
LAYER_BYTES = SIDE * SIDE // 2 + SIDE * SIDE // BLOCK * 4
# For each case its rows, its `accuracy_level`, and its layers. With one row there are enough layers
# that no cache holds their weights.
PRODUCTS = {
    "1-row-int8": (1, 4, 32),
    "1-row-f32": (1, 0, 32),
    "64-rows-int8": (64, 4, 2),
    "64-rows-f32": (64, 0, 2),
}
CASES = list(PRODUCTS)
# Two ways to round activations to bytes differ by their noise, which grows along the chain.
INT8_TOLERANCE = 0.05
TURN_MS = 200
PREAMBLE = (
    f"Untuned `MatMulNBits` of {SIDE}×{SIDE} in blocks of {BLOCK}; times are for one product. "
    "The bandwidth is that of a plain sum over as many bytes, timed in the same rounds."
)
HEADER = [
    "threads",
    "case",
    "ms",
    "ONNX Runtime ms",
    "OpenVINO ms",
    "× the faster",
    "GB/s",
    "share of the bandwidth",
]


def measure(settings: Settings) -> str:
    rows = [
        announced([threads, case, *compare(case, threads, settings)])
        for threads in settings.threads
        for case in settings.chosen(CASES)
    ]
    return f"{PREAMBLE}\n\n{table(HEADER, rows)}"


def compare(case: str, threads: int, settings: Settings) -> Row:
    (rows, level, layers), scratch = PRODUCTS[case], settings.scratch
    model, ours = scratch / "products.onnx", untuned(scratch)
    workload = Workload(model, block_products(model, rows, level, layers, SIDE, BLOCK), threads)
    error = relative_error(*(who.outputs(workload, scratch) for who in (ours, ONNX_RUNTIME)))
    if error > (INT8_TOLERANCE if level == 4 else TOLERANCE):
        raise BenchmarkError(f"Tunesmith is wrong on {case}: relative error {error:.1e}")
    entries = [(who, workload) for who in (ours, ONNX_RUNTIME, OPENVINO)]
    if rows == 1:
        entries.append((ours, plain_sum(layers * LAYER_BYTES, threads, settings)))
    times = alternate(entries, settings.rounds, TURN_MS)
    cells = [f"{median(rounds) / layers:.2f}" for rounds in times[:3]]
    cells.append(f"{over_fastest(times[0], *times[1:3]):.2f}")
    if rows > 1:
        return [*cells, "–", "–"]
    share = Spread.of(plain / ms for ms, plain in zip(times[0], times[3], strict=True))
    return [*cells, f"{layers * LAYER_BYTES / median(times[0]) / 1e6:.1f}", f"{share:.0%}"]


def plain_sum(size: int, threads: int, settings: Settings) -> Workload:
    source, shape = settings.scratch / "read.te", [size // 4096, 1024]
    source.write_text(f"def read(X: f32{shape}) -> Y {{ Y[i] = sum[j](X[i, j]) }}", "utf-8")
    inputs = source.with_suffix(".npz")
    np.savez(inputs, allow_pickle=False, X=np.ones(shape, np.float32))
    return Workload(source, inputs, threads)
