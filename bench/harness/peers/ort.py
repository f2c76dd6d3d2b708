"""ONNX Runtime."""

import json
import os
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime as ort

from ..arrays import Arrays
from .session import Call, Profile, Session, aligned, let_threads_rest, turn


def load(model: Path, inputs: Arrays, threads: int) -> Session:
    call, outputs = bind(start(model, threads), inputs)
    return Session([call], lambda: outputs, partial(profile, model, inputs, threads))


def load_with_provider(model: Path, inputs: Arrays, threads: int) -> Session:
    """With Tunesmith plugged in, from the library that PROVIDER_LIBRARY names."""
    ort.register_execution_provider_library("tunesmith", os.environ["PROVIDER_LIBRARY"])
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    providers = [("TunesmithExecutionProvider", {"threads": str(threads)})]
    session = ort.InferenceSession(model, options, providers, enable_fallback=False)
    call, outputs = bind(session, inputs)
    return Session([call], lambda: outputs)


def start(model: Path, threads: int, trace: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    if trace:
        options.enable_profiling = True
        options.profile_file_prefix = str(trace)
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    if session.get_overridable_initializers():
        raise SystemExit(f"{model}: weights that are also inputs would handicap ONNX Runtime")
    return session


def bind(session: ort.InferenceSession, inputs: Arrays) -> tuple[Call, Arrays]:
    """Binds the inputs and outputs. Returns a call, and the output arrays that it writes."""
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, map(aligned, session.run(names, inputs)), strict=True))
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        array.fill(np.nan)
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding), outputs


def profile(model: Path, inputs: Arrays, threads: int, turn_ms: float) -> Profile:
    """Profiles in a separate session, because the profiler cannot be turned on and off."""
    # Wait for the threads of the unprofiled session to stop spinning.
    let_threads_rest()
    with TemporaryDirectory() as folder:
        session = start(model, threads, Path(folder) / "trace")
        # The call writes to these arrays, so they must outlive it.
        call, _outputs = bind(session, inputs)
        runs = len(turn(call, turn_ms)[1])
        events = json.loads(Path(session.end_profiling()).read_text())

    nodes: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            converts = event["args"]["op_name"].startswith("Reorder")
            nodes[event["name"], converts].append(event["dur"] / 1e3)
    return Profile.of((converts, median(ms[-runs:])) for (_, converts), ms in nodes.items())
