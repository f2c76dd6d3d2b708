from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from tunesmith._settings import Effort, Settings

__all__ = [
    "VERSION",
    "Model",
    "Session",
    "Space",
    "State",
    "Stop",
    "fingerprint",
    "main",
    "rows_by_key",
    "tune",
]

# The number of trials, and the seconds of one call before and after.
_Outcome: TypeAlias = tuple[int, float | None, float | None]

# The name, the declared type, the type that carries it, the shape, and whether it is a list and an
# optional.
_Description: TypeAlias = tuple[
    str, str, str, list[int | str | None] | None, bool, bool, list[int] | list[str] | None
]
# A narrow array is the name of its type, its shape and its bytes.
_Tensor: TypeAlias = NDArray[Any] | tuple[str, tuple[int, ...], NDArray[np.uint8]]
_Value: TypeAlias = _Tensor | list[NDArray[Any]] | None

VERSION: str

@final
class Model:
    @staticmethod
    def open(path: str) -> Model: ...
    @staticmethod
    def from_onnx(data: bytes) -> Model: ...
    @staticmethod
    def from_formula(text: str) -> Model: ...
    def dtypes(self) -> dict[str, str]: ...
    @staticmethod
    def from_einsum(equation: str, shapes: Sequence[Sequence[int]]) -> Model: ...

@final
class Session:
    def __new__(cls, model: Model | bytes | str, settings: Settings) -> Session: ...
    def inputs(self) -> list[_Description]: ...
    def overridable_inputs(self) -> list[_Description]: ...
    def outputs(self) -> list[_Description]: ...
    def inferred_outputs(self) -> list[_Description]: ...
    def metadata(self) -> dict[str, Any]: ...
    def notices(self) -> list[str]: ...
    def strings(self) -> list[str]: ...
    def plans_compiled(self) -> int: ...
    def run(
        self,
        inputs: Sequence[_Value | State],
        overrides: Sequence[tuple[str, NDArray[Any]]],
        signals: bool,
        stop: Stop | None,
        spans: list[tuple[str, int, int]] | None,
    ) -> tuple[list[_Value | State], list[str]]: ...

@final
class State:
    def memory(self) -> tuple[int, tuple[int, ...], tuple[int, ...]]: ...

@final
class Stop:
    def __new__(cls) -> Stop: ...
    def set(self, value: bool) -> None: ...
    def is_set(self) -> bool: ...

@final
class Space:
    def choices(self, variant: int) -> list[int]: ...
    def starting_points(self, count: int) -> list[list[int]]: ...
    def schedule(self, config: Sequence[int]) -> str | None: ...
    def features(self, config: Sequence[int]) -> NDArray[np.float32] | None: ...

def fingerprint(data: NDArray[np.uint8]) -> int: ...
def rows_by_key(
    keys: Sequence[int | str], matrix: NDArray[np.float32]
) -> list[dict[int | str, float]]: ...
def main(arguments: Sequence[str], command: Sequence[str], startup: str) -> int: ...
def tune(
    model: Model,
    settings: Settings,
    effort: Effort,
    notify: Callable[[str], object],
) -> tuple[_Outcome, list[tuple[dict[str, int], _Outcome]]]: ...
