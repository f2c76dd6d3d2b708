"""Random graphs against ONNX's reference evaluator. GRAPH_SEEDS=100..200 picks other cases."""

import os
import platform
import re
from random import Random

import numpy as np
import onnx
import pytest
from growth import differs
from moves import random_case
from shrink import shrink

import tunesmith

SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0..300").split("..")))
ONE_TUNED_IN = 25
TARGETS = ["native", "avx2" if platform.machine() == "x86_64" else "native"]


def fault_of(case, options, is_tuned):
    model, inputs = case.model().SerializeToString(), case.inputs()
    try:
        if is_tuned:
            tunesmith.tune(model, trials=24, inputs=inputs, **options)
        session = tunesmith.InferenceSession(model, **options)
        # The second call checks that nothing left in the buffers by the first affects it.
        runs = [session.run(None, inputs) for _ in range(2)]
    except tunesmith.Error as error:
        return str(error)
    for outputs in runs:
        for name, output in zip(case.outputs, outputs, strict=True):
            if why := differs(output, case.values[name]):
                return f"{name} is {why}"
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_gives_the_reference_result(seed, tmp_path):
    case, random = random_case(seed), Random(f"options {seed}")
    options = {"threads": random.randint(1, 3), "target": random.choice(TARGETS)}

    def fault(case):
        return fault_of(case, options, seed % ONE_TUNED_IN == 0)

    if fault(case):
        small = shrink(case, fault)
        onnx.save(small.model(), tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **small.inputs())
        text = re.sub(r"\{[^{}\n]{60,}\}", "{...}", onnx.printer.to_text(small.model().graph))
        pytest.fail(f"{fault(small)}\nwith {options}, in {tmp_path}\n{text}", pytrace=False)


def test_shrinking_keeps_only_what_fails():
    def fails(case):
        return any(node.op_type == "Conv" for node in case.nodes)

    case = next(
        drawn for drawn in map(random_case, range(99)) if len(drawn.nodes) > 9 and fails(drawn)
    )
    small = shrink(case, fails)
    assert [node.op_type for node in small.nodes] == ["Conv"]
    assert fault_of(small, {}, is_tuned=False) is None
