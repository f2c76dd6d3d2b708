"""For each element of a tensor, the range of values that the contract for numbers allows.

A range from NaN to NaN must be NaN. One from -inf to inf is unknown, and allows NaN too.
"""

from dataclasses import dataclass

import numpy as np

TOLERANCE, FLOOR = 1e-5, 1e-37
# A sum whose terms are this large together may overflow in some order.
HUGE = 1e38


@dataclass
class Range:
    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def of(array):
        return Range(*[np.asarray(array, np.float64)] * 2)

    @property
    def unknown(self):
        return (self.low < self.high) & (np.isinf(self.low) | np.isinf(self.high))

    def unless(self, unknown):
        """This range, but unknown wherever the mask `unknown` is true."""
        return Range(np.where(unknown, -np.inf, self.low), np.where(unknown, np.inf, self.high))

    def middle_and_radius(self):
        """The midpoint and half the width. Both are zero where the range is unknown."""
        is_point = (self.low == self.high) | np.isnan(self.low)
        middle = np.where(is_point, self.low, (self.low + self.high) / 2)
        radius = np.where(is_point, 0, (self.high - self.low) / 2)
        return np.where(self.unknown, 0, middle), np.where(self.unknown, 0, radius)

    def rounded(self):
        return Range(*(end.astype(np.float32).astype(np.float64) for end in (self.low, self.high)))

    def widened(self, error):
        error = np.where(np.isfinite(self.low) & np.isfinite(self.high), error, 0)
        return Range(self.low - error, self.high + error).rounded()

    def size(self):
        return np.maximum(abs(self.low), abs(self.high))

    def through(self, function, turn=None):
        """The range of `function`, which must be monotonic, or so on each side of `turn`."""
        ends = [self.low, self.high]
        if turn is not None:
            ends.append(np.clip(turn, self.low, self.high))
        values = np.stack([function(end) for end in ends])
        nans = np.isnan(values)
        result = Range(values.min(axis=0), values.max(axis=0))
        return result.unless(self.unknown | (nans.any(axis=0) & ~nans.all(axis=0)))

    def stray(self, actual):
        """Says where `actual` first leaves the range, if it does."""
        if actual.shape != self.low.shape:
            return f"the shape is {actual.shape}, not {self.low.shape}"
        inside = (self.low <= actual) & (actual <= self.high)
        wrong = ~(inside | self.unknown | (np.isnan(self.low) & np.isnan(actual)))
        if not wrong.any():
            return None
        at = tuple(map(int, np.argwhere(wrong)[0]))
        allowed = f"{self.low[at]:.9g} to {self.high[at]:.9g}"
        return f"{actual[at]:.9g} at {at}, not {allowed}; {wrong.sum()} of {wrong.size} stray"


def finite(array):
    return np.where(np.isfinite(array), array, 0)


def weighted_sum(x, weights, combine, spread=None):
    """The range of `combine(x, weights)`, which must be linear in both arguments.

    `spread` widens the magnitude of each output's terms to that of its Winograd tile.
    """
    middle, radius = x.middle_and_radius()
    value, absolute = combine(middle, weights), abs(weights)
    if not weights.all():
        # BLAS may skip a zero weight, and with it the NaN that it makes of what is not finite.
        is_lost = combine((~np.isfinite(middle)).astype(np.float64), (weights == 0) * 1.0) > 0
        value = np.where(is_lost, np.nan, value)
    sizes = combine(abs(finite(middle)) + radius, absolute)
    unknown = combine(x.unknown.astype(np.float64), np.ones_like(weights)) > 0
    if spread:
        sizes = spread(np.where(unknown, np.inf, sizes))
    error = TOLERANCE * sizes + FLOOR * (sizes > 0) + combine(radius, absolute)
    if not spread and (weights == weights.round()).all():
        is_inexact = ((radius > 0) | (middle != middle.round())).astype(np.float64)
        error = np.where((combine(is_inexact, absolute) == 0) & (sizes < 2**24), 0, error)
    result = Range.of(value).widened(finite(error))
    if (weights >= 0).all():
        has_negatives = combine((x.low < 0).astype(np.float64), absolute) > 0
        result.low = np.where(has_negatives, result.low, np.maximum(result.low, 0))
    return result.unless(unknown | ~(sizes < HUGE))


def convolve(data, weights, pad):
    padded = np.pad(data, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    return np.moveaxis(np.tensordot(windows, weights, [(1, 4, 5), (1, 2, 3)]), -1, 1)


def over_tiles(sizes):
    """Sums `sizes` over the outputs that may share a 4×4 tile: those up to three away."""
    for axis in (2, 3):
        padded = np.pad(sizes, [(3, 3) if at == axis else (0, 0) for at in range(4)])
        sizes = np.lib.stride_tricks.sliding_window_view(padded, 7, axis).sum(axis=-1)
    return sizes


def normalize(x, axes, epsilon):
    """Takes away the mean and divides by the deviation."""
    middle, radius = x.middle_and_radius()

    def mean(array):
        return array.mean(axis=axes, keepdims=True)

    centred = middle - mean(middle)
    deviation = np.sqrt(mean(centred**2) + epsilon)
    shift = radius + mean(radius) + TOLERANCE * mean(abs(middle))
    spread = np.sqrt(mean(shift**2)) / deviation
    value = centred / deviation
    error = 2 * (shift / deviation + abs(value) * (spread + TOLERANCE)) + FLOOR
    is_wild = mean(x.unknown | ~(abs(middle) < 1e15)) > 0
    return Range.of(value).widened(error).unless(is_wild | ~(spread < 0.25))


def softmax(x):
    middle, radius = x.middle_and_radius()
    below = middle - middle.max(axis=-1, keepdims=True)
    value = np.exp(below) / np.exp(below).sum(axis=-1, keepdims=True)
    drift = 2 * radius.max(axis=-1, keepdims=True) + TOLERANCE + 2e-7 * abs(finite(below))
    is_wild = x.unknown.any(axis=-1, keepdims=True) | ~(drift < 1)
    return Range.of(value).widened(value * np.expm1(np.minimum(drift, 1)) + FLOOR).unless(is_wild)
