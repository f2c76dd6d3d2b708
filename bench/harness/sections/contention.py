"""Compares a tuning beside a busy process with two on an idle machine, timing all when idle."""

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
            tunings = [tune(workload, budget, scratch, search=("--seed", seed)) for seed in "12"]
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
                try:
                    tunings.append(tune(workload, budget, scratch, search=("--seed", "3")))
                finally:
                    busy_process.kill()
            contestants = [*(tuning.winner for tuning in tunings), untuned(scratch)]
            entries = [(contestant, workload) for contestant in contestants]
            quiet, *others = alternate(entries, settings.rounds, TURN_MS)
            ratios = [f"{speedup(other, quiet):.2f}" for other in others]
            rows.append(announced([threads, name, f"{median(quiet):.2f}", *ratios]))
    return f"Each tuned with `--budget {budget}`.\n\n{table(HEADER, rows)}"
