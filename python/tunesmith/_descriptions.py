"""What a session says of its model, in ONNX Runtime's terms."""

from collections.abc import Iterable
from dataclasses import dataclass

from tunesmith._arrays import Port

_ONNX_TYPES = {"float32": "float", "float64": "double", "str": "string"}


@dataclass(frozen=True)
class NodeArg:
    """One of a model's inputs or outputs."""

    name: str
    type: str
    """The type in ONNX's notation, like `tensor(float)`."""
    shape: list[int | str | None]
    """A size, a name or None for each axis. The list is empty if the rank is unknown."""


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says of itself."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def describe(ports: Iterable[Port]) -> list[NodeArg]:
    return [
        NodeArg(port.name, _onnx_type_name(port), [] if port.keys else list(port.shape or []))
        for port in ports
    ]


def tensor_type_name(element: str) -> str:
    return f"tensor({_ONNX_TYPES.get(element, element)})"


def _onnx_type_name(port: Port) -> str:
    tensor = tensor_type_name(port.declared)
    if port.keys:
        return f"seq(map({'string' if isinstance(port.keys[0], str) else 'int64'},{tensor}))"
    present = f"seq({tensor})" if port.is_list else tensor
    return f"optional({present})" if port.is_optional else present
