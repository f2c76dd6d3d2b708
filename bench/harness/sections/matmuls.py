"""Matrix products with neither operand constant, beside OpenBLAS and MKL."""

from collections import defaultdict
from statistics import median

from ..formulas import matmul
from ..method import Rounds, alternate, gflops, over_fastest, speedup
from ..page import Row, cpu_info, table
from ..problem import Problem
from ..rivals import MKL, MKL_AS_ON_INTEL, OPENBLAS
from ..settings import Settings
from ..summary import Ratios, summary
from ..tunesmith import Tunesmith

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
STRASSEN_HEADER = ["threads", "winner uses Strassen", "ms", "`--exact` ms", "× `--exact`"]


def measure(settings: Settings) -> str:
    peers = (
        [OPENBLAS, MKL]
        if cpu_info("vendor_id") == "GenuineIntel"
        else [OPENBLAS, MKL, MKL_AS_ON_INTEL]
    )
    rows: list[Row] = []
    strassen_rows: list[Row] = []
    ratios: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            formula = matmul(name, settings.scratch)
            problem = Problem.of(formula, threads, settings)
            tuned = problem.tune(budget=settings.large_budget if name == LARGE else None)
            error = problem.error(tuned)
            entries = [(tuned, problem.workload), *map(problem.checked, peers)]
            if name == LARGE:
                exact = problem.checked(problem.tune("--exact", budget=settings.large_budget))
                *times, exact_times = alternate([*entries, exact], settings.rounds)
                strassen_rows.append([threads, *strassen(tuned, problem, times[0], exact_times)])
            else:
                times = alternate(entries, settings.rounds)

            ratio = over_fastest(*times)
            ratios[threads][name] = ratio.median
            operations = formula.operations()
            rates = [gflops(operations, rounds) for rounds in times]
            rows.append([threads, name, *rates, f"{ratio:.2f}", f"{error:.1e}"])

    columns = [f"{name} GFLOP/s" for name in ["tuned", *(peer.name for peer in peers)]]
    parts = [
        f"Each tuned with `--budget {settings.operator_budget}`, "
        f"but {LARGE} with `--budget {settings.large_budget}`.",
        summary(ratios),
        table(["threads", "product", *columns, "× the fastest", "error"], rows),
    ]
    if strassen_rows:
        parts += [
            f"{LARGE} against a tuning with `--exact`:",
            table(STRASSEN_HEADER, strassen_rows),
        ]
    return "\n\n".join(parts)


def strassen(tuned: Tunesmith, problem: Problem, free: Rounds, exact: Rounds) -> Row:
    schedule = tuned.call("show", problem.workload, "--stage", "schedule")
    return [
        "yes" if "strassen" in schedule.lower() else "no",
        *(f"{median(rounds):.1f}" for rounds in (free, exact)),
        f"{speedup(free, exact):.2f}",
    ]
