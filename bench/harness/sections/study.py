"""The cost models and searches against each other, on operators that no model has learned from."""

import math
import sys
from collections.abc import Mapping
from statistics import geometric_mean, median

from ..curves import SECONDS, TRIALS, Run, Runs, follow, plot, typical_speed
from ..formulas import matmul
from ..learning import lab
from ..method import Spread
from ..page import Row, page_of, table
from ..settings import Settings
from .representations import SCORES, summarized

CONVOLUTIONS = [f"c{number}" for number in range(1, 13)]
# Every method runs on these keys. The method `database` first tunes the related size beside each.
RELATIVES = {"c6": "c9", "c7": "c10", "c11": "c8", "127x251x509": "96x384x384"}
CASES = [*CONVOLUTIONS, "127x251x509"]

GUIDED, RANDOM, TOP_FEW = 100, 1000, 5
MODELS = {
    "shipped": "the default: shipped model and trees",
    "gbt": "rule of thumb and trees",
    "treegru": "rule of thumb and TreeGRU",
    "reuse": "reuse",
    "tournament": "tournament",
    "genetic": "genetic",
    "random": "random",
}
VARIATIONS = {
    "database": "the default, after another size",
    "gbt": "rule of thumb and trees",
    "measured": "… with the measured machine",
    "regression": "… by regression",
    "uniform": "… without diversity",
    "ei": "… with expected improvement",
    "ucb": "… with an upper bound",
    "gbt-alone": "trees alone",
    "treegru-alone": "TreeGRU alone",
}
ALL_METHODS = dict.fromkeys(MODELS | VARIATIONS, GUIDED) | {"random": RANDOM}
FEW_METHODS = dict.fromkeys(["shipped", "gbt", "gbt-alone"], GUIDED) | {
    "reuse": TOP_FEW,
    "tournament": TOP_FEW,
}


def measure(settings: Settings) -> str:
    def source(name: str) -> object:
        return f"zoo:{name}" if name in CONVOLUTIONS else matmul(name, settings.scratch).source

    threads, cases = max(settings.threads), {}
    for name in settings.chosen(CASES):
        print(f"following searches on {name}", file=sys.stderr)
        options: list[object] = ["--threads", threads, "--seeds", settings.seeds]
        options += ["--relative", source(RELATIVES[name])] if name in RELATIVES else []
        methods = ALL_METHODS if name in RELATIVES else FEW_METHODS
        cases[name] = follow(source(name), methods, *options)

    parts = [f"{settings.seeds} seeds, {threads} threads."]
    if deep := {name: runs for name, runs in cases.items() if name in RELATIVES}:
        for name, labels in (("models", MODELS), ("variations", VARIATIONS)):
            folder = page_of("study").parent if settings.publishes else settings.scratch
            plot([*deep.values()], labels, folder / f"{name}.svg")
            parts.append(f"![Speed against trials and seconds, for the {name}]({name}.svg)")
        parts += [f"Over {', '.join(deep)}:", methods_table(deep), against_random(deep)]
    if wide := {name: runs for name, runs in cases.items() if name in CONVOLUTIONS}:
        parts += ["Trials for each run that reaches 95%, and the runs that do:", transfer(wide)]
        parts += ["The outer loops round one microkernel:", outer_loops([*wide], threads)]
        parts += [
            f"In the whole space, the best of the top {TOP_FEW}, and the seconds to reach 90%:",
            polydl(wide),
        ]
    return "\n\n".join(parts)


def methods_table(cases: Mapping[str, Runs]) -> str:
    marks = [(TRIALS, 1), (TRIALS, 16), (TRIALS, GUIDED), (SECONDS, 0.25), (SECONDS, 0.5)]
    rows: list[Row] = []
    # A label that starts with "…" must follow the row that it varies.
    others = {method: label for method, label in MODELS.items() if method not in VARIATIONS}
    for method, label in (others | VARIATIONS).items():
        speeds = [typical_speed([*cases.values()], method, *mark) for mark in marks]
        rates = (run.ends[0] / run.ends[1] for runs in cases.values() for run in runs[method])
        rows.append([label, *(f"{speed:.1%}" for speed in speeds), f"{median(rates):.0f}"])
    header = ["method", "1 trial", "16", str(GUIDED), "0.25 s", "0.5 s", "trials/s"]
    return table(header, rows)


def against_random(cases: Mapping[str, Runs]) -> str:
    def cell(runs: Runs, method: str) -> str:
        return f"{Spread.of(run.speed(TRIALS, RANDOM) for run in runs[method]):.1%}"

    methods = ["gbt", "gbt-alone", "random"]
    rows = [[name, *(cell(runs, method) for method in methods)] for name, runs in cases.items()]
    header = [f"{GUIDED}, rule of thumb and trees", f"{GUIDED}, trees alone", f"{RANDOM} random"]
    return table(["operator", *header], rows)


def needed(runs: Runs, method: str, axis: int, speed: float) -> tuple[float, bool]:
    """The median trials or seconds to reach `speed`, and whether it was reached.

    If it was not, the first is the median length of a whole run.
    """
    spent = median(run.needs(axis, speed) for run in runs[method])
    is_reached = math.isfinite(spent)
    return spent if is_reached else median(run.ends[axis] for run in runs[method]), is_reached


def spending(runs: Runs, method: str, axis: int, speed: float) -> str:
    spent, is_reached = needed(runs, method, axis, speed)
    return f"{'' if is_reached else 'over '}{spent:.{0 if axis == TRIALS else 2}f}"


def mean_spending(cases: Mapping[str, Runs], method: str, axis: int, speed: float) -> str:
    spent = geometric_mean(needed(runs, method, axis, speed)[0] for runs in cases.values())
    return f"{spent:.{1 if axis == TRIALS else 2}f}"


def transfer(cases: Mapping[str, Runs]) -> str:
    def cell(runs: list[Run]) -> str:
        """A run that never arrives adds all its trials to those of the runs that do."""
        arrivals = sum(math.isfinite(run.needs(TRIALS, 0.95)) for run in runs)
        spent = sum(min(run.needs(TRIALS, 0.95), run.ends[TRIALS]) for run in runs)
        return f"{f'{spent / arrivals:.0f}' if arrivals else '–'} ({arrivals} of {len(runs)})"

    methods = ["shipped", "gbt", "gbt-alone"]
    rows: list[Row] = [[name, *(cell(runs[it]) for it in methods)] for name, runs in cases.items()]
    totals = [cell([run for runs in cases.values() for run in runs[it]]) for it in methods]
    header = ["operator", "with transfer", "`--no-transfer`", "trees alone"]
    return table(header, [*rows, ["all", *totals]])


def outer_loops(names: list[str], threads: int) -> str:
    studies = [lab("outer-loops", f"zoo:{name}", "--threads", threads) for name in names]
    rows: list[Row] = []
    for ranking in studies[0]:
        scores = [study[ranking] for study in studies]
        rows.append([ranking, *summarized(scores), f"{min(it['top'][1] for it in scores):.1%}"])
    return table(["ranking", *SCORES, "least top 5"], rows)


def polydl(cases: Mapping[str, Runs]) -> str:
    judges, methods = ["reuse", "tournament"], ["reuse", "tournament", "gbt", "gbt-alone"]

    def shares(some: list[Runs]) -> list[str]:
        return [f"{typical_speed(some, judge, TRIALS, TOP_FEW):.0%}" for judge in judges]

    rows: list[Row] = [
        [name, *shares([runs]), *(spending(runs, method, SECONDS, 0.9) for method in methods)]
        for name, runs in cases.items()
    ]
    means = [mean_spending(cases, method, SECONDS, 0.9) for method in methods]
    times = ["reuse, s", "tournament, s", "`--no-transfer`, s", "trees alone, s"]
    last = ["geometric mean", *shares([*cases.values()]), *means]
    return table(["operator", *judges, *times], [*rows, last])
