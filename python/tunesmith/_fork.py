"""Makes `fork` wait for other threads' calls, whose locks would stay held in the child."""

import os
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_gate = threading.RLock()
_callers: set[int] = set()


def between_forks(function: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
    caller = threading.get_ident()
    try:
        with _gate:
            _callers.add(caller)
        return function(*arguments, **keywords)
    finally:
        _callers.discard(caller)


def _close_gate() -> None:
    _gate.acquire()
    while _callers - {threading.get_ident()}:
        time.sleep(0.001)


os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_gate.release)
