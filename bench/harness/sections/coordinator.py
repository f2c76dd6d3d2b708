"""How busy one tuner keeps many simulated workers."""

import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from ..contestants import Workload
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import binary, tune

CASES = ["c6", "resnet18"]
WORKERS = 64
TRIAL_MS = [200, 50]
HEADER = ["model", "ms for a trial", "trials/s", "busy", "busy with trials"]
WORKER = Path(__file__).parent.with_name("simulated_worker.py")


def measure(settings: Settings) -> str:
    threads, budget, scratch = min(settings.threads), settings.operator_budget, settings.scratch
    # With no input, a real worker sends its greeting and ends.
    greeting = subprocess.check_output([binary(), "worker"], stdin=subprocess.DEVNULL, text=True)
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        for ms in TRIAL_MS:
            logs = mkdtemp(dir=scratch)
            words = [sys.executable, "-S", str(WORKER), greeting.strip(), str(ms / 1000), logs]
            # `--shard` skips the timing of the whole model, which these workers cannot speed up.
            options = ("--shard", "1/1", *("--worker", shlex.join(words)) * WORKERS)
            tune(Workload(*from_zoo(name, scratch), threads), budget, scratch, search=options)
            rows.append(announced([name, ms, *occupancy(Path(logs))]))
    preamble = f"{WORKERS} workers, with `--threads {threads} --budget {budget}`."
    return f"{preamble}\n\n{table(HEADER, rows)}"


def occupancy(folder: Path) -> Row:
    """The rate of trials and the shares of the workers' time, from the first trial to the last."""
    lines = (line.split() for log in folder.iterdir() for line in log.read_text().splitlines())
    jobs = [(kind, float(start), float(end)) for kind, start, end in lines]
    trials = [job for job in jobs if job[0] == "time"]
    first, last = min(start for _, start, _ in trials), max(start for _, start, _ in trials)

    def share(some: list[tuple[str, float, float]]) -> str:
        spent = sum(max(0, min(end, last) - max(start, first)) for _, start, end in some)
        return f"{spent / WORKERS / (last - first):.0%}"

    return [f"{len(trials) / (last - first):.0f}", share(jobs), share(trials)]
