"""Compiles `.te` formulas and einsum equations into functions of NumPy arrays."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tunesmith import _device_call, _native
from tunesmith._arrays import Array, Port, argument_to_native, fingerprint, from_dlpack
from tunesmith._device import DeviceArray, on_device, to_host
from tunesmith._device_call import Destination
from tunesmith._errors import RefusedError
from tunesmith._narrow import Packed
from tunesmith._runner import Runner
from tunesmith._settings import FilePath, Settings, name_device

# How many sets of shapes stay compiled: for each formula, and for all einsum equations together.
_FORMULA_SHAPES = 16
_EINSUM_SHAPES = 128


class Formula:
    """A formula from `compile`. Call it with its arrays as keyword arguments."""

    def __init__(self, model: _native.Model, settings: Settings) -> None:
        self._model, self._settings, self._dtypes = model, settings, model.dtypes()
        # An LRU cache that maps the arguments' types and shapes to the compiled code and the
        # fingerprints of the constants that are packed into it.
        self._compiled: OrderedDict[Hashable, tuple[Runner, dict[str, int]]] = OrderedDict()
        self._variables: frozenset[str] = frozenset()

    def __call__(self, /, **arguments: Any) -> Any:
        """Returns the output, or a tuple of the outputs if there are several.

        With `out`, an array or a tuple of them, it writes the outputs there and returns `out`.
        If an argument is on a GPU, so are the outputs.
        """
        out = None if "out" in self._dtypes else arguments.pop("out", None)
        if not arguments:
            # Given no inputs, the native module would generate the constants, as it does to tune.
            raise RefusedError("expected an array for each of the formula's arguments, got none")
        if any(type(it) is not np.ndarray for it in (*arguments.values(), out) if it is not None):
            placed = {
                name: on_device(f"input `{name}`", it) or it for name, it in arguments.items()
            }
            given = [] if out is None else out if isinstance(out, tuple | list) else [out]
            wanted = [on_device("out", it) for it in given]
            if any(isinstance(it, DeviceArray) for it in (*placed.values(), *wanted)):
                results = self._call_on_device(placed, wanted)
                return out if wanted else results[0] if len(results) == 1 else tuple(results)
        arrays = self._to_native(arguments)
        runner = self._find_runner(arrays)
        values = [arrays[name] for name in runner.inputs]
        if out is None:
            outputs = runner.run(values)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        targets = _targets(out, runner.outputs)
        if _may_write_directly(targets, values, runner.outputs):
            runner.run_into(values, targets)
        else:
            for target, output in zip(targets, runner.run(values), strict=True):
                target[...] = output
        return out

    def _to_native(self, arguments: Mapping[str, Any]) -> dict[str, Array | Packed]:
        return {
            name: argument_to_native(name, self._dtypes.get(name), to_host(value))
            for name, value in arguments.items()
        }

    def _call_on_device(
        self, arguments: dict[str, Any], out: list[DeviceArray | None]
    ) -> list[Any]:
        """With no `out`, the outputs are new arrays on the first argument's GPU."""
        resident = {name: it for name, it in arguments.items() if isinstance(it, DeviceArray)}
        # Only the constants are read here, once an earlier call has shown which those are.
        shapes = {n: it.stand_in() for n, it in resident.items() if n in self._variables}
        runner = self._find_runner(self._to_native(arguments | shapes))
        self._variables = frozenset(runner.inputs)
        if out and (len(out) != len(runner.outputs) or None in out):
            raise RefusedError(f"out: expected {len(runner.outputs)} arrays on the GPU")
        wanted: Sequence[Destination] = out
        if not out:
            wanted = [next(iter(resident.values())).device_id] * len(runner.outputs)
        return _device_call.call(runner, {n: arguments[n] for n in runner.inputs}, wanted)

    def _find_runner(self, arrays: dict[str, Array | Packed]) -> Runner:
        """Returns cached code for these arrays, or compiles if a shape or a constant is new."""
        key = frozenset((name, array.dtype, array.shape) for name, array in arrays.items())
        # No lock is needed: each dictionary operation is atomic, and a race only compiles twice.
        entry = self._compiled.get(key)
        if entry is None or any(fingerprint(arrays[n]) != known for n, known in entry[1].items()):
            runner = Runner(self._model, replace(self._settings, inputs=arrays))
            constants = arrays.keys() - runner.inputs.keys()
            entry = runner, {name: fingerprint(arrays[name]) for name in constants}
            self._compiled[key] = entry
        with suppress(KeyError):
            self._compiled.move_to_end(key)
            if len(self._compiled) > _FORMULA_SHAPES:
                self._compiled.popitem(last=False)
        return entry[0]


def _targets(out: object, ports: list[Port]) -> list[Array]:
    """The caller's arrays for the outputs, which must have their types and shapes."""
    given = out if isinstance(out, tuple | list) else [out]
    if len(given) != len(ports):
        raise RefusedError(f"out: expected {len(ports)} arrays, got {len(given)}")
    targets = [it if isinstance(it, np.ndarray) else from_dlpack("out", it) for it in given]
    for target, port in zip(targets, ports, strict=True):
        if (target.dtype, list(target.shape)) != (port.dtype, port.shape):
            raise RefusedError(
                f"out: expected {port.dtype.name}{port.shape} for `{port.name}`, "
                f"got {target.dtype.name}{list(target.shape)}"
            )
        if not target.flags.writeable:
            raise RefusedError(f"out: the array for `{port.name}` is read-only")
    return targets


def _may_write_directly(
    targets: list[Array], inputs: list[Array | Packed], ports: list[Port]
) -> bool:
    """Kernels write in any order, so they need plain memory that nothing else uses."""
    others = [it.data if isinstance(it, Packed) else it for it in inputs]
    return all(port.plain_dtype is not None for port in ports) and all(
        target.flags.c_contiguous
        and target.flags.aligned
        and not any(np.may_share_memory(target, it) for it in [*others, *targets[:at]])
        for at, target in enumerate(targets)
    )


def compile(
    source: str,
    *,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    db: FilePath | None = None,
    target: str = "native",
    device: int | str | None = None,
    exact: bool = False,
    strassen: bool = False,
    precision: str = "f32",
) -> Formula:
    """Compiles a formula in the `.te` language. The keywords are those of `InferenceSession`.

    Its `const` arguments are packed on the first call, and again whenever their elements change.
    `dims` has the sizes that no argument's shape gives.
    """
    settings = Settings(
        dims=dict(dims or {}),
        threads=threads,
        db=db,
        target=target,
        device=name_device(device),
        exact=exact,
        strassen=strassen,
        precision=precision,
    )
    return Formula(_native.Model.from_formula(source), settings)


def grad(source: str, wrt: str | Sequence[str]) -> str:
    """The formula of a formula's vector-Jacobian product.

    It takes the same arguments, and `dY` for each float output `Y`. It gives `dX` for each `X` in
    `wrt`, in that order.
    """
    return _native.Model.from_formula(source).gradient([wrt] if isinstance(wrt, str) else wrt)


def einsum(
    equation: str, /, *operands: ArrayLike, threads: int | None = None, db: FilePath | None = None
) -> Array:
    """NumPy's `einsum`, for float32 operands. Error messages call the operands `X0`, `X1`, etc."""
    arrays = [
        Port(f"X{at}", "float32", "f32").to_native(value) for at, value in enumerate(operands)
    ]
    if not all(array.size for array in arrays):
        # A formula cannot have an empty axis. There is no arithmetic to do, so NumPy answers.
        try:
            return np.array(np.einsum(equation, *arrays))
        except ValueError as error:
            raise RefusedError(f"einsum `{equation}`: {error}") from None
    shapes = tuple(array.shape for array in arrays)
    runner = _compile_einsum(equation, shapes, threads, None if db is None else os.fspath(db))
    result: Array = runner.run(arrays)[0]
    return result


@lru_cache(maxsize=_EINSUM_SHAPES)
def _compile_einsum(
    equation: str, shapes: tuple[tuple[int, ...], ...], threads: int | None, db: str | None
) -> Runner:
    return Runner(_native.Model.from_einsum(equation, shapes), Settings(threads=threads, db=db))
