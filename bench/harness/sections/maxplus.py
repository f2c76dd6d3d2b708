"""The max-plus product, which no library has, beside the matrix product of the same size."""

from pathlib import Path
from statistics import median

import numpy as np

from ..arrays import Arrays
from ..contestants import Workload, tune, untuned
from ..method import Entry, Rounds, alternate, check, speedup
from ..page import Row, table
from ..settings import Settings

SIZE = 1024
OPERATIONS = 2 * SIZE**3
BODIES = {"maxplus": "max[k](A[i, k] + B[k, j])", "matmul": "sum[k](A[i, k] * B[k, j])"}
HEADER = ["threads", "schedule", "max-plus Gop/s", "matmul Gop/s", "max-plus × matmul"]


def measure(settings: Settings) -> str:
    scratch = settings.scratch
    inputs = scratch / "matrices.npz"
    references = write_inputs(inputs)

    rows: list[Row] = []
    for threads in settings.threads:
        entries: list[Entry] = []
        for name, reference in references.items():
            workload = Workload(write_source(name, scratch), inputs, threads)
            tuned = tune(workload, settings.operator_budget, scratch).winner
            for contestant in (untuned(scratch), tuned):
                check(contestant, workload, reference, scratch)
                entries.append((contestant, workload))
        maxplus, maxplus_tuned, matmul, matmul_tuned = alternate(entries, settings.rounds)
        rows.append([threads, "untuned", *cells(maxplus, matmul)])
        rows.append([threads, "tuned", *cells(maxplus_tuned, matmul_tuned)])
    preamble = f"{SIZE}×{SIZE}×{SIZE}, each tuned with `--budget {settings.operator_budget}`."
    return f"{preamble}\n\n{table(HEADER, rows)}"


def write_inputs(path: Path) -> dict[str, Arrays]:
    """Saves two seeded matrices, and returns NumPy's result for each product."""
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    np.savez(path, A=a, B=b)
    return {
        "maxplus": {"Y": np.stack([(row[:, None] + b).max(axis=0) for row in a])},
        "matmul": {"Y": a.astype(np.float64) @ b},
    }


def write_source(name: str, folder: Path) -> Path:
    matrix = f"f32[{SIZE}, {SIZE}]"
    path = folder / f"{name}.te"
    path.write_text(
        f"def {name}(A: {matrix}, B: {matrix}) -> Y {{\n    Y[i, j] = {BODIES[name]}\n}}\n"
    )
    return path


def cells(maxplus: Rounds, matmul: Rounds) -> Row:
    rates = [f"{OPERATIONS / median(rounds) / 1e6:.1f}" for rounds in (maxplus, matmul)]
    return [*rates, f"{speedup(maxplus, matmul):.2f}"]
