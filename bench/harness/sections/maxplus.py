"""The max-plus product, which no library has, beside the matrix product of the same size."""

from ..examples import EXAMPLES
from ..formulas import matmul
from ..method import Entry, alternate, gflops, speedup
from ..page import Row, announced, table
from ..problem import Problem
from ..settings import Settings
from ..tunesmith import untuned

CASES = ["maxplus"]
HEADER = ["threads", "schedule", "max-plus Gop/s", "matmul Gop/s", "max-plus × matmul"]


def measure(settings: Settings) -> str:
    maxplus = EXAMPLES["maxplus"]
    (m, k), (_, n) = (array.shape for array in maxplus.inputs().values())
    size = f"{m}x{n}x{k}"
    product = matmul(size, settings.scratch)

    rows: list[Row] = []
    for threads in settings.threads:
        problems = [Problem.of(formula, threads, settings) for formula in (maxplus, product)]
        entries: list[Entry] = [problem.checked(untuned(settings.scratch)) for problem in problems]
        entries += [problem.checked(problem.tune()) for problem in problems]
        times = alternate(entries, settings.rounds)
        for schedule, pair in [("untuned", times[:2]), ("tuned", times[2:])]:
            rates = [gflops(product.operations(), rounds) for rounds in pair]
            rows.append(announced([threads, schedule, *rates, f"{speedup(*pair):.2f}"]))
    preamble = f"{size}, each tuned with `--budget {settings.operator_budget}`."
    return f"{preamble}\n\n{table(HEADER, rows)}"
