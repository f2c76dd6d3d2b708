from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from tunesmith._settings import Effort, Settings

__all__ = ["VERSION", "Model", "Session", "fingerprint", "main", "tune"]

# The name, the declared type, the type that carries it, and the shape.
_Description: TypeAlias = tuple[str, str, str, list[int | str | None] | None]

VERSION: str

@final
class Model:
    @staticmethod
    def open(path: str) -> Model: ...
    @staticmethod
    def from_onnx(data: bytes) -> Model: ...
    @staticmethod
    def from_formula(text: str) -> Model: ...
    @staticmethod
    def from_einsum(equation: str, shapes: Sequence[Sequence[int]]) -> Model: ...

@final
class Session:
    def __new__(cls, model: Model, settings: Settings) -> Session: ...
    def inputs(self) -> list[_Description]: ...
    def outputs(self) -> list[_Description]: ...
    def notices(self) -> list[str]: ...
    def run(
        self, inputs: Sequence[NDArray[Any]], signals: bool
    ) -> tuple[list[NDArray[Any]], list[str]]: ...

def fingerprint(data: NDArray[np.uint8]) -> int: ...
def main(arguments: Sequence[str], command: Sequence[str]) -> int: ...
def tune(
    model: Model,
    settings: Settings,
    effort: Effort,
    notify: Callable[[str], object],
) -> tuple[int, float | None, float | None]: ...
