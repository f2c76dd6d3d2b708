"""OpenVINO."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import fmean, median

import openvino as ov

from ..arrays import Arrays
from .session import Call, Profile, Session, turn

ATTEMPTS = 3
STEADY = 0.9


def load(source: Path, inputs: Arrays, threads: int) -> Session:
    core = ov.Core()
    model = core.read_model(source)
    if model.is_dynamic():
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = core.compile_model(model, "CPU", config)
    if compiled.get_property("INFERENCE_NUM_THREADS") < threads:
        # The latency hint stops at one thread a core, which would leave it fewer than the others.
        config["ENABLE_HYPER_THREADING"] = True
        compiled = core.compile_model(model, "CPU", config)

    call, request = bind(compiled, inputs)
    return Session(
        [call],
        lambda: {port.any_name: request.get_tensor(port).data for port in compiled.outputs},
        partial(
            profile,
            partial(core.compile_model, model, "CPU", config | {"PERF_COUNT": True}),
            inputs,
        ),
    )


def bind(compiled: ov.CompiledModel, inputs: Arrays) -> tuple[Call, ov.InferRequest]:
    request = compiled.create_infer_request()
    for name, array in inputs.items():
        request.get_tensor(name).data[...] = array
    return partial(request.infer, share_inputs=True, share_outputs=True), request


def profile(
    compile_anew: Callable[[], ov.CompiledModel], inputs: Arrays, turn_ms: float
) -> Profile:
    """Profiles calls on a newly compiled model, because OpenVINO's counters cannot be cleared.

    The counters are means over all calls, including cold and disturbed ones, while the other
    contestants report medians. So they are scaled by the ratio of median to mean for whole calls.
    That is inexact if the ratio is far from 1, so the steadiest of a few attempts is used.
    """
    attempts = []
    for _ in range(ATTEMPTS):
        call, request = bind(compile_anew(), inputs)
        warming, timed = turn(call, turn_ms)
        typical = min(1.0, median(timed) / fmean(warming + timed))
        attempts.append((typical, request.profiling_info))
        if typical >= STEADY:
            break
    typical, nodes = max(attempts, key=itemgetter(0))
    return Profile.of(
        (node.node_type == "Reorder", 1e3 * node.real_time.total_seconds() * typical)
        for node in nodes
    )
