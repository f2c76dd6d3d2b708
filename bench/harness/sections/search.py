"""Search strategies against random search, at equal wall-clock time."""

from statistics import median

from ..contestants import Workload
from ..method import Rounds, Spread, alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import Tuning, tune

CASES = ["c1", "c6", "c12"]
BASELINE = "random"
# Short turns: a round has one for every seed of every strategy.
TURN_MS = 30
HEADER = [
    "threads",
    "model",
    "search",
    "winner's ms",
    "× random",
    "candidates",
    "candidates/s",
    "compile ms",
]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, settings.scratch), threads)
            rows += [announced([threads, name, *row]) for row in compare(workload, settings)]
    preamble = f"{settings.seeds} seeds, each with `--budget {settings.search_budget}`."
    return f"{preamble}\n\n{table(HEADER, rows)}"


def compare(workload: Workload, settings: Settings) -> list[Row]:
    """A row for each strategy, the baseline last."""
    strategies = [*settings.strategies, BASELINE]
    scratch = settings.scratch
    # Strategies alternate in tuning as in timing, so that a noisy minute affects them equally.
    tunings = [
        tune(
            workload,
            settings.search_budget,
            scratch,
            search=(f"--search={strategy}", f"--seed={seed}"),
        )
        for seed in range(1, settings.seeds + 1)
        for strategy in strategies
    ]
    reference = ONNX_RUNTIME.outputs(workload, scratch)
    for tuning in tunings:
        check(tuning.winner, workload, reference, scratch)
    entries = [(tuning.winner, workload) for tuning in tunings]
    latencies = alternate(entries, settings.rounds, TURN_MS)

    stride = len(strategies)
    baseline = median_seed(latencies[stride - 1 :: stride])
    return [
        summarize(strategy, tunings[position::stride], latencies[position::stride], baseline)
        for position, strategy in enumerate(strategies)
    ]


def median_seed(seeds: list[Rounds]) -> Rounds:
    """In each round, the median over the seeds' winners."""
    return [median(latencies) for latencies in zip(*seeds, strict=True)]


def summarize(strategy: str, tunings: list[Tuning], seeds: list[Rounds], baseline: Rounds) -> Row:
    compile_ms = [t.median_compile_ms for t in tunings if t.median_compile_ms is not None]
    return [
        strategy,
        f"{Spread.of(map(median, seeds)):.3f}",
        "1" if strategy == BASELINE else f"{speedup(median_seed(seeds), baseline):.2f}",
        f"{median(tuning.trials for tuning in tunings):.0f}",
        f"{median(tuning.trials / tuning.seconds for tuning in tunings):.1f}",
        f"{median(compile_ms):.2f}" if compile_ms else "–",
    ]
