"""Each of ResNet-18's convolutions as a model of its own, beside the peers."""

from collections import defaultdict
from statistics import median

import onnxruntime

from ..contestants import Workload
from ..cpu import has_avx512
from ..method import Rounds, over_fastest
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..summary import Ratios, summary
from ..tunesmith import tune
from ..versus import versus_peers

CASES = [f"c{number}" for number in range(1, 13)]
WINOGRAD_CASES = ["c2", "c6", "c9"]
# Turns are short, because each one also makes profiled calls.
TURN_MS = 40
COMPARISON = ["tuned ms", "ONNX Runtime ms", "OpenVINO ms", "× the faster"]


def measure(settings: Settings) -> str:
    kernel_rows: list[Row] = []
    call_rows: list[Row] = []
    ratios: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, settings.scratch), threads)
            layouts = blocked_layouts(workload)
            winner = tune(workload, settings.operator_budget, settings.scratch, *layouts).winner
            tuned, *peers = versus_peers([winner], workload, settings, TURN_MS, profile=True)

            kernels = [result.kernel_rounds for result in (tuned, *peers)]
            ratios[threads][name] = over_fastest(*kernels).median
            kernel_rows.append(announced([threads, name, *compare(kernels), f"{tuned.error:.1e}"]))
            calls = [result.rounds for result in (tuned, *peers)]
            call_rows.append([threads, name, *compare(calls)])
    return "\n\n".join(
        [
            f"Each tuned with `--budget {settings.operator_budget}`. Without layout conversions:",
            summary(ratios, [WINOGRAD_CASES]),
            table(["threads", "model", *COMPARISON, "error"], kernel_rows),
            "Whole calls, from the same tunings and rounds:",
            table(["threads", "model", *COMPARISON], call_rows),
        ]
    )


def blocked_layouts(workload: Workload) -> list[str]:
    """The flags that put one vector of channels innermost, wherever the channels fill it."""
    block = 16 if has_avx512() else 8
    model = onnxruntime.InferenceSession(workload.source, providers=["CPUExecutionProvider"])
    return [
        f"--layout={tensor.name}=0 1/{block} 2 3 1"
        for tensor in [*model.get_inputs(), *model.get_outputs()]
        if tensor.shape[1] % block == 0
    ]


def compare(contestants: list[Rounds]) -> Row:
    times = [f"{median(rounds):.3f}" for rounds in contestants]
    return [*times, f"{over_fastest(*contestants):.2f}"]
