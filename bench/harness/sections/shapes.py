"""Calls that each have a new shape, timed from opening the session, from Python and untuned."""

from statistics import median

from ..clients.calls import CALLS
from ..contestants import Workload
from ..method import speedup
from ..models import exported
from ..packages import check_client, column, figures, since_opening
from ..page import Row, announced, table
from ..settings import Settings

CLIENTS = {"minilm": "texts", "resnet18-open": "images", "silero-vad": "clips"}
CASES = list(CLIENTS)
HEADER = [
    "threads",
    "model",
    "s",
    "ONNX Runtime s",
    "× ONNX Runtime",
    "peak MB",
    "ONNX Runtime's peak MB",
    "peak ÷ ONNX Runtime's",
    "error",
]


def measure(settings: Settings) -> str:
    files = {name: exported(name) for name in settings.chosen(CASES)}
    rows: list[Row] = []
    for threads in settings.threads:
        for name, (model, inputs) in files.items():
            cells = compare(CLIENTS[name], Workload(model, inputs, threads), settings)
            rows.append(announced([threads, name, *cells]))
    preamble = f"Opening the session and making {CALLS} calls, with an empty cache folder:"
    return f"{preamble}\n\n{table(HEADER, rows)}"


def compare(client: str, workload: Workload, settings: Settings) -> Row:
    error = check_client(client, workload, settings.scratch)
    packages = figures(client, workload, settings.rounds)
    times = [since_opening(runs) for runs in packages]
    peak, their_peak = (median(column(runs, "peak_mb")) for runs in packages)
    return [
        *(f"{median(ms) / 1e3:.2f}" for ms in times),
        f"{speedup(*times):.2f}",
        f"{peak:.0f}",
        f"{their_peak:.0f}",
        f"{peak / their_peak:.2f}",
        f"{error:.1e}",
    ]
