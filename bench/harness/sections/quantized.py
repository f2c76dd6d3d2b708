"""Real models in 8 bits, beside the faster of ONNX Runtime and OpenVINO on the same file."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from ..arrays import relative_error
from ..contestants import BenchmarkError, Workload
from ..method import Spread, alternate, over_fastest
from ..models import exported
from ..packages import launch
from ..page import Row, announced, table
from ..quantizing import int8
from ..rivals import ONNX_RUNTIME, OPENVINO
from ..settings import Settings
from ..summary import Ratios, summary
from ..tunesmith import tune, untuned

CASES = ["resnet18", "resnet50", "mobilenetv2", "minilm", "vit"]
TURN_MS = 300
# Our error against the f32 original may be this many times ONNX Runtime's.
ERROR_FACTOR = 1.25
HEADER = [
    "threads",
    "model",
    "untuned ms",
    "tuned ms",
    "ONNX Runtime ms",
    "OpenVINO ms",
    "× the faster",
    "untuned × the faster",
    "error",
    "ONNX Runtime's error",
    "peak MB",
    "ONNX Runtime's peak MB",
]


def measure(settings: Settings) -> str:
    files = {name: int8(name) for name in settings.chosen(CASES)}
    rows: list[Row] = []
    tuned: Ratios = defaultdict(dict)
    default: Ratios = defaultdict(dict)
    for threads in settings.threads:
        for name, model in files.items():
            original = Workload(*exported(name), threads)
            after, before, cells = compare(replace(original, source=model), original, settings)
            tuned[threads][name], default[threads][name] = after.median, before.median
            rows.append(announced([threads, name, *cells]))
    preamble = f"Each tuned with `--budget {settings.quantized_budget}`:"
    return "\n\n".join(
        [preamble, summary(tuned), "Untuned:", summary(default), table(HEADER, rows)]
    )


def compare(
    workload: Workload, original: Workload, settings: Settings
) -> tuple[Spread, Spread, Row]:
    """The tuned and the untuned speed-up over the faster peer, and the row's cells."""
    scratch, inputs = settings.scratch, ("--inputs", str(workload.inputs))
    tuned = tune(workload, settings.quantized_budget, scratch, search=inputs).winner
    contestants = [untuned(scratch), tuned, ONNX_RUNTIME, OPENVINO]
    reference = ONNX_RUNTIME.outputs(original, scratch)
    *ours, theirs = (
        relative_error(contestant.outputs(workload, scratch), reference)
        for contestant in contestants[:3]
    )
    if max(ours) > ERROR_FACTOR * theirs:
        name = workload.source.name
        raise BenchmarkError(f"{name}: the error is {max(ours):.3f}, against {theirs:.3f}")
    times = alternate([(who, workload) for who in contestants], settings.rounds, TURN_MS)
    before, after = (over_fastest(rounds, *times[2:]) for rounds in times[:2])
    peaks = [
        launch("first-answer", name, workload)["peak_mb"] for name in ("tunesmith", "onnxruntime")
    ]
    return (
        after,
        before,
        [
            *(f"{median(rounds):.1f}" for rounds in times),
            *(f"{ratio:.2f}" for ratio in (after, before)),
            *(f"{error:.3f}" for error in (max(ours), theirs)),
            *(f"{peak:.0f}" for peak in peaks),
        ],
    )
