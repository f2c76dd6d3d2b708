"""A trained ResNet-18 on a photograph, beside the peers."""

from statistics import median

from ..contestants import Workload
from ..method import speedup
from ..models import trained_resnet18
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import tune, untuned
from ..versus import Result, versus_peers

CASES = ["resnet18"]
TURN_MS = 300
HEADER = ["threads", "engine", "ms", "× ONNX Runtime", "× OpenVINO", "error"]


def measure(settings: Settings) -> str:
    model, photograph = trained_resnet18()
    rows: list[Row] = []
    for threads in settings.threads:
        workload = Workload(model, photograph, threads)
        tuned = tune(workload, settings.model_budget, settings.scratch).winner
        results = versus_peers([untuned(settings.scratch), tuned], workload, settings, TURN_MS)
        _, _, onnxruntime, openvino = results
        rows += [announced([threads, *cells(result, onnxruntime, openvino)]) for result in results]
    return f"Tuned with `--budget {settings.model_budget}`.\n\n{table(HEADER, rows)}"


def cells(result: Result, onnxruntime: Result, openvino: Result) -> Row:
    ratios = [
        "1" if result is peer else f"{speedup(result.rounds, peer.rounds):.2f}"
        for peer in (onnxruntime, openvino)
    ]
    error = "reference" if result is onnxruntime else f"{result.error:.1e}"
    return [result.name, f"{median(result.rounds):.1f}", *ratios, error]
