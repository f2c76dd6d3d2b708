"""Random graphs against ONNX's reference evaluator. GRAPH_SEEDS=100..200 picks other cases."""

import os
from dataclasses import replace
from random import Random

import pytest
from checks import describe, fault_of, random_options
from moves import random_case
from shrink import shrink

SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0..230").split("..")))
ONE_TUNED_IN = 25


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_gives_the_reference_result(seed, tmp_path):
    case, options = random_case(seed), random_options(Random(f"options {seed}"))

    def fault(case):
        return fault_of([case], options, seed % ONE_TUNED_IN == 0)

    if fault(case):
        closed = replace(case, dims={})
        small = shrink(closed if fault(closed) else case, fault)
        pytest.fail(f"{fault(small)}\n{describe([small], options, tmp_path)}", pytrace=False)


def test_shrinking_keeps_only_what_fails():
    def fails(case):
        return any(node.op_type == "Conv" for node in case.nodes)

    case = next(
        drawn for drawn in map(random_case, range(99)) if len(drawn.nodes) > 9 and fails(drawn)
    )
    small = shrink(case, fails)
    assert [node.op_type for node in small.nodes] == ["Conv"]
    assert fault_of([small], {}, is_tuned=False) is None
