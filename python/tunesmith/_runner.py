"""A native session that takes and gives the caller's arrays."""

import threading
from collections.abc import Iterable, Mapping

from tunesmith import _native
from tunesmith._arrays import Array, Port
from tunesmith._errors import RefusedError
from tunesmith._fork import between_forks
from tunesmith._notices import tell
from tunesmith._settings import Settings


class Runner:
    def __init__(self, model: _native.Model, settings: Settings) -> None:
        self._session = between_forks(_native.Session, model, settings)
        self.inputs = {port[0]: Port(*port) for port in self._session.inputs()}
        self.outputs = [Port(*port) for port in self._session.outputs()]
        for notice in self._session.notices():
            tell(notice)

    def take(self, feeds: Mapping[str, object]) -> list[Array]:
        """The arrays for `run`, from a value for each input by name."""
        if feeds.keys() != self.inputs.keys():
            for name in feeds:
                if name not in self.inputs:
                    raise unknown("input", name, self.inputs)
            missing = next(name for name in self.inputs if name not in feeds)
            raise RefusedError(f"input `{missing}` is missing (there came: {_list(feeds)})")
        return [port.take(feeds[name]) for name, port in self.inputs.items()]

    def run(self, arrays: list[Array]) -> list[Array]:
        """Every output, in the model's order."""
        signals = threading.current_thread() is threading.main_thread()
        outputs, notices = between_forks(self._session.run, arrays, signals)
        for notice in notices:
            tell(notice)
        return [port.give(array) for port, array in zip(self.outputs, outputs, strict=True)]


def unknown(what: str, name: str, known: Iterable[str]) -> RefusedError:
    return RefusedError(f"the model has no {what} named `{name}` (it has: {_list(known)})")


def _list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
