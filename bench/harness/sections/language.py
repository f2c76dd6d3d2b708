"""SmolLM2-135M with 4-bit weights, from Python and untuned, beside ONNX Runtime and llama.cpp."""

from functools import partial
from statistics import median

import numpy as np

from ..arrays import relative_error
from ..contestants import BenchmarkError, Workload
from ..method import over_fastest, rotate
from ..models import exported
from ..packages import column, launch, output_of
from ..page import Row, announced, table
from ..settings import Settings

CASES = ["smollm2"]
RUNTIMES = {"Tunesmith": "tunesmith", "ONNX Runtime": "onnxruntime", "llama.cpp": "llama_cpp"}
# Our error against the original model may be this many times ONNX Runtime's.
ERROR_FACTOR = 1.05
HEADER = ["threads", "", *RUNTIMES, "× the faster"]


def measure(settings: Settings) -> str:
    model, inputs = exported("smollm2")
    with np.load(inputs) as archive:
        tokens = {"prompt": archive["input_ids"].size, "steps": archive["following"].size}
    rows: list[Row] = []
    for threads in settings.threads:
        workload = Workload(model, inputs, threads)
        errors = checked_errors(workload, settings)
        turns = [partial(launch, "language", package, workload) for package in RUNTIMES.values()]
        runs = rotate(turns, settings.rounds)
        lines: list[Row] = []
        for part, count in tokens.items():
            times = [column(run, f"second_{part}_ms") for run in runs]
            rates = [f"{1e3 * count / median(ms):.0f}" for ms in times]
            lines.append([f"{part}, {count} tokens: tokens/s", *rates, f"{over_fastest(*times):.2f}"])
        keys = ("create_ms", "first_prompt_ms", "first_steps_ms")
        times = [[sum(figures[key] for key in keys) for figures in run] for run in runs]
        medians = [f"{median(ms):.0f}" for ms in times]
        lines += [
            ["opening and the first request: ms", *medians, f"{over_fastest(*times):.2f}"],
            ["peak MB", *(f"{median(column(run, 'peak_mb')):.0f}" for run in runs), ""],
            ["error against the original", *(f"{error:.3f}" for error in errors), ""],
        ]
        rows += [announced([threads, *line]) for line in lines]
    return table(HEADER, rows)


def checked_errors(workload: Workload, settings: Settings) -> list[float]:
    """Each runtime's error in the logits, against those of the model before quantization."""
    original = {"logits": np.load(workload.source.with_suffix(".logits.npy"))}
    errors = [
        relative_error(output_of("language", package, workload, settings.scratch), original)
        for package in RUNTIMES.values()
    ]
    if errors[0] > ERROR_FACTOR * errors[1]:
        raise BenchmarkError(f"smollm2: the error is {errors[0]:.3f}, against {errors[1]:.3f}")
    return errors
