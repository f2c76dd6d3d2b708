"""Named tensors, and the relative error between two sets of them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-4

Array = NDArray[Any]
Arrays = dict[str, Array]


def relative_error(outputs: Arrays, reference: Arrays) -> float:
    """The largest ‖out − ref‖ / ‖ref‖ of any output; infinite if one is missing or holds a NaN."""
    worst = 0.0
    for name, expected in reference.items():
        actual = outputs.get(name)
        if actual is None or actual.shape != expected.shape or np.isnan(actual).any():
            return math.inf
        exact = expected.astype(np.float64)
        worst = max(worst, float(np.linalg.norm(actual - exact) / np.linalg.norm(exact)))
    return worst
