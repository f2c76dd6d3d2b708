"""Checks the options for compiling and tuning, and loads a model from a path or from bytes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TypeAlias

from tunesmith import _native
from tunesmith._arrays import Array
from tunesmith._errors import RefusedError
from tunesmith._narrow import Packed
from tunesmith._search import CostModel, Search

FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to compile a model. The native module reads these attributes by name."""

    target: str = "native"
    device: str | None = None
    threads: int | None = None
    pin: bool = False
    db: FilePath | None = None
    records: list[FilePath] = field(default_factory=list)
    dims: dict[str, int] = field(default_factory=dict)
    # Like `dims`, but a model need not have them.
    free_dims: dict[str, int] = field(default_factory=dict)
    # Sizes by the denotations of axes, in lower case.
    denoted_dims: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    inputs: dict[str, Array | Packed] = field(default_factory=dict)
    exact: bool = False
    strassen: bool = False
    precision: str = "f32"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_count("threads", self.threads, least=1)
        check_count("seed", self.seed)
        for name, size in (self.denoted_dims | self.free_dims | self.dims).items():
            check_count(f"dimension `{name}`", size)
        for name, shape in self.shapes.items():
            for size in shape:
                check_count(f"the shape of `{name}`", size)


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How to tune a model. The native module reads these attributes by name."""

    budget: float | None
    trials: int | None
    workers: list[list[str]]
    ranges: dict[str, tuple[int, int]]
    lists: dict[str, list[int]]
    shard: tuple[int, int] | None
    search: Search
    cost_model: CostModel
    transfer: bool

    def __post_init__(self) -> None:
        for name, choice in (("search", self.search), ("cost_model", self.cost_model)):
            if not (isinstance(choice, str) or callable(choice)):
                raise RefusedError(
                    f"{name}: expected a name, or a class that takes a Space, got {choice!r}"
                )
        for name, ends in self.ranges.items():
            _check_pair(f"the range of `{name}`", ends)
        for name, sizes in self.lists.items():
            for size in sizes:
                check_count(f"the list of `{name}`", size)
        if self.shard is not None:
            _check_pair("shard", self.shard)


def _check_pair(what: str, pair: Sequence[object]) -> None:
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise RefusedError(f"{what}: expected a tuple of two integers, got {pair!r}")
    for value in pair:
        check_count(what, value)


def name_device(device: int | str | None) -> str | None:
    return None if device is None else str(device)


def list_paths(paths: FilePath | Sequence[FilePath]) -> list[FilePath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def check_count(what: str, value: object, least: int = 0) -> None:
    if not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise RefusedError(f"{what}: expected an integer of {least} or more, got {value!r}")


def list_shapes(shapes: Mapping[str, Sequence[int]] | None) -> dict[str, list[int]]:
    return {name: list(shape) for name, shape in (shapes or {}).items()}


def read_model(source: FilePath | bytes) -> _native.Model:
    given = model_source(source)
    return _native.Model.open(given) if isinstance(given, str) else _native.Model.from_onnx(given)


def model_source(source: FilePath | bytes) -> str | bytes:
    """Returns a model's path as `str` or its contents as `bytes`, as the native module needs."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    raise TypeError(f"expected a path or the bytes of an ONNX model, got {type(source).__name__}")
