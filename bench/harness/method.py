"""The method: check outputs, alternate the contestants, and compare them round by round."""

import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .arrays import Arrays, relative_error
from .contestants import BenchmarkError, Contestant, Workload

TOLERANCE = 1e-4
FEWEST_ROUNDS = 7
FEWEST_RUNS = 10
# Short, because a contestant's process has exited by then, and its spinning threads with it.
PAUSE_SECONDS = 0.05

Entry = tuple[Contestant, Workload]
Rounds = list[float]
"""A contestant's latency in each round, in milliseconds."""


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.low:{spec}}–{self.high:{spec}})"


def check(contestant: Contestant, workload: Workload, reference: Arrays, scratch: Path) -> float:
    """Returns the contestant's error. A wrong result stops the run, so that it is never timed."""
    error = relative_error(contestant.outputs(workload, scratch), reference)
    if error > TOLERANCE:
        raise BenchmarkError(
            f"{contestant.name} is wrong on {workload.source.name} with {workload.threads} "
            f"thread(s): relative error {error:.1e}, over {TOLERANCE:.0e}"
        )
    return error


def alternate(entries: Sequence[Entry], rounds: int, turn_ms: float = 300) -> list[Rounds]:
    """Times every entry once a round. All make as many calls as the first does in `turn_ms`."""
    contestant, workload = entries[0]
    runs = max(FEWEST_RUNS, round(turn_ms / contestant.latency_ms(workload, runs=3)))
    print(f"timing {workload.source.name}: {rounds} rounds of {runs} calls", file=sys.stderr)

    latencies: list[Rounds] = [[] for _ in entries]
    for first in range(rounds):
        # The order rotates, so that nobody always meets the same part of a periodic disturbance.
        for turn in range(len(entries)):
            position = (first + turn) % len(entries)
            contestant, workload = entries[position]
            time.sleep(PAUSE_SECONDS)
            latencies[position].append(contestant.latency_ms(workload, runs))
    return latencies


def speedup(contestant: Rounds, baseline: Rounds) -> Spread:
    """The per-round ratios: above 1, the contestant is faster than the baseline."""
    return Spread.of(theirs / ours for ours, theirs in zip(contestant, baseline, strict=True))
