"""If, Loop, Scan and a model's own functions, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from samples import parse
from test_shapes import Pair, normal

import tunesmith

LOOP = """g (float[4] x, int64 trips, bool start) => (float[?] grown, float[?, 4] rows)
    <float limit = {30}> {
    twice = Add(x, x)
    last, grown, rows = Loop<body = b (int64 i, bool on, float[4] v, float[?] kept)
        => (bool again, float[4] next, float[?] more, float[4] row) {
        scaled = Exp(w)
        product = MatMul(v, scaled)
        next = Add(product, twice)
        more = Concat<axis = 0>(kept, v)
        n = Cast<to = 1>(i)
        row = Mul(next, n)
        size = ReduceL1<keepdims = 0>(next)
        again = Less(size, limit)
    }>(trips, start, x, x)
}"""


@pytest.mark.parametrize(("trips", "start"), [(3, True), (1000, True), (0, True), (5, False)])
def test_a_loop_carries_captures_and_stops(trips, start):
    pair = Pair(parse(LOOP, w=normal(4, 4) / 9 - 1))
    pair.run(x=np.ones(4, np.float32) / 9, trips=np.array(trips), start=np.array(start))


def test_branches_nest_and_may_hold_a_loop_or_a_routine():
    pair = Pair(
        parse(
            """g (float[5] x, bool outer) => (float[?] y) <float zero = {0}, int64[1] k = {2}> {
                total = ReduceSum<keepdims = 0>(x)
                inner = Greater(total, zero)
                z = If<
                    then_branch = t () => (float[?] a) {
                        a = If<
                            then_branch = tt () => (float[?] b) { b, places = TopK(x, k) },
                            else_branch = te () => (float[?] c) { c = Identity(x) }
                        >(inner)
                    },
                    else_branch = e () => (float[?] d) {
                        d = Scan<num_scan_inputs = 1, body = s (float v) => (float r) {
                            r = Mul(v, total)
                        }>(x)
                    }
                >(outer)
                y = Neg(z)
            }"""
        )
    )
    for outer in [True, False, True]:
        for sign in [1, -1]:
            pair.run(x=sign * np.abs(normal(5)), outer=np.array(outer))


def test_a_scan_goes_along_any_axis_in_either_direction():
    pair = Pair(
        parse(
            """g (float[2, 3] s, float[2, T, 3] a, float[T, 3] b)
                    => (float[2, 3] e, float[2, 3, T] y) {
                e, y = Scan<num_scan_inputs = 2, scan_input_axes = [-2, 0],
                    scan_input_directions = [1, 0], scan_output_axes = [2],
                    scan_output_directions = [1],
                    body = b (float[2, 3] h, float[2, 3] p, float[3] q)
                        => (float[2, 3] n, float[2, 3] o) {
                    m = Mul(p, q)
                    n = Add(h, m)
                    o = Tanh(n)
                }>(s, a, b)
            }"""
        )
    )
    for steps in [5, 1]:
        pair.run(s=normal(2, 3), a=normal(2, steps, 3), b=normal(steps, 3))
    with pytest.raises(tunesmith.RefusedError, match=r"Scan node .* lengths \[2, 3\]"):
        pair.ours.run(None, {"s": normal(2, 3), "a": normal(2, 2, 3), "b": normal(3, 3)})


def with_functions(text):
    header = '<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>'
    function = '<domain: "mine", opset_import: ["" : 21, "mine" : 1]>'
    return onnx.parser.parse_model(header + text.replace("FUNCTION", function)).SerializeToString()


def test_functions_nest_and_take_attributes_defaults_and_optional_inputs():
    model = with_functions(
        """g (float[6] x) => (float[6] y) <float top = {0.25}> {
            a = mine.Twice<slope = 0.5>(x)
            b = mine.Leak(a, top)
            y = Add(a, b)
        }
        FUNCTION Leak<alpha: float = 0.125>(x, top) => (y) {
            t = LeakyRelu<alpha: float = @alpha>(x)
            y = Clip(t, , top)
        }
        FUNCTION Twice<slope>(x) => (y) {
            t = mine.Leak<alpha: float = @slope>(x)
            y = mine.Leak(t)
        }"""
    )
    x = normal(6)
    a = np.where(x < 0, x / 16, x)
    (y,) = tunesmith.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(y, a + np.minimum(np.where(a < 0, a / 8, a), 0.25), rtol=1e-6)


def test_a_function_that_calls_itself_is_refused():
    model = with_functions(
        """g (float[1] x) => (float[1] y) { y = mine.Again(x) }
        FUNCTION Again(x) => (y) { y = mine.Again(x) }"""
    )
    with pytest.raises(tunesmith.RefusedError, match="nest over 48 deep"):
        tunesmith.InferenceSession(model)


def test_the_command_line_tunes_shows_and_profiles_a_model_of_several_plans(binary, tmp_path):
    from support import Tunesmith

    command, model, inputs = Tunesmith(binary, tmp_path), tmp_path / "m.onnx", tmp_path / "in.npz"
    model.write_bytes(parse(LOOP, w=normal(4, 4) / 9 - 1))
    np.savez(inputs, x=np.ones(4, np.float32) / 9, trips=np.array(2), start=np.array(True))
    before = command.run_file(model, inputs)
    assert command.report("tune", model, "--inputs", inputs, "--trials", 12)["trials"] > 0
    assert "product" in command.call("show", model, "--inputs", inputs, "--stage", "graph").stdout
    profile = command.report("bench", model, "--inputs", inputs, "--profile", "--runs", 2)
    assert "product" in {row["name"] for row in profile["profile"]}
    np.testing.assert_allclose(command.run_file(model, inputs)["rows"], before["rows"], rtol=1e-5)


def test_the_first_form_of_scan_has_a_batch_and_lengths():
    model = onnx.parser.parse_model(
        """<ir_version: 4, opset_import: ["" : 8]>
        g (int64[3] lengths, float[3, 2] s, float[3, 4, 2] x) => (float[3, 2] e, float[3, 4, 2] y) {
            e, y = Scan<num_scan_inputs = 1, directions = [1],
                body = b (float[2] h, float[2] p) => (float[2] n, float[2] o) {
                n = Add(h, p)
                o = Neg(n)
            }>(lengths, s, x)
        }"""
    )
    pair = Pair(model.SerializeToString())
    pair.run(lengths=np.array([4, 1, 3]), s=normal(3, 2), x=normal(3, 4, 2))
