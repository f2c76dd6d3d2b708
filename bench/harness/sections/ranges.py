"""Compares an open session, tuned over a range and untuned, at lengths across that range."""

import json
from statistics import geometric_mean, median

from ..contestants import Workload
from ..method import speedup
from ..models import exported
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import Tunesmith, tune, untuned

CASES = ["minilm"]
RANGE = ("--dim", "batch_size=1", "--dim", "sequence_length=16..512")
BUDGET = "60s"
# The lengths that `tune` reports, and some between them that it never times.
LENGTHS = [16, 20, 27, 32, 41, 64, 77, 100, 128, 150, 211, 256, 300, 400, 512]
TURN_MS = 100
HEADER = ["threads", "length", "untuned ms", "tuned ms", "× untuned"]
SUMMARY = ["threads", "geometric mean", "minimum"]


def open_call_ms(contestant: Tunesmith, workload: Workload, length: int, runs: int) -> float:
    """The latency of a session with every dimension open, which `bench` keeps for lists."""
    sizes = ("--dim", "batch_size=1,2", "--dim", f"sequence_length=1,{length}")
    report = json.loads(contestant.call("bench", workload, *sizes, "--runs", runs, "--json"))
    wanted = {"batch_size": 1, "sequence_length": length}
    return next(float(size["median_ms"]) for size in report["sizes"] if size["dims"] == wanted)


def measure(settings: Settings) -> str:
    (model, inputs), scratch = exported("minilm"), settings.scratch
    rows: list[Row] = []
    summary: list[Row] = []
    for threads in settings.threads:
        workload = Workload(model, inputs, threads)
        sides = [untuned(scratch), tune(workload, BUDGET, scratch, search=RANGE).winner]
        gains = {}
        for length in LENGTHS:
            runs = max(3, round(TURN_MS / open_call_ms(sides[0], workload, length, runs=1)))
            times: list[list[float]] = [[], []]
            for turn in range(settings.rounds):
                for side in (turn % 2, 1 - turn % 2):
                    times[side].append(open_call_ms(sides[side], workload, length, runs))
            gain = speedup(times[1], times[0])
            gains[length] = gain.median
            latencies = [f"{median(rounds):.1f}" for rounds in times]
            rows.append(announced([threads, length, *latencies, f"{gain:.2f}"]))
        worst = min(gains, key=lambda length: gains[length])
        mean = geometric_mean(gains.values())
        summary.append([threads, f"{mean:.2f}", f"{gains[worst]:.2f} (at {worst})"])
    return f"Tuned with `--budget {BUDGET}`.\n\n{table(SUMMARY, summary)}\n\n{table(HEADER, rows)}"
