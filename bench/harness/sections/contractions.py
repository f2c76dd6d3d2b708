"""The multiply-add contractions of examples/, as shares of the rate of a large matrix product."""

from ..examples import EXAMPLES
from ..formulas import matmul
from ..method import alternate, gflops, speedup
from ..page import Row, announced, table
from ..problem import Problem
from ..rivals import OPENBLAS
from ..settings import Settings

CASES = [name for name, example in EXAMPLES.items() if example.terms]
YARDSTICK = "2048x2048x2048"
HEADER = ["threads", "example", "GFLOP", "GFLOP/s", "OpenBLAS GFLOP/s", "share", "error"]


def measure(settings: Settings) -> str:
    large = matmul(YARDSTICK, settings.scratch)
    large_operations = large.operations()
    rows: list[Row] = []
    for threads in settings.threads:
        yardstick = Problem.of(large, threads, settings).checked(OPENBLAS)
        for name in settings.chosen(CASES):
            operations = EXAMPLES[name].operations()
            problem = Problem.of(EXAMPLES[name], threads, settings)
            tuned = problem.tune()
            error = problem.error(tuned)
            ours, theirs = alternate([(tuned, problem.workload), yardstick], settings.rounds)
            share = speedup(ours, [ms * operations / large_operations for ms in theirs])
            rates = [gflops(operations, ours), gflops(large_operations, theirs)]
            work = f"{operations / 1e9:.2f}"
            rows.append(announced([threads, name, work, *rates, f"{share:.0%}", f"{error:.1e}"]))
    preamble = f"Each tuned with `--budget {settings.operator_budget}`. OpenBLAS runs {YARDSTICK}."
    return f"{preamble}\n\n{table(HEADER, rows)}"
