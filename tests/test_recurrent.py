"""The LSTM operator against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from support import assert_close, build_model, normal, reference, save

FEATURES, HIDDEN = 7, 19
OPERANDS = ["X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"]
OPTIONAL = ["B", "initial_h", "initial_c", "P"]
OUTPUTS = ["Y", "Y_h", "Y_c"]

each_direction = pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])


def operands(direction, optional, steps=3, batch=3, features=FEATURES, seed=0):
    directions = 2 if direction == "bidirectional" else 1
    arrays = normal(
        seed,
        X=(steps, batch, features),
        W=(directions, 4 * HIDDEN, features),
        R=(directions, 4 * HIDDEN, HIDDEN),
        B=(directions, 8 * HIDDEN),
        initial_h=(directions, batch, HIDDEN),
        initial_c=(directions, batch, HIDDEN),
        P=(directions, 3 * HIDDEN),
    )
    # Larger weights saturate the gates, and amplify rounding errors from step to step.
    for name in ["W", "R", "B", "P"]:
        arrays[name] *= 0.3
    return {name: arrays[name] for name in ["X", "W", "R", *optional]}


def lstm(arrays, direction, inputs=("X",), outputs=OUTPUTS, **attributes):
    """A model of one layer, and its inputs. The other arrays are its weights."""
    node = make_node(
        "LSTM",
        [name if name in arrays else "" for name in OPERANDS],
        [name if name in outputs else "" for name in OUTPUTS],
        direction=direction,
        hidden_size=HIDDEN,
        **attributes,
    )
    given = {name: arrays[name] for name in inputs}
    weights = {name: array for name, array in arrays.items() if name not in inputs}
    return build_model([node], given, weights), given


@pytest.fixture
def agree(tunesmith, tmp_path):
    def check(model, inputs):
        path = save(model, tmp_path)
        assert_close(tunesmith.run(path, inputs), reference(path, inputs))

    return check


@each_direction
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("steps", [1, 3, 40])
def test_steps_and_batches(agree, steps, batch, direction):
    agree(*lstm(operands(direction, ["B"], steps, batch), direction))


@each_direction
@pytest.mark.parametrize(
    "optional", [[], *([name] for name in OPTIONAL), OPTIONAL], ids=lambda x: "+".join(x) or "none"
)
def test_optional_operands_as_weights(agree, optional, direction):
    agree(*lstm(operands(direction, optional), direction))


@each_direction
@pytest.mark.parametrize("states", [["initial_h"], ["initial_c"], OPTIONAL[1:3]], ids="+".join)
def test_initial_states_as_inputs(agree, states, direction):
    agree(*lstm(operands(direction, ["B", *states]), direction, inputs=["X", *states]))


def test_every_operand_as_an_input(agree):
    arrays = operands("bidirectional", OPTIONAL)
    agree(*lstm(arrays, "bidirectional", inputs=list(arrays)))


@each_direction
@pytest.mark.parametrize("optional", [[], ["B"], OPTIONAL], ids=["bare", "bias", "peepholes"])
def test_clip(agree, optional, direction):
    agree(*lstm(operands(direction, optional), direction, clip=0.4))


@each_direction
@pytest.mark.parametrize("output", OUTPUTS)
def test_one_output_alone(agree, output, direction):
    agree(*lstm(operands(direction, ["B"]), direction, outputs=[output]))


@pytest.mark.parametrize(("steps", "batch"), [(3, 3), (40, 1)])
def test_two_stacked_layers(agree, steps, batch):
    lower = operands("forward", ["B"], steps, batch)
    upper = operands("forward", ["B"], features=HIDDEN, seed=1)
    inputs = {"X": lower.pop("X")}
    weights = lower | {f"{name}2": upper[name] for name in lower} | {"axis": np.array([1])}
    nodes = [
        make_node("LSTM", ["X", "W", "R", "B"], ["lower"], hidden_size=HIDDEN),
        make_node("Squeeze", ["lower", "axis"], ["X2"]),
        make_node("LSTM", ["X2", "W2", "R2", "B2"], OUTPUTS, hidden_size=HIDDEN),
    ]
    agree(build_model(nodes, inputs, weights), inputs)


def batch_first(arrays):
    """Operands or outputs as `layout=1` orders their axes."""
    orders = dict.fromkeys(["X", "initial_h", "initial_c", "Y_h", "Y_c"], (1, 0, 2))
    orders["Y"] = (2, 0, 1, 3)
    return {
        name: array.transpose(orders[name]).copy() if name in orders else array
        for name, array in arrays.items()
    }


def test_batch_first_matches_the_reference_evaluator(tunesmith, tmp_path):
    # ONNX Runtime lacks this layout.
    arrays = batch_first(operands("forward", ["B"], steps=5))
    model, inputs = lstm(arrays, "forward", outputs=["Y"], layout=1)
    expected = {"Y": ReferenceEvaluator(model).run(["Y"], inputs)[0]}
    assert_close(tunesmith.run(save(model, tmp_path), inputs), expected)


@each_direction
def test_batch_first_only_reorders_the_axes(tunesmith, tmp_path, direction):
    arrays = operands(direction, OPTIONAL, steps=5)
    model, inputs = lstm(arrays, direction)
    expected = batch_first(reference(save(model, tmp_path), inputs))
    model, inputs = lstm(batch_first(arrays), direction, layout=1)
    assert_close(tunesmith.run(save(model, tmp_path), inputs), expected)


@each_direction
def test_sequence_lengths(agree, direction):
    arrays = operands(direction, OPTIONAL) | {"sequence_lens": np.array([3, 1, 2], np.int32)}
    agree(*lstm(arrays, direction))
