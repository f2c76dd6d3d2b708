"""The means and the minimum of a section's ratios."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from .page import Row, table

Ratios = dict[int, dict[str, float]]
"""The median ratio, by thread count and case."""


def summary(ratios: Ratios, subsets: Sequence[Sequence[str]] = ()) -> str:
    """A row for each thread count, with a further geometric mean for each subset of the cases."""
    means = [f"over {', '.join(subset)}" for subset in subsets]
    rows = [[threads, *cells(cases, subsets)] for threads, cases in ratios.items()]
    return table(["threads", "geometric mean", *means, "minimum"], rows)


def cells(cases: Mapping[str, float], subsets: Sequence[Sequence[str]]) -> Row:
    means = [
        f"{geometric_mean(cases[name] for name in names):.2f}"
        if cases.keys() >= set(names)
        else "–"
        for names in [list(cases), *subsets]
    ]
    worst = min(cases, key=cases.__getitem__)
    return [*means, f"{cases[worst]:.2f} ({worst})"]


def chart(ratios: Ratios, label: str) -> str:
    """A bar for each case and thread count, in Mermaid's notation."""
    names = next(iter(ratios.values()))
    bars = {f"{name}, {threads}": ratios[threads][name] for name in names for threads in ratios}
    return "\n".join(
        [
            "```mermaid",
            "xychart-beta horizontal",
            f'    x-axis "network, threads" {json.dumps(list(bars))}',
            f'    y-axis "{label}" 0 --> {math.ceil(2 * max(bars.values())) / 2}',
            f"    bar {[round(ratio, 2) for ratio in bars.values()]}",
            "```",
        ]
    )
