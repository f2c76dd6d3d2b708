"""A library's job, before and after `exec --record` and `tune --recorded`."""

import sys
from functools import partial
from statistics import median

from ..contestants import execute
from ..method import rotate, speedup
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import binary
from .libraries import prepare, run

CASES = ["rapidocr"]
BUDGET = "2m"
RECORDER = (sys.executable, "-P", "-m", "tunesmith", "exec", "--record", "--")
HEADER = ["library", "untuned s", "tuned s", "× untuned"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        prepare([name], settings)
        database = settings.scratch / f"{name}.db"
        run(name, settings, database=database, launcher=RECORDER)
        execute(binary(), "tune", "--recorded", "--budget", BUDGET, "--db", database)
        job = partial(run, name, settings, "--tunesmith")
        turns = [job, partial(job, database=database)]
        # The first processes fill the cache folder.
        rotate(turns, 1)
        untuned, tuned = times = rotate(turns, settings.rounds)
        seconds = [f"{median(rounds):.2f}" for rounds in times]
        rows.append(announced([name, *seconds, f"{speedup(tuned, untuned):.2f}"]))
    return f"Tuned with `--budget {BUDGET}`.\n\n{table(HEADER, rows)}"
