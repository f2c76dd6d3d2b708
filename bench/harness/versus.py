"""Tunesmith, untuned and tuned, against both peers on one ONNX file."""

from dataclasses import dataclass

from .contestants import ONNX_RUNTIME, OPENVINO, Workload, tune, untuned
from .method import Rounds, alternate, check
from .settings import Settings


@dataclass(frozen=True)
class Result:
    name: str
    error: float
    """Relative to ONNX Runtime's outputs."""
    rounds: Rounds


def versus_peers(workload: Workload, budget: str, settings: Settings) -> list[Result]:
    """The results of Tunesmith untuned, Tunesmith tuned, ONNX Runtime and OpenVINO, in order."""
    scratch = settings.scratch
    reference = ONNX_RUNTIME.outputs(workload, scratch)
    tuned = tune(workload, budget, scratch).winner
    contestants = [untuned(scratch), tuned, ONNX_RUNTIME, OPENVINO]
    errors = [check(contestant, workload, reference, scratch) for contestant in contestants]
    latencies = alternate([(contestant, workload) for contestant in contestants], settings.rounds)
    return [
        Result(contestant.name, error, rounds)
        for contestant, error, rounds in zip(contestants, errors, latencies, strict=True)
    ]
