"""Matrix products on the first OpenCL device, beside CLBlast."""

from dataclasses import replace
from statistics import median

from ..cpu import all_threads
from ..formulas import matmul
from ..method import TURN_MS, over_fastest, take_turns
from ..page import Row, announced, table
from ..problem import Problem
from ..rivals import CLBLAST, CLBLAST_TUNED
from ..settings import Settings
from ..tunesmith import untuned

CASES = ["1024x1024x1024", "12x128x128x32", "512x16x16x16"]
TARGET = ("--target", "opencl")
HEADER = ["product", "ms", "CLBlast ms", "with our tilings", "× the faster", "untuned ×"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        problem = Problem.of(matmul(name, settings.scratch), all_threads(), settings)
        plain = replace(untuned(settings.scratch), options=TARGET)
        contestants = [problem.tune(*TARGET), CLBLAST, CLBLAST_TUNED, plain]
        timings = take_turns([*map(problem.checked, contestants)], settings.rounds, TURN_MS, False)
        tuned, *peers, default = [[turn.kernel_ms for turn in turns] for turns in timings]
        times = [f"{median(rounds):.3f}" for rounds in (tuned, *peers)]
        ratios = [f"{over_fastest(ours, *peers):.2f}" for ours in (tuned, default)]
        rows.append(announced([name, *times, *ratios]))
    return f"Each tuned with `--budget {settings.operator_budget}`.\n\n{table(HEADER, rows)}"
