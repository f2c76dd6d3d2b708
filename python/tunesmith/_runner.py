"""Wraps a native session, converting the caller's arrays on the way in and out."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from tunesmith import _native
from tunesmith._arrays import Array, NativeValue, Port
from tunesmith._errors import RefusedError
from tunesmith._fork import between_forks
from tunesmith._narrow import Packed
from tunesmith._notices import log_once
from tunesmith._settings import Settings
from tunesmith._state import StateExchange
from tunesmith._strings import StringExchange, Vocabulary

# Each node that ran, with the nanoseconds from the call's start to its own start and end.
Spans: TypeAlias = list[tuple[str, int, int]]


class Runner:
    def __init__(self, model: _native.Model | bytes | str, settings: Settings) -> None:
        self.native = between_forks(_native.Session, model, settings)
        self.inputs = {port[0]: Port(*port) for port in self.native.inputs()}
        self.overridable = {port[0]: Port(*port) for port in self.native.overridable_inputs()}
        self.outputs = [Port(*port) for port in self.native.outputs()]
        ports = [*self.inputs.values(), *self.overridable.values(), *self.outputs]
        has_strings = any(port.has_strings for port in ports)
        self._vocabulary = Vocabulary(self.native.strings()) if has_strings else None
        for notice in self.native.notices():
            log_once(notice)

    def metadata(self) -> dict[str, Any]:
        return self.native.metadata()

    @cached_property
    def inferred_outputs(self) -> list[Port]:
        return [Port(*port) for port in between_forks(self.native.inferred_outputs)]

    def run_by_name(
        self, feeds: Mapping[str, object], stop: _native.Stop | None, spans: Spans | None
    ) -> list[Any]:
        """Checks and converts the caller's named inputs, and runs. Optional ones may be absent."""
        overrides = []
        strings = StringExchange(self._vocabulary) if self._vocabulary else None
        if feeds.keys() != self.inputs.keys():
            for name, value in feeds.items():
                if name in self.overridable:
                    port = self.overridable[name]
                    given = strings.encode(name, value) if strings and port.has_strings else value
                    overrides.append((name, port.to_native(given)))
                elif name not in self.inputs:
                    raise unknown_name_error("input", name, self.inputs)
            for name, port in self.inputs.items():
                if name not in feeds and not port.is_optional:
                    raise RefusedError(f"input `{name}` is missing (there came: {_list(feeds)})")
        states = StateExchange()
        values: list[NativeValue | _native.State] = []
        for name, port in self.inputs.items():
            value = feeds.get(name)
            if type(value) is np.ndarray and value.dtype is port.plain_dtype:
                if port.takes_float32 and (state := states.offer(value)):
                    values.append(state)
                    continue
                if (flags := value.flags).c_contiguous and flags.aligned:
                    values.append(value)
                    continue
            if strings and port.has_strings:
                value = _each_tensor(partial(strings.encode, name), value, port)
            values.append(port.value_to_native(value))
        outputs = self.run(values, overrides, states, stop, spans)
        if strings:
            for at, port in enumerate(self.outputs):
                if port.has_strings:
                    outputs[at] = _each_tensor(strings.decode, outputs[at], port)
        return outputs

    def run_into(self, values: Sequence[Array | Packed], outputs: Sequence[Array]) -> None:
        """Writes a formula's outputs into row-major arrays that overlap with no other."""
        between_forks(self.native.run_into, values, [it.ravel().view(np.uint8) for it in outputs])

    def run(
        self,
        values: Sequence[NativeValue | _native.State],
        overrides: Sequence[tuple[str, Array]] = (),
        states: StateExchange | None = None,
        stop: _native.Stop | None = None,
        spans: Spans | None = None,
    ) -> list[Any]:
        """Runs on converted inputs and returns every output, both in the model's order."""
        checks_signals = threading.get_ident() == threading.main_thread().ident
        outputs, notices = between_forks(
            self.native.run, values, overrides, checks_signals, stop, spans
        )
        for notice in notices:
            log_once(notice)
        results: list[Any] = []
        for port, value in zip(self.outputs, outputs, strict=True):
            if type(value) is _native.State:
                value = (states or StateExchange()).receive(value)
            if type(value) is np.ndarray and value.dtype is port.plain_dtype:
                results.append(value)
            elif port.keys and type(value) is np.ndarray:
                results.append(_native.rows_by_key(port.keys, value))
            else:
                results.append(port.value_from_native(value))
        return results


def _each_tensor(convert: Callable[[Any], Array], value: Any, port: Port) -> object:
    if value is None:
        return None
    return [convert(member) for member in value] if port.is_list else convert(value)


def unknown_name_error(what: str, name: str, known: Iterable[str]) -> RefusedError:
    return RefusedError(f"the model has no {what} named `{name}` (it has: {_list(known)})")


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
