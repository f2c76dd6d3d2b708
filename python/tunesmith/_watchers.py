"""What a session may keep of its calls: a trace of their times, and their shapes for tuning."""

import hashlib
import json
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tunesmith._environment import CPU_PROVIDER
from tunesmith._notices import log_once

# A session's further shapes and calls are left out, so that a server's memory stays bounded.
_MAX_SHAPES = 256
_MAX_EVENTS = 1_000_000
# A program may end without a chance to save, so a recording is saved this often while it changes.
_SAVE_PERIOD_NS = 10**9


class Trace:
    """The times of a session's loading, calls and nodes, in the format of Chrome's tracing."""

    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin_ns = time.time_ns(), time.perf_counter_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}.json"
        self._events: list[tuple[str, bool, int, int, int]] = []

    def add(self, name: str, start_ns: int, end_ns: int, *, is_node: bool = False) -> None:
        if len(self._events) < _MAX_EVENTS:
            self._events.append((name, is_node, threading.get_native_id(), start_ns, end_ns))

    def save(self) -> str:
        def label(name: str, is_node: bool) -> dict[str, object]:
            if not is_node:
                return {"cat": "Session", "name": name, "args": {}}
            arguments = {"op_name": name, "provider": CPU_PROVIDER}
            return {"cat": "Node", "name": f"{name}_kernel_time", "args": arguments}

        events = [
            label(name, is_node)
            | {"ph": "X", "pid": os.getpid(), "tid": thread}
            | {"ts": (start - self._origin_ns) // 1000, "dur": (end - start) // 1000}
            for name, is_node, thread, start, end in self._events
        ]
        Path(self._path).write_text(json.dumps(events), encoding="utf-8")
        return self._path


class Recording:
    """The time that a session spends at each set of input shapes. It keeps no input's elements.

    Each session of each process has a file of its own, which `tunesmith tune --recorded` reads.
    """

    def __init__(self, folder: Path, model: str | bytes, threads: int | None) -> None:
        self._folder, self._model, self._threads = folder, model, threads
        if isinstance(model, str) and not model.startswith("zoo:"):
            self._model = str(Path(model).absolute())
        self._lock, self._saved_ns = threading.Lock(), 0
        self._begin()

    def _begin(self) -> None:
        self._process, self._name = os.getpid(), f"{uuid.uuid4().hex}.json"
        # The number of calls at each set of shapes, and the nanoseconds of the fastest.
        self._calls: dict[tuple[tuple[str, tuple[int, ...]], ...], tuple[int, int]] = {}

    def add(self, feeds: Mapping[str, Any], start_ns: int, end_ns: int) -> None:
        if self._process != os.getpid():
            self._lock = threading.Lock()
            self._begin()
        try:
            shapes = tuple((name, np.shape(feeds[name])) for name in sorted(feeds))
        except ValueError:
            # A sequence of unlike tensors has no one shape.
            return
        with self._lock:
            if shapes in self._calls or len(self._calls) < _MAX_SHAPES:
                count, fastest = self._calls.get(shapes, (0, end_ns - start_ns))
                self._calls[shapes] = count + 1, min(fastest, end_ns - start_ns)
        if end_ns - self._saved_ns > _SAVE_PERIOD_NS:
            self.save()

    def save(self) -> None:
        if self._process != os.getpid() or not self._calls:
            return
        with self._lock:
            self._saved_ns = time.perf_counter_ns()
            calls = [
                {"shapes": dict(shapes), "seconds": count * fastest / 1e9}
                for shapes, (count, fastest) in self._calls.items()
            ]
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if isinstance(self._model, bytes):
                    name = f"{hashlib.sha256(self._model).hexdigest()}.onnx"
                    self._model = self._write(name, self._model)
                record = {"model": self._model, "threads": self._threads, "calls": calls}
                self._write(self._name, json.dumps(record).encode())
            except OSError as error:
                log_once(f"the calls cannot be recorded in {self._folder}: {error.strerror}")

    def _write(self, name: str, contents: bytes) -> str:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
            draft.write(contents)
        return str(Path(draft.name).replace(self._folder / name))
