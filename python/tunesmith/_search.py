"""What a search or a cost model of one's own must have."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunesmith._native import Space


class Searcher(Protocol):
    """Proposes one layer's candidates, and hears how they did."""

    def ask(self, count: int, /) -> Iterable[Sequence[int]]:
        """Up to `count` configurations of the layer's `Space`. None ends the layer's tuning."""

    def tell(self, config: list[int], seconds: float | None, /) -> None:
        """`seconds` is None for a configuration that is not valid or that failed.

        Earlier runs' trials are told before the first `ask`, and a winner is told a second time.
        """


class Predictor(Protocol):
    """Learns one layer's times, and guides the built-in annealing."""

    def fit(self, features: NDArray[np.float32], seconds: NDArray[np.float64], /) -> object:
        """A row of `Space.features` for each trial. A failure took infinitely long."""

    def predict(self, features: NDArray[np.float32], /) -> ArrayLike:
        """The seconds that it expects of each row, or any positive multiple of them."""


Search: TypeAlias = str | Callable[[Space], Searcher]
CostModel: TypeAlias = str | Callable[[Space], Predictor]
