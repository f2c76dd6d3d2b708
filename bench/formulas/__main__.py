"""Prints one case's times in each round as JSON or, with `--scale`, its time and memory alone."""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np
import torch

import tunesmith

from .cases import CASES, Case

THREADS = 2
TURN_SECONDS = 0.2
# Longer than any contestant's threads spin for.
PAUSE_SECONDS = 0.25
TOLERANCE = 1e-4


def formulas(case: Case, db: Path, budget: float = 0) -> Callable[[], list[Any]]:
    calls = []
    for source in case.sources:
        formula = tunesmith.compile(source, dims=case.dims, threads=THREADS, db=db)
        own = {name: it for name, it in case.arguments.items() if re.search(rf"\b{name}:", source)}
        if budget:
            tunesmith.tune(formula, budget / len(case.sources), inputs=own)
        calls.append(partial(formula, **own))

    def call() -> list[Any]:
        results = (each() for each in calls)
        return [it for result in results for it in (result if type(result) is tuple else [result])]

    return call


def turn(call: Callable[[], object]) -> float:
    """The median milliseconds of the calls in one turn, after one that warms up."""
    time.sleep(PAUSE_SECONDS)
    call()
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare(case: Case, folder: Path, budget: float, rounds: int) -> dict[str, Any]:
    contestants = {
        "untuned": formulas(case, folder / "missing.db"),
        "tuned": formulas(case, folder / "tuned.db", budget),
        **case.peers,
    }
    expected = contestants["untuned"]()
    for name, call in contestants.items():
        for own, wanted in zip(call(), expected, strict=True):
            error = np.linalg.norm(np.ravel(np.asarray(own) - wanted)) / np.linalg.norm(
                wanted.ravel()
            )
            if not error <= TOLERANCE:
                raise SystemExit(f"{name} differs from the untuned formula by {error:.1e}")
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for first in range(rounds):
        for name in np.roll(list(contestants), first):
            times[name].append(turn(contestants[name]))
    return {"sizes": case.sizes, "times": times}


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def alone(case: Case, folder: Path) -> dict[str, Any]:
    # This makes the peak start again from what the process holds now.
    Path("/proc/self/clear_refs").write_text("5")
    before, call = memory("VmRSS"), formulas(case, folder / "missing.db")
    return {"ms": min(turn(call) for _ in range(5)), "bytes": memory("VmHWM") - before}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=CASES)
parser.add_argument("--budget", type=float, default=10)
parser.add_argument("--rounds", type=int, default=7)
parser.add_argument("--scale", type=int)
options = parser.parse_args()
torch.set_num_threads(THREADS)
numba.set_num_threads(THREADS)
with TemporaryDirectory() as scratch:
    chosen = CASES[options.case](options.scale or 1)
    if options.scale:
        print(json.dumps(alone(chosen, Path(scratch))))
    else:
        print(json.dumps(compare(chosen, Path(scratch), options.budget, options.rounds)))
