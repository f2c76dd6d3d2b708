"""A native session that takes and gives the caller's arrays."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunesmith import _native
from tunesmith._arrays import Array, Port, Value
from tunesmith._errors import RefusedError
from tunesmith._fork import between_forks
from tunesmith._notices import tell
from tunesmith._settings import Settings


class Runner:
    def __init__(self, model: _native.Model | bytes | str, settings: Settings) -> None:
        self._session = between_forks(_native.Session, model, settings)
        self.inputs = {port[0]: Port(*port) for port in self._session.inputs()}
        self.overridable = {port[0]: Port(*port) for port in self._session.overridable_inputs()}
        self.outputs = [Port(*port) for port in self._session.outputs()]
        for notice in self._session.notices():
            tell(notice)

    def run_by_name(self, feeds: Mapping[str, object]) -> list[Any]:
        """Runs on the caller's own values. An optional input may be left out."""
        overrides = []
        if feeds.keys() != self.inputs.keys():
            for name, value in feeds.items():
                if name in self.overridable:
                    overrides.append((name, self.overridable[name].take(value)))
                elif name not in self.inputs:
                    raise unknown("input", name, self.inputs)
            for name, port in self.inputs.items():
                if name not in feeds and not port.is_optional:
                    raise RefusedError(f"input `{name}` is missing (there came: {_list(feeds)})")
        values = [port.take_value(feeds.get(name)) for name, port in self.inputs.items()]
        return self.run(values, overrides)

    def run(
        self, values: Sequence[Value], overrides: Sequence[tuple[str, Array]] = ()
    ) -> list[Any]:
        """Every output, in the model's order."""
        signals = threading.current_thread() is threading.main_thread()
        outputs, notices = between_forks(self._session.run, values, overrides, signals)
        for notice in notices:
            tell(notice)
        return [port.give_value(value) for port, value in zip(self.outputs, outputs, strict=True)]


def unknown(what: str, name: str, known: Iterable[str]) -> RefusedError:
    return RefusedError(f"the model has no {what} named `{name}` (it has: {_list(known)})")


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
