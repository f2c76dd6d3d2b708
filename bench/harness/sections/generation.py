"""distilgpt2 generating text with a key/value cache, from Python and untuned."""

from collections.abc import Sequence
from statistics import median

from ..arrays import relative_error
from ..clients.generation import REQUESTS
from ..contestants import Workload
from ..method import speedup, tolerated
from ..models import exported
from ..packages import column, figures, outputs
from ..page import Row, announced, table
from ..settings import Settings

CASES = ["distilgpt2-cache"]
STEPS = {
    "creating the session": "create_ms",
    **{f"{name} request, {count:,} tokens": f"{name}_ms" for name, count in REQUESTS.items()},
}
TIMES = ["threads", "step", "ms", "ONNX Runtime ms", "× ONNX Runtime"]
AGREEMENT = ["threads", "tokens equal to ONNX Runtime's", "error"]


def measure(settings: Settings) -> str:
    times: list[Row] = []
    agreement: list[Row] = []
    for threads in settings.threads:
        workload = Workload(*exported("distilgpt2-cache"), threads)
        error = tolerated(logits_error(workload, settings), "Tunesmith", workload)
        ours, theirs = figures("generation", workload, settings.rounds)
        for step, key in STEPS.items():
            rounds = column(ours, key), column(theirs, key)
            medians = [f"{median(ms):.0f}" for ms in rounds]
            times.append(announced([threads, step, *medians, f"{speedup(*rounds):.2f}"]))
        equal = {
            request: min(
                common_prefix(run[f"{request}_tokens"], theirs[0][f"{request}_tokens"])
                for run in ours
            )
            for request in REQUESTS
        }
        counts = ", ".join(f"{equal[request]} of {count}" for request, count in REQUESTS.items())
        agreement.append(announced([threads, counts, f"{error:.1e}"]))
    return f"{table(TIMES, times)}\n\n{table(AGREEMENT, agreement)}"


def logits_error(workload: Workload, settings: Settings) -> float:
    """The largest error in any step's logits.

    Steps are compared only until the runtimes pick different tokens, which a near tie can cause.
    """
    ours, theirs = outputs("generation", workload, settings.scratch)
    errors = []
    for request in REQUESTS:
        for actual, expected in zip(ours[request], theirs[request], strict=True):
            errors.append(relative_error({"logits": actual}, {"logits": expected}))
            if actual.argmax() != expected.argmax():
                break
    return max(errors)


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=True))
    return next((position for position, (a, b) in pairs if a != b), len(first))
