"""A matrix product in AVX2 instructions, as a share of the peak rate of those instructions."""

from ..formulas import matmul
from ..method import alternate, gflops, speedup
from ..page import Row, announced, table
from ..problem import Problem
from ..rivals import FMA
from ..settings import Settings

PRODUCT = "1024x1024x1024"
CASES = [PRODUCT]
OPTIONS = ["--target", "avx2", "--exact"]
HEADER = ["threads", "GFLOP/s", "peak GFLOP/s", "share"]


def measure(settings: Settings) -> str:
    formula = matmul(PRODUCT, settings.scratch)
    rows: list[Row] = []
    for threads in settings.threads:
        problem = Problem.of(formula, threads, settings)
        entries = [problem.checked(problem.tune(*OPTIONS)), (FMA, problem.workload)]
        times = alternate(entries, settings.rounds)
        rates = [gflops(formula.operations(), rounds) for rounds in times]
        rows.append(announced([threads, *rates, f"{speedup(*times):.0%}"]))
    flags = " ".join([*OPTIONS, "--budget", settings.operator_budget])
    return f"{PRODUCT}, tuned with `{flags}`.\n\n{table(HEADER, rows)}"
