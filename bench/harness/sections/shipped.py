"""What the shipped winners are worth, on the layers that they are for."""

from dataclasses import replace
from statistics import median

from .. import common_layers
from ..contestants import Workload
from ..method import alternate, check, speedup
from ..models import with_inputs
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import untuned

CASES = list(common_layers.NETWORKS)
TURN_MS = 200
HEADER = ["threads", "layers of", "ms", "× the model's own choice"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    scratch, shipped = settings.scratch, untuned(settings.scratch)
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*with_inputs(common_layers.write(name, scratch)), threads)
            check(shipped, workload, ONNX_RUNTIME.outputs(workload, scratch), scratch)
            entries = [
                (contestant, workload)
                for contestant in (shipped, replace(shipped, without="shipped"))
            ]
            times = alternate(entries, settings.rounds, TURN_MS)
            cells = [f"{median(times[0]):.1f}", f"{speedup(*times):.2f}"]
            rows.append(announced([threads, name, *cells]))
    return table(HEADER, rows)
