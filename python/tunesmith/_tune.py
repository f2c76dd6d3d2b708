"""`tune`, which searches for a model's fastest schedules, and the reports that it returns."""

import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tunesmith import _native
from tunesmith._arrays import untyped_to_native, widen
from tunesmith._command import command
from tunesmith._errors import RefusedError
from tunesmith._formula import Formula
from tunesmith._narrow import NARROW, pack
from tunesmith._notices import log_once
from tunesmith._search import CostModel, Search
from tunesmith._settings import Effort, FilePath, Settings, check_count, list_shapes, read_model

_DEFAULT_BUDGET = 60.0


@dataclass(frozen=True)
class SizeReport:
    """The result of `tune` for one combination of the sizes in its ranges and lists."""

    dims: dict[str, int]
    trials: int
    before_ms: float | None
    after_ms: float | None


@dataclass(frozen=True)
class TuneReport:
    """The result of `tune`. The latencies are None if it stopped before timing every layer.

    With ranges or lists, `sizes` has a report for each tuned size, and the latencies are the sums
    over those reports.
    """

    trials: int
    seconds: float
    before_ms: float | None
    after_ms: float | None
    sizes: tuple[SizeReport, ...] = ()


class Runner(Protocol):
    """Supplies the workers that measure candidates. `RayRunner` is an example."""

    def commands(self) -> Sequence[Sequence[str]]:
        """The command line of each worker."""


def tune(
    model: FilePath | bytes | Formula,
    budget: float | None = None,
    *,
    trials: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int | tuple[int, int] | list[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    db: FilePath | None = None,
    target: str | None = None,
    device: int | str | None = None,
    exact: bool = False,
    strassen: bool = False,
    precision: str | None = None,
    seed: int = 0,
    search: Search = "anneal",
    cost_model: CostModel = "gbt",
    transfer: bool = True,
    workers: Sequence[str] = (),
    runner: Runner | None = None,
    shard: tuple[int, int] | None = None,
) -> TuneReport:
    """Searches for faster code and stores it in the database, where later sessions find it.

    Ctrl-C raises KeyboardInterrupt, and what was found stays stored. Other keywords are those of
    `InferenceSession`; for a formula they default to what `compile` was given.

    Args:
        model: An ONNX file or its contents, a `.te` file, `zoo:NAME`, or a `Formula`.
        budget: Seconds of wall-clock time. By default 60, or no limit if `trials` is given.
        trials: Stops after this many candidates.
        inputs: An array for every input. Shapes follow from them, or from `dims` and `shapes`.
        dims: A size for each named dimension, or several to spread the budget over: a list of
            sizes, or a range as a tuple of the smallest and the largest size.
        seed: Seeds the search.
        search: `anneal`, `genetic` or `random`, or a function from a `Space` to a `Searcher`.
        cost_model: `gbt`, `treegru`, `reuse` or `tournament`, or a function from a `Space` to a
            `Predictor`.
        transfer: Whether to use the shipped model and other tasks' records.
        workers: Commands like `ssh board tunesmith worker`, which measure instead of this machine.
        runner: Supplies more such workers, as `RayRunner` does.
        shard: `(i, n)` tunes only part `i` of `n`.
    """
    start = time.monotonic()
    if trials is not None:
        check_count("trials", trials)
    elif budget is None:
        budget = _DEFAULT_BUDGET
    if budget is not None and not budget >= 0:
        raise RefusedError(f"budget: expected a number of seconds, got {budget!r}")

    formula = model if isinstance(model, Formula) else None
    base = formula._settings if formula else Settings()
    dims = {**base.dims, **(dims or {})}
    source = model._model if isinstance(model, Formula) else read_model(model)
    dtypes = source.dtypes()
    settings = Settings(
        threads=base.threads if threads is None else threads,
        db=base.db if db is None else db,
        dims={name: size for name, size in dims.items() if not isinstance(size, tuple | list)},
        shapes=list_shapes(shapes),
        inputs={
            name: pack(name, dtypes[name], value)
            if dtypes.get(name) in NARROW
            else untyped_to_native(name, widen(value))
            for name, value in (inputs or {}).items()
        },
        target=target or base.target,
        device=base.device if device is None else str(device),
        exact=exact or base.exact,
        strassen=strassen or base.strassen,
        precision=precision or base.precision,
        seed=seed,
    )

    commands = [shlex.split(line) for line in ([workers] if isinstance(workers, str) else workers)]
    commands += [list(words) for words in runner.commands()] if runner else []
    effort = Effort(
        budget=None if budget is None else max(budget - (time.monotonic() - start), 0),
        trials=trials,
        workers=commands or [[*command(), "worker"]],
        ranges={name: size for name, size in dims.items() if isinstance(size, tuple)},
        lists={name: size for name, size in dims.items() if isinstance(size, list)},
        shard=shard,
        search=search,
        cost_model=cost_model,
        transfer=bool(transfer),
    )
    try:
        (trial_count, before, after), outcomes = _native.tune(source, settings, effort, log_once)
    finally:
        if formula:
            formula._compiled.clear()
    sizes = tuple(
        SizeReport(size_dims, count, _milliseconds(untuned), _milliseconds(tuned))
        for size_dims, (count, untuned, tuned) in outcomes
    )
    seconds = time.monotonic() - start
    return TuneReport(trial_count, seconds, _milliseconds(before), _milliseconds(after), sizes)


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else seconds * 1e3
