"""Sequences and optionals, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from samples import parse
from support import Tunesmith
from test_shapes import Pair, normal

import tunesmith
import tunesmith.backend

STATIC = """g (float[2, 6] x) => (float[?, ?] y, float[?, ?, ?] stacked, int64 count)
    <int64 two = {2}, int64 last = {-1}, int64 first = {0}> {
    parts = SplitToSequence<axis = 1>(x, two)
    a = SequenceAt(parts, last)
    b = Relu(a)
    longer = SequenceInsert(parts, b, first)
    shorter = SequenceErase(longer)
    all = SequenceInsert(shorter, w)
    y = ConcatFromSequence<axis = -1>(all)
    stacked = ConcatFromSequence<axis = 1, new_axis = 1>(all)
    count = SequenceLength(all)
}"""


def test_a_list_within_a_graph_leaves_it_one_plan(binary, tmp_path):
    model = parse(STATIC, w=normal(2, 2))
    Pair(model).run(x=normal(2, 6))
    (tmp_path / "m.onnx").write_bytes(model)
    Tunesmith(binary, tmp_path).call("export", "m.onnx", "--out", "library")


GROWN = """g (float[T, 3] x) => (float[?, 3] y, int64 count) <float zero = {0}, int64 at = {0}> {
    rows = SplitToSequence<keepdims = 0>(x)
    trips = SequenceLength(rows)
    none = SequenceEmpty()
    seed = ReduceSum<keepdims = 0>(x, axes)
    start = SequenceInsert(none, seed)
    kept = Loop<body = b (int64 i, bool on, seq(float[3]) old) => (bool again, seq(float[3]) new) {
        again = Identity(on)
        row = SequenceAt(rows, i)
        lead = Gather(row, at)
        is_kept = Greater(lead, zero)
        new = If<
            then_branch = t () => (seq(float[3]) longer) {
                twice = Add(row, row)
                longer = SequenceInsert(old, twice)
            },
            else_branch = e () => (seq(float[3]) same) { same = Identity(old) }
        >(is_kept)
    }>(trips, , start)
    y = ConcatFromSequence<axis = 0, new_axis = 1>(kept)
    count = SequenceLength(kept)
}"""


def test_a_list_grows_through_loops_and_branches():
    pair = Pair(parse(GROWN, axes=np.array([0])))
    for length in [5, 1, 3000]:
        pair.run(x=np.round(normal(length, 3) * 9))


def test_lists_that_share_members_do_not_disturb_each_other():
    model = parse(
        """g (seq(float[?]) xs, float[1] a, float[1] b, int64 at)
            => (seq(float[?]) left, seq(float[?]) right, seq(float[?]) swapped, float[?] one) {
            left = SequenceInsert(xs, a)
            right = SequenceInsert(xs, b)
            cut = SequenceErase(left)
            more = SequenceInsert(cut, b, at)
            swapped = SequenceErase(more, at)
            one = SequenceAt(more, at)
        }"""
    )
    ours, theirs = tunesmith.InferenceSession(model), onnxruntime.InferenceSession(model)
    feeds = {"xs": [normal(2), normal(0), normal(3)], "a": normal(1), "b": normal(1)}
    for at in [0, -1, 3]:
        feeds["at"] = np.array(at)
        np.testing.assert_equal(ours.run(None, feeds), theirs.run(None, feeds))
    with pytest.raises(tunesmith.RefusedError, match="position 4 is out of range for a sequence"):
        ours.run(None, feeds | {"at": np.array(4)})
    with pytest.raises(tunesmith.RefusedError, match=r"expected a list of float32\[\?\]"):
        ours.run(None, feeds | {"xs": normal(2)})


MAPPED = """g (seq(float[?]) xs, optional(float[1]) gain) => (seq(float[?]) ys, optional(float[1]) back)
    <float[1] one = {1}> {
    is_given = OptionalHasElement(gain)
    factor = If<
        then_branch = t () => (float[1] given) { given = OptionalGetElement(gain) },
        else_branch = e () => (float[1] usual) { usual = Identity(one) }
    >(is_given)
    ys = SequenceMap<body = b (float[?] x, float[1] by) => (float[?] y) { y = Mul(x, by) }>(xs, factor)
    back = Identity(gain)
}"""  # noqa: E501


def test_lists_and_optionals_go_in_and_out():
    model, xs, gain = parse(MAPPED), [normal(2), normal(40)], normal(1)
    session, theirs = tunesmith.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert [port.type for port in session.get_inputs()] == [
        port.type for port in theirs.get_inputs()
    ]
    scaled = [x * gain for x in xs]
    np.testing.assert_equal(session.run(None, {"xs": xs, "gain": gain}), [scaled, gain])
    np.testing.assert_equal(session.run(None, {"xs": xs, "gain": None}), [xs, None])
    assert session.run(None, {"xs": []}) == [[], None]


def test_the_command_line_numbers_the_members_of_a_list(binary, tmp_path):
    command, model, xs = Tunesmith(binary, tmp_path), tmp_path / "m.onnx", [normal(2), normal(5)]
    model.write_bytes(parse(MAPPED))
    inputs = {"xs.0": xs[0], "xs.1": xs[1]}
    np.testing.assert_equal(command.run(model, inputs), {"ys.0": xs[0], "ys.1": xs[1]})
    assert " * " in command.call("show", model, "--inputs", "inputs.npz", "--stage", "expr").stdout
    assert "ys.0" in command.call("run", model, "--shape", "xs=3").stdout
    np.savez(tmp_path / "whole.npz", xs=xs[0])
    assert "`xs.0`" in command.refusal("run", model, "--inputs", "whole.npz")


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("s = SequenceConstruct(x) y = Relu(s)", "`s` is a sequence, not a tensor"),
        ("y = ConcatFromSequence<axis = 0>(x)", "must be a sequence"),
        ("s = SequenceEmpty() y = ConcatFromSequence<axis = 0>(s)", "nothing to join"),
        ("n = Shape(x) s = SequenceConstruct(x, n) y = Identity(x)", "cannot hold int64"),
        ("o = Optional() y = OptionalGetElement(o)", "its optional is empty"),
    ],
)
def test_a_misused_list_is_refused(nodes, cause):
    with pytest.raises(tunesmith.RefusedError, match=cause):
        tunesmith.InferenceSession(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


@pytest.mark.parametrize("number", range(1, 9))
def test_the_models_with_sequences_that_come_with_onnx(number):
    folder = Path(onnx.__file__).parent / f"backend/test/data/simple/test_sequence_model{number}"
    inputs, expected = (
        [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(pattern))]
        for pattern in ["*_0/input_*.pb", "*_0/output_*.pb"]
    )
    actual = tunesmith.backend.run_model(onnx.load(folder / "model.onnx"), inputs)
    np.testing.assert_equal(list(actual), expected)
