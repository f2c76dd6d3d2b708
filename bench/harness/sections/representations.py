"""How well each cost model ranks the candidates of networks that it has never seen."""

from statistics import fmean, geometric_mean
from typing import Any

from ..learning import SAMPLES, lab
from ..page import Row, table
from ..settings import Settings

CASES = ["representations"]
SCORES = ["pairs", "pairs 5% apart", "top 1", "top 5"]


def summarized(scores: list[dict[str, Any]]) -> Row:
    """The means over tasks of the lab's scores, in the order of `SCORES`."""

    def accuracy(key: str) -> str:
        return f"{fmean(score[key][0] / score[key][1] for score in scores if score[key][1]):.2f}"

    tops = (geometric_mean(score["top"][at] for score in scores) for at in range(2))
    return [accuracy("pairs"), accuracy("clear_pairs"), *(f"{top:.1%}" for top in tops)]


def measure(_settings: Settings) -> str:
    parts = []
    for kind in lab("held-out", SAMPLES):
        rows = [[name, *summarized(scores)] for name, scores in kind["rankings"]]
        tasks = f"{len(kind['rankings'][0][1])} tasks of {', '.join(kind['networks'])}"
        parts += [f"{tasks}, in {kind['isa']} on `{kind['processor']}`:"]
        parts += [table(["ranking", *SCORES], rows)]
    return "\n\n".join(parts)
