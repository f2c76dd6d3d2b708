"""The five networks, beside an earlier commit of Tunesmith. It only prints."""

from dataclasses import replace
from statistics import median

from ..contestants import Workload
from ..method import alternate, check, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..rivals import ONNX_RUNTIME
from ..settings import Settings
from ..tunesmith import Tunesmith, built_at
from .networks import CASES, TURN_MS

ONLY_PRINTS = True
HEADER = ["threads", "network", "untuned ms", "× earlier", "tuned ms", "× earlier"]


def measure(settings: Settings) -> str:
    rows: list[Row] = []
    program, scratch = str(built_at(settings.against)), settings.scratch
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*from_zoo(name, scratch), threads)
            reference = ONNX_RUNTIME.outputs(workload, scratch)
            new = Tunesmith("this commit", scratch / f"earlier-{name}-{threads}.db")
            old = replace(new, name=settings.against, program=program)
            row: list[object] = [threads, name]
            for is_tuned in (False, True):
                if is_tuned:
                    old.call("tune", workload, "--budget", settings.model_budget)
                check(new, workload, reference, scratch)
                times = alternate([(new, workload), (old, workload)], settings.rounds, TURN_MS)
                row += [f"{median(times[0]):.3f}", f"{speedup(*times):.2f}"]
            rows.append(announced(row))
    preamble = f"Both read what {settings.against} tuned with `--budget {settings.model_budget}`."
    return f"{preamble}\n\n{table(HEADER, rows)}"
