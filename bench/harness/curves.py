"""Records the progress of searches with the lab program, and plots it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from .learning import lab

TRIALS, SECONDS = 0, 1


@dataclass(frozen=True)
class Run:
    """One seed of one method."""

    ends: tuple[int, float]
    """The trials and the seconds that the whole run took."""
    steps: list[tuple[int, float, float]]
    """For each new best candidate: the trials and seconds so far, and its share of the top speed.
    """

    def speed(self, axis: int, spent: float) -> float:
        """The best share reached within `spent` trials or seconds, as `axis` selects."""
        return max((step[2] for step in self.steps if step[axis] <= spent), default=0.0)

    def needs(self, axis: int, speed: float) -> float:
        """The trials or seconds spent to reach `speed`, or infinity if it was never reached."""
        return next((step[axis] for step in self.steps if step[2] >= speed), math.inf)


Runs = dict[str, list[Run]]
"""The runs on one operator, by method."""


def follow(source: object, trials: Mapping[str, int], *options: object) -> Runs:
    runs: Runs = defaultdict(list)
    for run in lab("curves", source, *(f"{name}={n}" for name, n in trials.items()), *options):
        runs[run["method"]].append(Run((run["trials"], run["seconds"]), run["steps"]))
    return runs


def typical_speed(cases: Sequence[Runs], method: str, axis: int, spent: float) -> float:
    """The geometric mean over the operators of the median seed's share."""
    speeds = [median(run.speed(axis, spent) for run in runs[method]) for runs in cases]
    return geometric_mean(speeds) if all(speeds) else 0.0


def plot(cases: Sequence[Runs], labels: Mapping[str, str], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axis, panel, name, start in zip(
        (TRIALS, SECONDS), panels, ("trials", "seconds"), (1, 0.02), strict=True
    ):
        for method, label in labels.items():
            end = max(run.ends[axis] for runs in cases for run in runs[method])
            spent = np.geomspace(start, end, 60)
            speeds = [100 * typical_speed(cases, method, axis, amount) for amount in spent]
            panel.plot(spent, speeds, label=label if axis == TRIALS else None)
        panel.set(xscale="log", xlabel=name, ylim=(50, 101))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("% of the best known speed")
    figure.legend(loc="outside right center", frameon=False)
    # Keep text as text rather than paths, and make the file reproducible.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "curves"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
