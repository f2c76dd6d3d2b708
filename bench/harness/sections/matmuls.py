"""Matrix products with neither operand constant, beside OpenBLAS and MKL."""

from collections import defaultdict
from statistics import median

from ..formulas import matmul
from ..method import Entry, Rounds, alternate, gflops, over_fastest, speedup
from ..page import Row, announced, table
from ..problem import Problem
from ..rivals import MKL, OPENBLAS
from ..settings import Settings
from ..summary import Ratios, summary

LARGE = "4096x4096x4096"
CASES = [
    "1024x1024x1024",
    LARGE,
    "127x251x509",
    "128x1536x384",
    "1x4096x4096",
    "16x4096x1024",
    "3136x64x64",
    "12x128x128x32",
    "512x16x16x16",
]
PEERS = [OPENBLAS, MKL]
HEADER = [
    "threads",
    "product",
    "GFLOP/s",
    *(f"{peer.name} GFLOP/s" for peer in PEERS),
    "× the faster",
    "error",
]
STRASSEN_HEADER = ["threads", "Strassen won", "`--strassen` ms", "default ms", "× default"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    strassen_rows: list[Row] = []
    ratios: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            formula = matmul(name, settings.scratch)
            problem = Problem.of(formula, threads, settings)
            tuned = problem.tune(budget=settings.large_budget if name == LARGE else None)
            error = problem.error(tuned)
            entries = [(tuned, problem.workload), *map(problem.checked, PEERS)]
            if name == LARGE:
                times, cells = alternate_with_strassen(entries, problem)
                strassen_rows.append(announced([threads, *cells]))
            else:
                times = alternate(entries, settings.rounds)

            ratio = over_fastest(*times)
            ratios[threads][name] = ratio.median
            operations = formula.operations()
            rates = [gflops(operations, rounds) for rounds in times]
            rows.append(announced([threads, name, *rates, f"{ratio:.2f}", f"{error:.1e}"]))

    parts = [
        f"Each tuned with `--budget {settings.operator_budget}`, "
        f"but {LARGE} with `--budget {settings.large_budget}`.",
        summary(ratios),
        table(HEADER, rows),
    ]
    if strassen_rows:
        parts += [f"Strassen's algorithm on {LARGE}:", table(STRASSEN_HEADER, strassen_rows)]
    return "\n\n".join(parts)


def alternate_with_strassen(entries: list[Entry], problem: Problem) -> tuple[list[Rounds], Row]:
    """Times the entries, of which the default tuning is the first, and one with `--strassen`."""
    settings = problem.settings
    other = problem.tune("--strassen", budget=settings.large_budget)
    won = ": strassen " in other.call("show", problem.workload, "--stage", "schedule")
    *times, strassen = alternate([*entries, problem.checked(other)], settings.rounds)
    return times, [
        "yes" if won else "no",
        *(f"{median(rounds):.1f}" for rounds in (strassen, times[0])),
        f"{speedup(strassen, times[0]):.2f}",
    ]
