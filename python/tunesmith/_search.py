"""The protocols that a user's own search strategy or cost model must implement."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunesmith._native import Space


class Searcher(Protocol):
    """A search strategy, which proposes candidates for one layer and is told their times."""

    def ask(self, count: int, /) -> Iterable[Sequence[int]]:
        """Returns up to `count` configurations of the layer's `Space`.

        An empty result ends the tuning of the layer.
        """

    def tell(self, config: list[int], seconds: float | None, /) -> None:
        """Reports a configuration's time, or None if it was invalid or failed.

        Trials from earlier runs are reported before the first `ask`, and a winner is reported a
        second time.
        """


class Predictor(Protocol):
    """A cost model, which learns one layer's times and guides the built-in annealing."""

    def fit(self, features: NDArray[np.float32], seconds: NDArray[np.float64], /) -> object:
        """Trains on one row of `Space.features` per trial. A failed trial has infinite time."""

    def predict(self, features: NDArray[np.float32], /) -> ArrayLike:
        """Returns the predicted seconds for each row, or any positive multiple of them."""


Search: TypeAlias = str | Callable[[Space], Searcher]
CostModel: TypeAlias = str | Callable[[Space], Predictor]
