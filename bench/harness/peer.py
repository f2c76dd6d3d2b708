"""Runs a peer at its best settings, behind the `run` and `bench` commands of `tunesmith`."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Arrays

WARM_UP_SECONDS = 0.1
WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Session:
    """A loaded model, bound to its inputs and outputs so that a call copies nothing in Python."""

    call: Callable[[], object]
    outputs: Callable[[], Arrays]


def load_onnxruntime(model: str, inputs: Arrays, threads: int) -> Session:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    if session.get_overridable_initializers():
        raise SystemExit(f"{model}: weights that are also inputs would handicap ONNX Runtime")

    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        array.fill(np.nan)
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Session(lambda: session.run_with_iobinding(binding), lambda: outputs)


def load_openvino(model: str, inputs: Arrays, threads: int) -> Session:
    import openvino as ov

    core = ov.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = core.compile_model(model, "CPU", config)
    if compiled.get_property("INFERENCE_NUM_THREADS") < threads:
        # The latency hint stops at one thread a core, which would leave it fewer than the others.
        compiled = core.compile_model(model, "CPU", config | {"ENABLE_HYPER_THREADING": True})

    request = compiled.create_infer_request()
    for name, array in inputs.items():
        request.get_tensor(name).data[...] = array
    return Session(
        lambda: request.infer(share_inputs=True, share_outputs=True),
        lambda: {port.any_name: request.get_tensor(port).data for port in compiled.outputs},
    )


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def median_ms(call: Callable[[], object], runs: int) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        call()

    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("command", choices=["run", "bench"])
    parser.add_argument("model")
    parser.add_argument("--inputs", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--outputs", default="outputs.npz")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--json", action="store_true", help="accepted; the report is always JSON")
    arguments = parser.parse_args()

    with np.load(arguments.inputs) as archive:
        inputs = dict(archive)
    session = PEERS[arguments.peer](arguments.model, inputs, arguments.threads)
    if arguments.command == "run":
        session.call()
        np.savez(arguments.outputs, allow_pickle=False, **session.outputs())
    else:
        print(json.dumps({"median_ms": median_ms(session.call, arguments.runs)}))


if __name__ == "__main__":
    main()
