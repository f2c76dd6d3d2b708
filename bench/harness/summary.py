"""The means and the minimum of a section's ratios."""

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
