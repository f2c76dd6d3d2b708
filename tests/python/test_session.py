"""`InferenceSession`, as a program written for ONNX Runtime uses it."""

import numpy as np
import onnxruntime
import pytest
from samples import WEIGHT, dense, finish, parse, start

import tunesmith

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


@pytest.mark.parametrize("form", ["bytes", "str", "path"])
def test_one_program_runs_on_both_runtimes(tmp_path, form):
    path = tmp_path / "model.onnx"
    path.write_bytes(dense("batch"))
    source = {"bytes": path.read_bytes(), "str": str(path), "path": path}[form]

    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        assert "CPUExecutionProvider" in ort.get_available_providers()
        session = ort.InferenceSession(source, options, ["CPUExecutionProvider"], [{}])
        ports = session.get_inputs() + session.get_outputs()
        results = [
            session.run(None, {"x": X}),
            session.run([], {"x": X[:1]}, None),
            session.run(["product", "y"], {"x": X.tolist()}),
            session.run(output_names=["product"], input_feed={"x": np.tile(X, (9, 1))}),
        ]
        return (
            ort.get_device(),
            session.get_providers(),
            [(port.name, port.type, port.shape) for port in ports],
            [[(array.dtype, array.tolist()) for array in result] for result in results],
        )

    assert program(tunesmith) == program(onnxruntime)


def test_describes_unknown_dimensions_and_other_types():
    model = parse("f (uint8[?, n, 2] x) => (uint8[?, n, 2] y) { y = Identity(x) }")
    session = tunesmith.InferenceSession(model)
    assert session.get_inputs() == [tunesmith.NodeArg("x", "tensor(uint8)", [None, "n", 2])]


def test_outputs_belong_to_the_caller():
    session = tunesmith.InferenceSession(dense())
    first = session.run(["product"], {"x": X})[0]
    session.run(None, {"x": -X})
    del session
    first += 1
    np.testing.assert_array_equal(first, X @ WEIGHT + 1)


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {"x": X.astype(float)}, r"`x`: expected float32\[2, 4\], got float64\[2, 4\]"),
        (None, {"x": X.T}, r"`x`.*expected .*\[2, 4\].*got .*\[4, 2\]"),
        (None, {"x": X.ravel()}, r"`x`.*expected .*\[2, 4\].*got .*\[8\]"),
        (None, {"x": None}, r"`x`: expected float32\[2, 4\], got a NoneType"),
        (None, {"x": [[1], [2, 3]]}, "`x`: expected float32.* a list that is no array"),
        (None, {}, "input `x` is missing"),
        (None, {"x": X, "z": X}, r"no input named `z` \(it has: x\)"),
        (["z"], {"x": X}, r"no output named `z` \(it has: y, product\)"),
    ],
)
def test_refuses_a_call(outputs, feeds, message):
    session = tunesmith.InferenceSession(dense())
    with pytest.raises(tunesmith.RefusedError, match=message) as caught:
        session.run(outputs, feeds)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, tunesmith.Error)
    assert session.run(None, {"x": X})


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.onnx", {}, "absent.onnx"),
        (b"\xff\xff", {}, "not an ONNX model"),
        (parse("f (float[2] x) => (float[2] y) { y = Unheard(x) }"), {}, "Unheard"),
        (dense(), {"threads": -1}, "threads: expected an integer of 1 or more, got -1"),
        (dense(), {"target": "vax"}, "`vax` is unknown"),
        (dense(), {"dims": {"batch": 1}}, "batch"),
    ],
    ids=["file", "bytes", "operator", "threads", "target", "dimension"],
)
def test_refuses_a_session(source, options, message):
    with pytest.raises(tunesmith.RefusedError, match=message):
        tunesmith.InferenceSession(source, **options)


@pytest.mark.parametrize("fixed", [{"dims": {"batch": 2}}, {"shapes": {"x": (2, 4)}}])
def test_shapes_can_be_fixed(fixed):
    session = tunesmith.InferenceSession(dense("batch"), **fixed)
    session.run(None, {"x": X})
    with pytest.raises(tunesmith.RefusedError, match="`x`"):
        session.run(None, {"x": X[:1]})


def test_says_once_what_changes_meaning_and_nothing_else(tmp_path):
    (tmp_path / "half.onnx").write_bytes(
        parse("f (float16[n] x) => (float16[n] y) { y = Add(x, x) }")
    )
    script = """
        import numpy as np, tunesmith
        for _ in range(2):
            providers = [("CUDAExecutionProvider", {})]
            session = tunesmith.InferenceSession("half.onnx", providers=providers)
            for n in (1, 2, 2):
                session.run(None, {"x": np.ones(n, np.float16)})
    """
    provider, precision = finish(start(script, tmp_path))[1].splitlines()
    assert "CUDAExecutionProvider" in provider
    assert "f32" in precision
