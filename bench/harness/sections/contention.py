"""A tuning beside a busy process, against two on a quiet machine. All are then timed in quiet."""

import subprocess
import sys
from statistics import median

from ..contestants import Workload
from ..method import alternate, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import tune, untuned

CASES = ["resnet18", "mobilenet"]
TURN_MS = 300
HEADER = ["threads", "network", "quiet ms", "×: quiet again", "×: busy", "×: untuned"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    budget, scratch = settings.variant_budget, settings.scratch
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, scratch), threads)
            tunings = [tune(workload, budget, scratch, search=("--seed", own)) for own in "12"]
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
                try:
                    tunings.append(tune(workload, budget, scratch, search=("--seed", "3")))
                finally:
                    rival.kill()
            contestants = [*(own.winner for own in tunings), untuned(scratch)]
            entries = [(own, workload) for own in contestants]
            quiet, *others = alternate(entries, settings.rounds, TURN_MS)
            ratios = [f"{speedup(other, quiet):.2f}" for other in others]
            rows.append(announced([threads, name, f"{median(quiet):.2f}", *ratios]))
    return f"Each tuned with `--budget {budget}`.\n\n{table(HEADER, rows)}"
