"""The plug-in execution provider, inside ONNX Runtime."""

import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.backend.test.loader import load_model_tests
from samples import WEIGHT, dense, parse

import tunesmith

NAME = "TunesmithExecutionProvider"
X = np.arange(-8, 8, dtype=np.float32).reshape(4, 4) / 3


@pytest.fixture(scope="module", autouse=True)
def registered():
    ort.register_execution_provider_library("tunesmith", tunesmith.provider_library())
    yield
    ort.unregister_execution_provider_library("tunesmith")


def plugged_in(model, options=None, **provider_options):
    options = options or ort.SessionOptions()
    devices = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
    options.add_provider_for_devices(devices, {"threads": "1"} | provider_options)
    return ort.InferenceSession(model, options, enable_fallback=False)


def plain(model):
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])


@pytest.fixture
def who_ran(tmp_path):
    """Checks a model's results, and lists `ours` or the operator for each node that ran."""

    def run(model, **feeds):
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
        session = plugged_in(model, options)
        expected = plain(model).run(None, feeds)
        for ours, theirs in zip(session.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
        with Path(session.end_profiling()).open() as trace:
            nodes = [event["args"] for event in json.load(trace) if event["cat"] == "Node"]
        return ["ours" if node["provider"] == NAME else node["op_name"] for node in nodes]

    return run


@pytest.mark.parametrize("rows", [4, "batch"])
def test_a_supported_model_is_one_node(who_ran, rows):
    assert who_ran(dense(rows), x=X) == ["ours"]


def test_shapes_may_change_and_threads_may_share_a_session():
    session = plugged_in(dense("batch"))
    inputs = [np.full((rows, 4), rows, np.float32) for rows in [3, 0, 50, 1] * 8]
    with ThreadPoolExecutor(4) as pool:
        products = pool.map(lambda x: session.run(["product"], {"x": x})[0], inputs)
    for x, product in zip(inputs, products, strict=True):
        np.testing.assert_array_equal(product, x @ WEIGHT, strict=True)


def test_what_we_lack_is_left_to_onnx_runtime(who_ran):
    model = onnx.load_from_string(
        parse("""mixed (float[4, 4] x) => (float[4, 4] y) {
            a = Cos(x)
            b = com.microsoft.Inverse(a)
            y = Add(b, a)
        }""")
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(tunesmith.RefusedError, match="Inverse"):
        tunesmith.InferenceSession(model.SerializeToString())
    x = np.eye(4, dtype=np.float32) + 1
    assert who_ran(model.SerializeToString(), x=x) == ["ours", "Inverse", "ours"]


def test_a_type_that_we_lack_is_left_too(who_ran):
    model = parse("""wide (float[4, 4] x) => (uint64[4, 4] y) {
        a = Abs(x)
        y = Cast<to = 13>(a)
    }""")
    assert who_ran(model, x=X) == ["ours", "Cast"]


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "uint32", "float16", "bool"])
def test_narrow_types_cross_in_both_directions(who_ran, name):
    model = parse(f"flip ({name}[n, 4] x) => ({name}[4, n] y) {{ y = Transpose(x) }}")
    assert who_ran(model, x=(X * 3000).astype(np.int64).astype(name)) == ["ours"]


def test_a_loop_is_claimed_whole(who_ran):
    model = parse(
        """looped (float[4, 4] x, int64 trips) => (float[4, 4] y) {
            y = Loop<body = step (int64 i, bool go, float[4, 4] v) => (bool on, float[4, 4] u) {
                on = Identity(go)
                p = MatMul(v, w)
                u = Add(p, x)
            }>(trips, , x)
        }""",
        w=X / 4,
    )
    assert who_ran(model, x=X, trips=np.array(3)) == ["ours"]


def test_an_initializer_can_be_overridden(who_ran):
    graph = "scaled (float[4, 4] x, float[4, 4] w) => (float[4, 4] y) { y = Mul(x, w) }"
    assert who_ran(parse(graph, w=X), x=X) == who_ran(parse(graph, w=X), x=X, w=-X) == ["ours"]


def test_a_call_that_only_we_refuse_goes_back_to_onnx_runtime(capfd):
    model = parse("deep (float[] x) => (float[] y) { y = Neg(x) }")
    session, deep = plugged_in(model), X.reshape([1] * 18 + [4, 4])
    for x in (X, deep, X):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x, strict=True)
    assert capfd.readouterr().err.count("goes back to ONNX Runtime") == 1


def test_a_bad_call_is_an_error_and_changes_nothing(capfd):
    graph = "look (int64[n] at) => (float[n, 3] y) { y = Gather(w, at) }"
    session = plugged_in(parse(graph, w=WEIGHT))
    with pytest.raises(Exception, match="out of"):
        session.run(None, {"at": np.array([9])})
    np.testing.assert_array_equal(session.run(None, {"at": np.array([2])})[0], WEIGHT[2:3])
    assert "goes back" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threads": "many"}, "threads"), ({"speed": "1"}, "unknown"), ({"db": __file__}, "database")],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(Exception, match=message):
        plugged_in(dense(), **options)


def test_it_uses_what_was_tuned_for_the_file(capfd):
    def says_untuned():
        options = ort.SessionOptions()
        options.log_severity_level = 1
        plugged_in(dense(64), options)
        return "nothing is tuned" in capfd.readouterr().err

    assert says_untuned()
    tunesmith.tune(dense(64), trials=4, threads=1)
    assert not says_untuned()


def test_the_node_tests_that_onnx_runtime_passes_pass_with_the_provider():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        cases = load_model_tests(kind="node")[:: 1 if os.environ.get("TEST_ALL") else 8]

    def check(make, case):
        session, (inputs, expected) = make(case.model.SerializeToString()), case.data_sets[0]
        ports = session.get_inputs()
        feeds = {port.name: np.asarray(x) for port, x in zip(ports, inputs, strict=True)}
        for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, case.rtol, max(case.atol, 1e-6), strict=True)

    failures, passes = {}, 0
    ort.set_default_logger_severity(4)
    for case in cases:
        try:
            check(plain, case)
        except Exception:
            continue
        try:
            check(plugged_in, case)
            passes += 1
        except Exception as error:
            failures[case.name] = str(error)[:300]
    ort.set_default_logger_severity(2)
    assert failures == {}
    assert passes > len(cases) / 2
