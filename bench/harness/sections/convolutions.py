"""Each of ResNet-18's convolutions as a model of its own, beside the peers."""

from statistics import median

from ..contestants import Workload
from ..method import speedup
from ..models import from_zoo
from ..page import Row, table
from ..settings import Settings
from ..versus import versus_peers

NAMES = [f"c{number}" for number in range(1, 13)]
HEADER = [
    "threads",
    "model",
    "untuned ms",
    "tuned ms",
    "ONNX Runtime ms",
    "OpenVINO ms",
    "tuned × ONNX Runtime",
    "tuned × OpenVINO",
    "tuned error",
]


def measure(settings: Settings) -> str:
    rows = [row(name, threads, settings) for threads in settings.threads for name in NAMES]
    return f"Each tuned with `--budget {settings.operator_budget}`.\n\n{table(HEADER, rows)}"


def row(name: str, threads: int, settings: Settings) -> Row:
    workload = Workload(*from_zoo(name, settings.scratch), threads)
    results = versus_peers(workload, settings.operator_budget, settings)
    _, tuned, *peers = results
    return [
        threads,
        name,
        *(f"{median(result.rounds):.3f}" for result in results),
        *(f"{speedup(tuned.rounds, peer.rounds):.2f}" for peer in peers),
        f"{tuned.error:.1e}",
    ]
