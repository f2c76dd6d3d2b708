"""The contract for numbers, element by element, over sequences of calls with awkward inputs.

CONTRACT_SEEDS=100..200 picks other cases.
"""

import math
import os
import platform
import re
from random import Random

import numpy as np
import onnx
import pytest
from layers import random_chain, shipped_chain
from ranges import Range

import tunesmith

SEEDS = range(*map(int, os.environ.get("CONTRACT_SEEDS", "0..150").split("..")))
ONE_TUNED_IN, ONE_SHIPPED_IN = 50, 75
TARGETS = ["native", "avx2" if platform.machine() == "x86_64" else "native"]
MAX_ELEMENTS = 60_000
SPECIAL = [np.nan, np.inf, -np.inf, 1e6, -1e20, 3e37, 1e-40]


def shapes_of_calls(chain, random):
    """Picks input shapes. Growing lengths test padded plans, and jumps test borrowed schedules."""
    sizes = {"batch": random.choice([1, 1, 2, 3]), "height": random.choice([1, 4, 7, 12])}
    rest = math.prod(sizes.get(size, size) for size in chain.input_shape if size != "length")
    longest = max(2, MAX_ELEMENTS // rest)
    match random.randrange(6):
        case 0 if longest > 340:
            first = random.randint(325, min(longest, 500) - 5)
            lengths = [first, first + 1, first + 4, first + 2]
        case 1:
            lengths = [max(1, longest // 12), longest]
        case _:
            lengths = [random.randint(1, min(longest, 30)) for _ in range(2)]
            lengths.append(lengths[0])
    calls = [sizes | {"length": length} for length in lengths]
    return [[call.get(size, size) for size in chain.input_shape] for call in calls]


def awkward(shape, random):
    numbers = np.random.default_rng(random.getrandbits(32))
    x = random.choice([
        lambda: numbers.standard_normal(shape),
        lambda: numbers.standard_normal(shape) * 10.0 ** numbers.integers(-6, 7, [*shape[:-1], 1]),
        lambda: numbers.uniform(1, 2, shape),
        lambda: numbers.integers(0, 9, shape),
        lambda: np.full(shape, 0.1),
    ])().astype(np.float32)  # fmt: skip
    if random.random() < 0.5:
        # An image is cleared across its channels, as a mask would clear it.
        cuts = [sorted(random.choices(range(size + 1), k=2)) for size in shape[-2:]]
        x[(..., *(slice(*cut) for cut in cuts))] = 0
    if random.random() < 0.5:
        x.flat[numbers.integers(0, x.size, random.choice([1, 1, 3]))] = random.choice(SPECIAL)
    return x


def fault_of(chain, random, is_tuned):
    model, shapes = chain.model().SerializeToString(), shapes_of_calls(chain, random)
    inputs = [awkward(shape, random) for shape in shapes]
    options = {"threads": random.randint(1, 3), "target": random.choice(TARGETS)}
    if is_tuned:
        search = random.choice(["anneal", "random"])
        tunesmith.tune(model, trials=16, inputs={"x": inputs[0]}, search=search, **options)

    def calls(inputs):
        session = tunesmith.InferenceSession(model, **options)
        return [session.run(None, {"x": x})[0] for x in inputs]

    outputs, allowed = calls(inputs), [chain.allowed(x) for x in inputs]
    for number, (output, bounds) in enumerate(zip(outputs, allowed, strict=True)):
        if why := bounds.stray(output):
            return f"call {number} of {shapes}, with {options}: {why}"
    if random.random() < 0.6:
        (fresh,) = calls(inputs[-1:])
        known = ~allowed[-1].unknown
        if why := allowed[-1].stray(fresh):
            return f"a fresh session on {shapes[-1]}, with {options}: {why}"
        if (np.isnan(fresh) != np.isnan(outputs[-1]))[known].any():
            return f"a fresh session on {shapes[-1]}, with {options}, has NaN elsewhere"
    else:
        after_nans = calls([np.full_like(x, np.nan) for x in inputs[:-1]] + inputs[-1:])[-1]
        if not np.array_equal(after_nans, outputs[-1], equal_nan=True):
            return f"the last call of {shapes}, with {options}, depends on the earlier ones"
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_every_element_of_every_call_keeps_the_contract(seed):
    chain = shipped_chain(seed) if seed % ONE_SHIPPED_IN == 1 else random_chain(seed)
    if why := fault_of(chain, Random(f"calls {seed}"), seed % ONE_TUNED_IN == 0):
        text = re.sub(r"\{[^{}\n]{60,}\}", "{...}", onnx.printer.to_text(chain.model().graph))
        pytest.fail(f"{why}\n{text}", pytrace=False)


def test_most_elements_are_pinned_down():
    shares = []
    for seed in range(60):
        chain, random = random_chain(seed), Random(seed)
        allowed = chain.allowed(awkward(shapes_of_calls(chain, random)[0], random))
        with np.errstate(invalid="ignore"):
            is_loose = allowed.high - allowed.low > 1e-2 * np.maximum(allowed.size(), 1)
        shares.append(np.mean(is_loose | allowed.unknown))
    assert np.mean(shares) < 0.25


def test_a_stray_element_is_named():
    allowed = Range(np.array([0, np.nan, -np.inf]), np.array([1, np.nan, np.inf]))
    assert allowed.stray(np.array([0.5, np.nan, np.nan])) is None
    assert "at (0,)" in allowed.stray(np.array([np.nan, np.nan, 0]))
    assert "at (1,)" in allowed.stray(np.array([1.0, 2, 0]))
