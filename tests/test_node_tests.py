"""The installed onnx package's node tests: each is answered rightly, or refused."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tunesmith
import tunesmith.backend

MIN_PASSES = 1200

# Cases whose tolerance is below the rounding error of f32. They must match within ROUNDING, and do
# not count as passes.
ROUNDING = 1e-6
TOO_STRICT = {
    r"test_dft_inverse(_opset19)?": "it expects NumPy's rounding error where the answer is 0",
}

# These expect the draws of NumPy's own generator.
ONE_DRAW = r"test_bernoulli.*_expanded"

with warnings.catch_warnings():
    # Some cases overflow on purpose as they are made.
    warnings.simplefilter("ignore", RuntimeWarning)
    CASES = {case.name: case for case in load_model_tests(kind="node")}


def as_arrays(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return [as_arrays(member) for member in value] if isinstance(value, list) else np.asarray(value)


@functools.cache
def shortfall(name):
    """Why the case does not count as a pass, or None. A wrong answer is an exception."""
    case = CASES[name]
    excuse = next((why for names, why in TOO_STRICT.items() if re.fullmatch(names, name)), None)
    try:
        model = tunesmith.backend.prepare(case.model, threads=1)
        answers = [model.run(list(inputs)) for inputs, _ in case.data_sets]
    except tunesmith.RefusedError as error:
        return str(error)
    if re.fullmatch(ONE_DRAW, name):
        return "it expects one generator's random numbers"
    for actual, (_, expected) in zip(answers, case.data_sets, strict=True):
        atol = ROUNDING if excuse else case.atol
        for ours, theirs in zip(actual, map(as_arrays, expected), strict=True):
            # The runner cannot compare scalars in a sequence, so it is given the members.
            assert isinstance(ours, list) == isinstance(theirs, list)
            lists = (theirs, ours) if isinstance(theirs, list) else ([theirs], [ours])
            Runner.assert_similar_outputs(*lists, case.rtol, atol)
    return excuse


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    if reason := shortfall(name):
        pytest.skip(reason)


def test_what_is_refused_is_an_operator_or_an_element_type_that_the_docs_exclude():
    lacking = r"unsupported operators|type (uint64|float[48]|string|number)|divisor is unspecified"
    reasons = {name: reason for name in CASES if (reason := shortfall(name))}
    excused = "|".join([*TOO_STRICT, ONE_DRAW])
    others = {
        name: reason
        for name, reason in reasons.items()
        if not re.search(lacking, reason) and not re.fullmatch(excused, name)
    }
    assert others == {}


def test_enough_pass():
    assert sum(shortfall(name) is None for name in CASES) >= MIN_PASSES
