"""How many trials one tuner can propose and record, and so how many workers it can feed."""

import shlex
import sys

from ..contestants import Workload
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import binary, tune

CASES = ["c6", "resnet18"]
HEADER = ["model", "trials/s, instant worker", "trials/s, real worker", "ratio"]


def measure(settings: Settings) -> str:
    threads, budget, scratch = min(settings.threads), settings.operator_budget, settings.scratch
    instant = shlex.join([sys.executable, "-m", "harness.instant_worker", binary()])
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        workload = Workload(*from_zoo(name, scratch), threads)
        # `--shard` skips the timing of the whole model, which would take time from the trials.
        runs = [("--shard", "1/1", *worker) for worker in (("--worker", instant), ())]
        tunings = [tune(workload, budget, scratch, search=options) for options in runs]
        alone, real = (tuning.trials / tuning.seconds for tuning in tunings)
        rows.append(announced([name, f"{alone:.0f}", f"{real:.0f}", f"{alone / real:.0f}"]))
    return (
        f"Each tuned once, with `--threads {threads} --budget {budget}`.\n\n{table(HEADER, rows)}"
    )
