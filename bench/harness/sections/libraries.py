"""Other people's libraries, on ONNX Runtime and after `tunesmith.replace_onnxruntime()`."""

import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from ..arrays import relative_error
from ..contestants import BenchmarkError, execute
from ..method import rotate, speedup
from ..packages import search_path
from ..page import Row, announced, table
from ..settings import BENCH, WORK, Settings

NEED_TORCH = ["silero-vad", "optimum"]
CASES = ["fastembed", "rapidocr", "magika", "faster-whisper", "piper", "kokoro-onnx", *NEED_TORCH]
# Piper's waveform is the result of a long chain of layers, through which rounding errors grow.
TOLERANCE = 1e-3
# Kokoro takes the sine of angles near 20,000, and the phase of bins that hold only rounding errors.
# ONNX Runtime's own spectra change by 2% with its optimisation level.
LOOSER = {"kokoro-onnx": 0.1}
HEADER = ["library", "s", "ONNX Runtime s", "× ONNX Runtime", "error"]


def measure(settings: Settings) -> str:
    names = settings.chosen(CASES)
    prepare(names, settings)
    rows: list[Row] = []
    ratios = []
    for name in names:
        error = checked_error(name, settings)
        turns = [partial(run, name, settings, "--tunesmith"), partial(run, name, settings)]
        times = rotate(turns, settings.rounds)
        ratios.append((ratio := speedup(*times)).median)
        seconds = [f"{median(rounds):.2f}" for rounds in times]
        rows.append(announced([name, *seconds, f"{ratio:.2f}", f"{error:.0e}"]))
    return table(HEADER, [*rows, ["geometric mean", "", "", f"{geometric_mean(ratios):.2f}", ""]])


def prepare(names: list[str], settings: Settings) -> None:
    """Installs the libraries, and makes their inputs."""
    for suffix in ["", "-torch"] if set(names) & set(NEED_TORCH) else [""]:
        requirements = BENCH / "libraries" / f"requirements{suffix}.txt"
        execute(BENCH / "make-venv", WORK / f"libraries{suffix}", requirements)
        run(f"prepare{suffix}", settings)


def run(
    job: str,
    settings: Settings,
    *options: object,
    database: Path | None = None,
    launcher: tuple[str, ...] = (),
) -> float:
    """The seconds of a whole process."""
    variables = {
        "PYTHONPATH": search_path(),
        "TUNESMITH_CACHE": str(settings.scratch / "cache"),
        "TUNESMITH_DB": str(database or settings.scratch / "missing.db"),
    }
    folder = WORK / ("libraries-torch" if job in [*NEED_TORCH, "prepare-torch"] else "libraries")
    command = (*launcher, folder / "bin" / "python", "-P", BENCH / "libraries" / "jobs.py")
    start = time.perf_counter()
    execute(*command, job, settings.scratch / "libraries", *options, **variables)
    return time.perf_counter() - start


def checked_error(job: str, settings: Settings) -> float:
    """The error of the job's floats. Its other results must be equal."""
    path, results = settings.scratch / "results.npz", []
    for options in (["--tunesmith"], []):
        run(job, settings, *options, "--results", path)
        with np.load(path) as archive:
            results.append(dict(archive))
    ours, theirs = results
    floats = {name: array for name, array in theirs.items() if array.dtype.kind == "f"}
    error = relative_error(ours, floats)
    others = (np.array_equal(ours[name], theirs[name]) for name in theirs.keys() - floats.keys())
    if error > LOOSER.get(job, TOLERANCE) or not all(others):
        raise BenchmarkError(f"{job} gives other results on Tunesmith (error {error:.1e})")
    return error
