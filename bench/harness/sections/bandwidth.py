"""The memory-bound examples, against a plain pass over the same bytes and against PyTorch."""

from statistics import median

from ..examples import EXAMPLES
from ..method import alternate, speedup
from ..page import Row, announced, table
from ..problem import Problem
from ..rivals import COPY, READ, pytorch
from ..settings import Settings

PROBES = {"softmax": COPY, "layer_norm": COPY, "transpose": COPY, "dot": READ}
CASES = list(PROBES)
HEADER = [
    "threads",
    "example",
    "MB",
    "GB/s",
    "probe GB/s",
    "PyTorch GB/s",
    "share of the probe",
    "× PyTorch",
    "error",
]


def measure(settings: Settings) -> str:
    names = settings.chosen(CASES)
    rows = [
        announced(row(name, threads, settings)) for threads in settings.threads for name in names
    ]
    return f"Each tuned with `--budget {settings.operator_budget}`.\n\n{table(HEADER, rows)}"


def row(name: str, threads: int, settings: Settings) -> Row:
    example = EXAMPLES[name]
    problem = Problem.of(example, threads, settings)
    tuned = problem.tune()
    error = problem.error(tuned)
    workload = problem.workload
    entries = [(tuned, workload), (PROBES[name], workload), problem.checked(pytorch())]
    ours, probe, theirs = times = alternate(entries, settings.rounds)
    tensors = [*example.inputs().values(), *problem.reference.values()]
    megabytes = 4 * sum(tensor.size for tensor in tensors) / 1e6
    return [
        threads,
        name,
        f"{megabytes:.0f}",
        *(f"{megabytes / median(rounds):.1f}" for rounds in times),
        f"{speedup(ours, probe):.0%}",
        f"{speedup(ours, theirs):.2f}",
        f"{error:.1e}",
    ]
