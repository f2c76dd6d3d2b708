"""How well boosted trees rank candidates with each feature set, on seen and on unseen tasks."""

from statistics import geometric_mean

from ..learning import MINUTES, SAMPLES, gather, lab
from ..page import table
from ..settings import Settings

CASES = ["representations"]


def measure(_settings: Settings) -> str:
    if not SAMPLES.exists():
        gather(MINUTES)
    study = lab("held-out", SAMPLES)
    rankings, pairs = study["rankings"], study["pairs"]
    header = ["ranking", *(setting for setting, _ in rankings[0][1])]
    rows = [
        [name, *(f"{geometric_mean(speeds):.1%}" if speeds else "–" for _, speeds in cells)]
        for name, cells in rankings
    ]
    return (
        f"Over {len(rankings[0][1][0][1])} tasks:\n\n{table(header, rows)}\n\n"
        f"Of {pairs['all']} held-out pairs of variants of one microkernel, `reuse` orders "
        f"{pairs['reuse'] / pairs['all']:.0%} rightly, and `tournament` "
        f"{pairs['tournament'] / pairs['all']:.0%}."
    )
