"""Makes `fork` wait for other threads' native calls, whose locks would stay held in the child."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_fork_lock = threading.RLock()
_calling_threads: set[int] = set()


def between_forks(function: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
    """Calls `function`.

    If another thread forks meanwhile, the fork waits until the call returns.
    """
    caller = threading.get_ident()
    try:
        with _fork_lock:
            _calling_threads.add(caller)
        return function(*arguments, **keywords)
    finally:
        _calling_threads.discard(caller)


def _wait_for_other_callers() -> None:
    """Blocks new calls, and waits until the calls of all other threads have returned."""
    _fork_lock.acquire()
    while _calling_threads - {threading.get_ident()}:
        time.sleep(0.001)


if sys.platform != "win32":
    os.register_at_fork(
        before=_wait_for_other_callers,
        after_in_parent=_fork_lock.release,
        after_in_child=_fork_lock.release,
    )
