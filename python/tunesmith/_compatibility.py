"""The names that programs written for ONNX Runtime expect to find."""

from dataclasses import dataclass
from enum import IntEnum


def get_available_providers() -> list[str]:
    """Lists only ONNX Runtime's CPU provider, under whose name Tunesmith runs."""
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


class GraphOptimizationLevel(IntEnum):
    """Accepted and ignored: the graph is always optimised."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted and ignored: all threads work on one kernel at a time."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Any attribute may be set. Only `intra_op_num_threads` has an effect, where 0 means all."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.log_severity_level = 2

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted and ignored."""


@dataclass(frozen=True)
class NodeArg:
    """One of a model's inputs or outputs."""

    name: str
    type: str
    """The type in ONNX's notation, like `tensor(float)`."""
    shape: list[int | str | None]
    """A size, a name or None for each axis. The list is empty if the rank is unknown."""
