"""Real models, beside the faster of ONNX Runtime and OpenVINO."""

from collections import defaultdict
from statistics import median

from ..contestants import Workload
from ..method import Spread, over_fastest, speedup
from ..models import exported
from ..page import Row, announced, table
from ..settings import Settings
from ..summary import Ratios, summary
from ..tunesmith import tune, untuned
from ..versus import versus_peers

CASES = ["resnet18", "resnet50", "mobilenetv2", "vit", "minilm", "distilgpt2", "whisper-tiny"]
TURN_MS = 300
HEADER = [
    "threads",
    "model",
    "untuned ms",
    "tuned ms",
    "ONNX Runtime ms",
    "OpenVINO ms",
    "× the faster",
    "× the slower",
    "untuned × the faster",
    "error",
    "OpenVINO's error",
]


def measure(settings: Settings) -> str:
    return tables(CASES, settings)


def tables(cases: list[str], settings: Settings) -> str:
    # Export every model first, so that a failed export wastes no tuning.
    files = {name: exported(name) for name in settings.chosen(cases)}
    rows: list[Row] = []
    ratios: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name, (model, inputs) in files.items():
            ratio, cells = compare(Workload(model, inputs, threads), settings)
            ratios[threads][name] = ratio.median
            rows.append(announced([threads, name, *cells]))
    preamble = f"Each tuned with `--budget {settings.model_budget}`."
    return "\n\n".join([preamble, summary(ratios), table(HEADER, rows)])


def compare(workload: Workload, settings: Settings) -> tuple[Spread, Row]:
    """The speed-up over the faster peer, and the row's cells."""
    # The inputs fix the dimensions that a model leaves open.
    inputs = ("--inputs", str(workload.inputs))
    tuned = tune(workload, settings.model_budget, settings.scratch, search=inputs).winner
    results = versus_peers([untuned(settings.scratch), tuned], workload, settings, TURN_MS)
    before, after, _, openvino = results
    peers = [result.rounds for result in results[2:]]
    ratios = sorted((speedup(after.rounds, peer) for peer in peers), key=lambda ratio: ratio.median)
    return ratios[0], [
        *(f"{median(result.rounds):.1f}" for result in results),
        *(f"{ratio:.2f}" for ratio in [*ratios, over_fastest(before.rounds, *peers)]),
        *(f"{error:.1e}" for error in (max(before.error, after.error), openvino.error)),
    ]
