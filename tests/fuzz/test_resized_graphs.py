"""One session of a random graph at several sizes. RESIZE_SEEDS=100..200 picks other cases."""

import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from checks import describe, fault_of, random_options
from resizable import resizable_cases
from shrink import shrink

SEEDS = range(*map(int, os.environ.get("RESIZE_SEEDS", "0..50").split("..")))
ONE_TUNED_IN = 25


@pytest.mark.parametrize("seed", SEEDS)
def test_one_plan_gives_the_reference_result_at_every_size(seed, tmp_path):
    cases, is_one_plan = resizable_cases(seed)
    options = random_options(Random(f"options {seed}"))

    def calls(case):
        return [replace(case, values=other.values) for other in cases]

    def fault(case):
        # Shrinking may turn a shape into an input, and a plan may then depend on its elements.
        has_sizes = any(array.dtype != np.float32 for array in case.inputs().values())
        is_tuned = seed % ONE_TUNED_IN == 0
        return fault_of(calls(case), options, is_tuned, is_one_plan and not has_sizes)

    if fault(cases[0]):
        small = shrink(cases[0], fault)
        pytest.fail(f"{fault(small)}\n{describe(calls(small), options, tmp_path)}", pytrace=False)
