"""Wraps a native session, converting the caller's arrays on the way in and out."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunesmith import _native
from tunesmith._arrays import Array, NativeValue, Port
from tunesmith._errors import RefusedError
from tunesmith._fork import between_forks
from tunesmith._notices import log_once
from tunesmith._settings import Settings
from tunesmith._state import StateExchange


class Runner:
    def __init__(self, model: _native.Model | bytes | str, settings: Settings) -> None:
        self._session = between_forks(_native.Session, model, settings)
        self.inputs = {port[0]: Port(*port) for port in self._session.inputs()}
        self.overridable = {port[0]: Port(*port) for port in self._session.overridable_inputs()}
        self.outputs = [Port(*port) for port in self._session.outputs()]
        for notice in self._session.notices():
            log_once(notice)

    def run_by_name(self, feeds: Mapping[str, object]) -> list[Any]:
        """Checks and converts the caller's named inputs, and runs. Optional ones may be absent."""
        overrides = []
        if feeds.keys() != self.inputs.keys():
            for name, value in feeds.items():
                if name in self.overridable:
                    overrides.append((name, self.overridable[name].to_native(value)))
                elif name not in self.inputs:
                    raise unknown_name_error("input", name, self.inputs)
            for name, port in self.inputs.items():
                if name not in feeds and not port.is_optional:
                    raise RefusedError(f"input `{name}` is missing (there came: {_list(feeds)})")
        states, values = StateExchange(), []
        for name, port in self.inputs.items():
            value = feeds.get(name)
            state = states.offer(value) if port.takes_float32 else None
            values.append(state or port.value_to_native(value))
        return self.run(values, overrides, states)

    def run(
        self,
        values: Sequence[NativeValue | _native.State],
        overrides: Sequence[tuple[str, Array]] = (),
        states: StateExchange | None = None,
    ) -> list[Any]:
        """Runs on converted inputs and returns every output, both in the model's order."""
        checks_signals = threading.current_thread() is threading.main_thread()
        outputs, notices = between_forks(self._session.run, values, overrides, checks_signals)
        for notice in notices:
            log_once(notice)
        results = []
        for port, value in zip(self.outputs, outputs, strict=True):
            if isinstance(value, _native.State):
                value = (states or StateExchange()).receive(value)
            results.append(port.value_from_native(value))
        return results


def unknown_name_error(what: str, name: str, known: Iterable[str]) -> RefusedError:
    return RefusedError(f"the model has no {what} named `{name}` (it has: {_list(known)})")


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
