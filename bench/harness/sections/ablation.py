"""What fusion, the choice of layouts and Winograd's algorithm are each worth."""

from statistics import median

from ..contestants import Workload
from ..method import alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import tune

CASES = ["resnet18", "mobilenet"]
TURN_MS = 200
PARTS = ["fusion", "layouts", "Winograd"]


def measure(settings: Settings) -> str:
    threads, budget, scratch = min(settings.threads), settings.variant_budget, settings.scratch
    rows: list[Row] = []
    for name in settings.chosen(CASES):
        workload = Workload(*from_zoo(name, scratch), threads)
        tunings = {
            "all": tune(workload, budget, scratch).winner,
            "fusion": tune(workload, budget, scratch, without="fusion").winner,
            "layouts": tune(workload, budget, scratch, without="layouts").winner,
        }
        if ": winograd " in tunings["all"].call("show", workload, "--stage", "schedule"):
            tunings["Winograd"] = tune(workload, budget, scratch, "--exact").winner
        reference = ONNX_RUNTIME.outputs(workload, scratch)
        for tuned in tunings.values():
            check(tuned, workload, reference, scratch)
        entries = [(tuned, workload) for tuned in tunings.values()]
        times = dict(zip(tunings, alternate(entries, settings.rounds, TURN_MS), strict=True))
        gains = [
            f"{speedup(times['all'], times[part]):.2f}" if part in times else "not used"
            for part in PARTS
        ]
        rows.append(announced([name, f"{median(times['all']):.2f}", *gains]))
    header = ["network", "ms", *(f"× without {part}" for part in PARTS)]
    return f"Each tuned with `--threads {threads} --budget {budget}`.\n\n{table(header, rows)}"
