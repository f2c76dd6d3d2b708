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
# We may differ from ONNX Runtime by this share of its own error against the original model.
SHARE_OF_NOISE = 0.25
HEADER = ["threads", "", *RUNTIMES, "× the faster"]


def measure(settings: Settings) -> str:
    model, inputs = exported("smollm2")
    with np.load(inputs) as archive:
        tokens = {"prompt": archive["input_ids"].size, "steps": archive["following"].size}
    rows: list[Row] = []
    for threads in settings.threads:
        workload = Workload(model, inputs, threads)
        errors = error_rows(workload, settings)
        turns = [partial(launch, "language", package, workload) for package in RUNTIMES.values()]
        runs = rotate(turns, settings.rounds)
        lines: list[Row] = []
        for part, count in tokens.items():
            times = [column(run, f"second_{part}_ms") for run in runs]
            rates = [f"{1e3 * count / median(ms):.0f}" for ms in times]
            lines.append(
                [f"{part}, {count} tokens: tokens/s", *rates, f"{over_fastest(*times):.2f}"]
            )
        keys = ("create_ms", "first_prompt_ms", "first_steps_ms")
        times = [[sum(figures[key] for key in keys) for figures in run] for run in runs]
        medians = [f"{median(ms):.0f}" for ms in times]
        lines += [
            ["opening and the first request: ms", *medians, f"{over_fastest(*times):.2f}"],
            ["peak MB", *(f"{median(column(run, 'peak_mb')):.0f}" for run in runs), ""],
            *errors,
        ]
        rows += [announced([threads, *line]) for line in lines]
    return table(HEADER, rows)


def error_rows(workload: Workload, settings: Settings) -> list[Row]:
    """Each runtime's error against the model before quantization, and against ONNX Runtime."""
    original = {"logits": np.load(workload.source.with_suffix(".logits.npy"))}
    logits = [output_of("language", name, workload, settings.scratch) for name in RUNTIMES.values()]
    noises, gaps = ([relative_error(it, base) for it in logits] for base in (original, logits[1]))
    if gaps[0] > SHARE_OF_NOISE * noises[1]:
        raise BenchmarkError(f"smollm2: the error is {gaps[0]:.3f}, with noise of {noises[1]:.3f}")
    named = {"the original": noises, "ONNX Runtime": gaps}
    return [[f"error against {k}", *(f"{it:.3f}" for it in v), ""] for k, v in named.items()]
