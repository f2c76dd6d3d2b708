"""The five networks of the AutoTVM paper, beside the fastest of three runtimes."""

import sys
from collections import defaultdict
from statistics import median

from ..arrays import TOLERANCE, Arrays, relative_error
from ..contestants import BenchmarkError, Contestant, Workload
from ..method import Rounds, Spread, alternate, check, over_fastest
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import NCNN, ONNX_RUNTIME, OPENVINO
from ..settings import Settings
from ..summary import Ratios, chart, summary
from ..tunesmith import nodes_off_the_rule, tune

CASES = ["resnet18", "mobilenet", "lstm", "dqn", "dcgan"]
PEERS = [ONNX_RUNTIME, OPENVINO, NCNN]
TURN_MS = 300
HEADER = [
    "threads",
    "network",
    "tuned ms",
    *(f"{peer.name} ms" for peer in PEERS),
    "× the fastest",
    "error",
    "OpenVINO's error",
    "ncnn's error",
    "nodes off the rule",
]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    ratios: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, settings.scratch), threads)
            ratio, cells = compare(workload, settings)
            ratios[threads][name] = ratio.median
            rows.append(announced([threads, name, *cells]))
    preamble = f"Each tuned with `--budget {settings.model_budget}`."
    return "\n\n".join(
        [preamble, summary(ratios), chart(ratios, "× the fastest peer"), table(HEADER, rows)]
    )


def compare(workload: Workload, settings: Settings) -> tuple[Spread, Row]:
    """The speed-up over the fastest peer, and the row's cells."""
    scratch = settings.scratch
    tuned = tune(workload, settings.model_budget, scratch).winner
    reference = ONNX_RUNTIME.outputs(workload, scratch)
    errors = [f"{check(who, workload, reference, scratch):.1e}" for who in (tuned, OPENVINO)]
    ncnn_fault, ncnn_error = try_ncnn(workload, reference, settings)

    contestants: list[Contestant] = [tuned, *PEERS]
    if ncnn_fault:
        contestants.remove(NCNN)
    times = alternate([(who, workload) for who in contestants], settings.rounds, TURN_MS)
    cells = dict(zip((who.name for who in contestants), map(milliseconds, times), strict=True))
    latencies = [cells.get(who.name, ncnn_fault) for who in (tuned, *PEERS)]
    ratio = over_fastest(*times)
    return ratio, [*latencies, f"{ratio:.2f}", *errors, ncnn_error, nodes_off_the_rule(tuned)]


def try_ncnn(workload: Workload, reference: Arrays, settings: Settings) -> tuple[str | None, str]:
    """Returns why ncnn cannot take part, or None, and its relative error.

    It needs the converter pnnx, which may fail or give wrong outputs.
    """
    try:
        error = relative_error(NCNN.outputs(workload, settings.scratch), reference)
    except BenchmarkError as failure:
        print(f"{workload.source.name}: {failure}", file=sys.stderr)
        return "fails to convert or run", "–"
    return "wrong outputs" if error > TOLERANCE else None, f"{error:.1e}"


def milliseconds(rounds: Rounds) -> str:
    ms = median(rounds)
    return f"{ms:.{3 if ms < 1 else 2}f}"
