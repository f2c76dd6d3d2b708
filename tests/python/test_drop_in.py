"""The parts of ONNX Runtime's interface that libraries use. Each program runs on both runtimes."""

import json
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from samples import WEIGHT, dense, parse

import tunesmith

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


def on_both(program):
    ours, theirs = program(tunesmith), program(onnxruntime)
    np.testing.assert_equal(ours, theirs)
    return ours


@pytest.mark.parametrize("is_described", [False, True])
def test_metadata(is_described):
    model = onnx.load_from_string(dense())
    if is_described:
        model.producer_name, model.domain, model.model_version = "loom", "org.example", 7
        model.doc_string, model.graph.doc_string = "A model.", "A graph."
        onnx.helper.set_model_props(model, {"character": "a\nß\n語", "empty": ""})

    def program(ort):
        metadata = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
        return {name: getattr(metadata, name) for name in tunesmith.ModelMetadata.__annotations__}

    on_both(program)


def test_text_that_is_not_utf8_does_not_keep_a_model_from_running():
    model = onnx.load_from_string(dense())
    model.doc_string = "caf?"
    session = tunesmith.InferenceSession(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    assert session.get_modelmeta().description == "caf\ufffd"


def test_options_and_providers():
    def program(ort):
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 2)
        options.add_free_dimension_override_by_name("another model's", 5)
        options.add_session_config_entry("key", "value")
        session = ort.InferenceSession(dense("batch"), options, disabled_optimizers=["Nothing"])
        session.set_providers([("CPUExecutionProvider", {})])
        session.disable_fallback()
        return (
            session.get_inputs()[0].shape,
            session.get_session_options().get_session_config_entry("key"),
            session.get_provider_options(),
            session._providers,
            session.run(None, {"x": X}),
        )

    assert on_both(program)[0] == [2, 4]


def test_the_defaults_of_options():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(tunesmith, kind)(), getattr(onnxruntime, kind)()
        for name in dir(theirs):
            if not name.startswith("_") and not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value), name


def test_weights_in_the_options_are_refused_and_not_ignored():
    with pytest.raises(tunesmith.RefusedError, match="keep them in the file"):
        tunesmith.SessionOptions().add_initializer("w", tunesmith.OrtValue.ortvalue_from_numpy(X))


def test_bound_memory_is_read_and_written_at_each_call():
    def program(ort):
        session, x, y = ort.InferenceSession(dense("batch")), X.copy(), np.zeros((2, 3), np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
        binding.bind_output("product")
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        first = y.copy()
        x *= -2
        session.run_with_iobinding(binding)
        values = [(it.shape(), it.data_type(), it.element_type()) for it in binding.get_outputs()]
        return first, y, binding.copy_outputs_to_cpu(), values

    np.testing.assert_array_equal(on_both(program)[1], np.maximum(-2 * X @ WEIGHT, 0))


def test_values_share_their_arrays():
    def program(ort):
        session, x = ort.InferenceSession(dense()), X.copy()
        value = ort.OrtValue.ortvalue_from_numpy(x)
        value.update_inplace(X + 1)
        target = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", target)
        session.run_with_iobinding(binding)
        product, _ = session.run_with_ort_values(["product", "product"], {"x": value})
        facts = value.data_ptr() == x.ctypes.data, value.device_name(), value.tensor_size_in_bytes()
        return x, facts, target.numpy().copy(), product.numpy(), session.run(None, {"x": value})

    on_both(program)


def test_bad_bindings_are_refused():
    session = tunesmith.InferenceSession(dense())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(tunesmith.RefusedError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(tunesmith.RefusedError, match="no output named `z`"):
        binding.bind_output("z")
    with pytest.raises(tunesmith.RefusedError, match="memory on `dml`"):
        binding.bind_output("y", "dml")
    with pytest.raises(tunesmith.RefusedError, match="null"):
        binding.bind_output("y", "cpu", 0, np.float32, (2, 3), 0)
    binding.bind_ortvalue_output("y", tunesmith.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(tunesmith.RefusedError, match=r"is float32\[2, 4\], but .* float32\[2, 3\]"):
        session.run_with_iobinding(binding)


def test_run_async_calls_back_with_outputs_or_an_error():
    session, replies = tunesmith.InferenceSession(dense()), queue.Queue()
    for feeds in ({"x": X}, {}):
        session.run_async(["product"], feeds, lambda *reply: replies.put(reply), len(feeds))
    both = [replies.get(timeout=60) for _ in range(2)]
    by_data = {data: (outputs, error) for outputs, data, error in both}
    np.testing.assert_equal(by_data[1], ([X @ WEIGHT], ""))
    assert by_data[0][0] == []
    assert "input `x` is missing" in by_data[0][1]


def test_terminate_ends_an_endless_call_until_it_is_cleared():
    endless = """f (float[1] x, bool go) => (float[1] y) {
        y = Loop<body = g (int64 i, bool on, float[1] a) => (bool still, float[1] b) {
            still = Identity(on) b = Neg(a) }>("", go, x) }"""
    session, options = tunesmith.InferenceSession(parse(endless)), tunesmith.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(tunesmith.Error, match="interrupted"):
        session.run(None, {"x": [1.0], "go": True}, options)
    options.terminate = False
    assert session.run(None, {"x": [1.0], "go": False}, options)[0] == [1]


def test_a_profile_has_an_event_for_each_call(tmp_path):
    def program(ort):
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
        session = ort.InferenceSession(dense(), options)
        for _ in range(3):
            session.run(None, {"x": X})
        events = json.loads(Path(session.end_profiling()).read_text())
        return [(it["cat"], it["ph"], sorted(it)) for it in events if it["name"] == "model_run"]

    assert len(on_both(program)) == 3


def test_the_saved_model_runs(tmp_path):
    options = tunesmith.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    for source in (dense(), options.optimized_model_filepath):
        tunesmith.InferenceSession(source, options)
        assert (tmp_path / "saved.onnx").read_bytes() == dense()


def test_a_profile_has_each_node_within_its_call(tmp_path):
    options = tunesmith.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = tunesmith.InferenceSession(dense("batch"), options)
    session.run(None, {"x": np.ones((5, 4), np.float32)})
    _, call, *nodes = json.loads(Path(session.end_profiling()).read_text())
    assert {node["cat"] for node in nodes} == {"Node"}
    assert "product_kernel_time" in [node["name"] for node in nodes]
    assert all(call["ts"] <= node["ts"] <= call["ts"] + call["dur"] for node in nodes)


def test_open_dimensions_have_the_same_names_and_overrides():
    graph = "g (float[n, 4] x, float[a, b] u) => (float[] y, float[c, d] v) {"
    model = onnx.load_from_string(parse(f"{graph} y = Concat<axis = 1>(x, x) v = Neg(u) }}"))
    for port in (model.graph.input[1], model.graph.output[1]):
        for axis in port.type.tensor_type.shape.dim:
            axis.dim_param = "?"
    model.graph.input[1].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def shapes(library, batch):
        options = library.SessionOptions()
        if batch:
            options.add_free_dimension_override_by_denotation("Data_Batch", batch)
        session = library.InferenceSession(model.SerializeToString(), options)
        return [port.shape for port in session.get_inputs() + session.get_outputs()]

    assert shapes(tunesmith, None) == [["n", 4], ["?", "?"], ["n", 8], ["?", "?"]]
    assert shapes(tunesmith, 3)[1] == [3, "?"]
    for batch in (None, 3):
        assert shapes(tunesmith, batch) == shapes(onnxruntime, batch)


@pytest.mark.parametrize(("length", "phase"), [(20, np.pi), (16, -np.pi)])
def test_the_phase_of_a_negative_constant_is_on_the_same_side_of_the_cut(length, phase):
    model = parse(
        """angle (float[1, 40, 1] x) => (float[] y) {
            s = STFT(x, length, , length)
            re = Gather<axis = 3>(s, first)
            im = Gather<axis = 3>(s, second)
            ratio = Div(im, re)
            a = Atan(ratio)
            up = Add(a, pi)
            down = Sub(a, pi)
            above = Greater(im, zero)
            y = Where(above, up, down)
        }""",
        **dict(zip(["length", "first", "second"], map(np.array, [length, 0, 1]), strict=True)),
        pi=np.array(np.pi, np.float32),
        zero=np.array(0, np.float32),
    )
    for library in (tunesmith, onnxruntime):
        (y,) = library.InferenceSession(model).run(None, {"x": np.full((1, 40, 1), -1, np.float32)})
        np.testing.assert_allclose(y[0, :, 0], phase, 1e-5)
