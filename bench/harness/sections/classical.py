"""A scikit-learn pipeline and boosted trees, from Python and untuned."""

from statistics import median

from ..clients.tables import CALLS
from ..contestants import Workload
from ..method import speedup
from ..models import exported
from ..packages import check_client, column, figures
from ..page import Row, announced, table
from ..settings import Settings

CASES = ["sklearn-pipeline", "lightgbm", "xgboost"]
HEADER = ["threads", "model", "rows", "µs", "ONNX Runtime µs", "× ONNX Runtime", "error"]


def measure(settings: Settings) -> str:
    lines: list[Row] = []
    for threads in settings.threads:
        for name in settings.chosen(CASES):
            workload = Workload(*exported(name), threads)
            error = check_client("tables", workload, settings.scratch)
            runs = figures("tables", workload, settings.rounds)
            for rows in CALLS:
                ours, theirs = (column(run, f"{rows}_ms") for run in runs)
                times = [f"{1e3 * median(ms):,.1f}" for ms in (ours, theirs)]
                ratio = f"{speedup(ours, theirs):.2f}"
                lines.append(announced([threads, name, f"{rows:,}", *times, ratio, f"{error:.0e}"]))
    return table(HEADER, lines)
