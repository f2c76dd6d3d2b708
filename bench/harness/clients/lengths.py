"""Feeds a text encoder many lengths, each twice in a row."""

import mmap
from functools import partial
from pathlib import Path

import numpy as np

from ..arrays import Arrays
from .runtime import Figures, Session, timed

SHORTEST, LONGEST = 4, 512
LENGTHS = 200
EARLY = 20
"""The number of lengths after which `early_mb` is read."""


def run(
    session: Session, inputs: Arrays, saved_outputs: Arrays | None, count: int = LENGTHS
) -> Figures:
    lengths = np.random.default_rng(0).permutation(np.arange(SHORTEST, LONGEST + 1))[:count]
    times: dict[str, list[float]] = {"first_ms": [], "repeated_ms": []}
    memory = []
    for length in lengths:
        feeds = {name: np.resize(array, (1, length)) for name, array in inputs.items()}
        for call, series in times.items():
            (states,), ms = timed(partial(session.run, None, feeds))
            series.append(ms)
            if saved_outputs is not None:
                saved_outputs[f"{call} {length}"] = states.copy()
        memory.append(resident_mb())
    return {**times, "early_mb": memory[EARLY - 1], "late_mb": memory[-1]}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
