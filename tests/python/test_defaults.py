"""Inputs that have an initializer."""

import numpy as np
import pytest
from samples import parse
from support import Tunesmith
from test_shapes import Pair, normal

import tunesmith

DEFAULTS = {"w": normal(6, 6), "gain": np.float32([2]), "shape": np.array([3, 4])}


def model(rows):
    return parse(
        f"""g (float[{rows}, 6] x, float[6, 6] w, float[?] gain, int64[2] shape)
            => (float[?, ?] y, float[6, 6] scaled) <int64 trips = {{2}}> {{
            scaled = Mul(w, gain)
            p = MatMul(x, scaled)
            q = Loop<body = b (int64 i, bool on, float[?, 6] v) => (bool again, float[?, 6] next) {{
                again = Identity(on)
                shift = Neg(gain)
                next = Add(v, shift)
            }}>(trips, , p)
            y = Reshape(q, shape)
        }}""",
        **DEFAULTS,
    )


@pytest.mark.parametrize("rows", [2, "n"])
def test_any_of_them_may_be_fed_on_any_call(rows):
    pair = Pair(model(rows))
    assert [port.name for port in pair.ours.get_inputs()] == ["x"]
    assert [port.name for port in pair.ours.get_overridable_initializers()] == list(DEFAULTS)
    for names in [[], ["gain"], ["w"], ["gain"], ["shape", "w"], [], ["shape", "gain", "w"]]:
        others = {"w": normal(6, 6), "gain": normal(6), "shape": np.array([-1, 2])}
        pair.run(x=normal(2, 6), **{name: others[name] for name in names})
    with pytest.raises(tunesmith.RefusedError, match=r"`w`: expected f32\[6, 6\], got f32\[6\]"):
        pair.ours.run(None, {"x": normal(2, 6), "w": normal(6)})


def test_it_is_a_weight_unless_the_command_line_has_its_array(binary, tmp_path):
    command, path = Tunesmith(binary, tmp_path), tmp_path / "m.onnx"
    text = "g (float[2] x, float[1] gain) => (float[2] y) { y = Mul(x, gain) }"
    path.write_bytes(parse(text, gain=np.float32([2])))
    x = np.float32([1, 2])
    for inputs, factor in [({"x": x}, 2), ({"x": x, "gain": np.float32([3])}, 3)]:
        np.testing.assert_equal(command.run(path, inputs), {"y": factor * x})
        shown = command.call("show", path, "--inputs", "inputs.npz", "--stage", "expr").stdout
        assert ("const" in shown) == ("gain" not in inputs)
    assert tunesmith.tune(path, trials=1, inputs=inputs).trials <= 1
