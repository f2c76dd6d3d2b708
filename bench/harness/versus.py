"""Checks and times Tunesmith against ONNX Runtime and OpenVINO on one ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass

from .contestants import Workload
from .method import TURN_MS, Rounds, check, take_turns
from .rivals import ONNX_RUNTIME, OPENVINO
from .settings import Settings
from .tunesmith import Tunesmith


@dataclass(frozen=True)
class Result:
    name: str
    error: float
    """The error relative to ONNX Runtime's outputs."""
    rounds: Rounds
    kernel_rounds: Rounds
    """The time of each round without layout conversions, if the turns were profiled."""


def versus_peers(
    ours: Sequence[Tunesmith],
    workload: Workload,
    settings: Settings,
    turn_ms: float = TURN_MS,
    profile: bool = False,
) -> list[Result]:
    """The results of each of `ours`, then of ONNX Runtime and of OpenVINO."""
    scratch = settings.scratch
    reference = ONNX_RUNTIME.outputs(workload, scratch)
    contestants = [*ours, ONNX_RUNTIME, OPENVINO]
    errors = [
        0.0 if contestant is ONNX_RUNTIME else check(contestant, workload, reference, scratch)
        for contestant in contestants
    ]
    entries = [(contestant, workload) for contestant in contestants]
    timings = take_turns(entries, settings.rounds, turn_ms, profile)
    return [
        Result(contestant.name, error, [t.call_ms for t in turns], [t.kernel_ms for t in turns])
        for contestant, error, turns in zip(contestants, errors, timings, strict=True)
    ]
