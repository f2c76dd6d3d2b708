"""Formulas as differentiable PyTorch operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from tunesmith import _formula, _native
from tunesmith._errors import RefusedError
from tunesmith._settings import FilePath

__all__ = ["op"]

_DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}


@dataclass(frozen=True)
class _Key:
    """A formula and how it is run. Its fields are the operator's first arguments."""

    source: str
    threads: int | None
    db: str | None


@cache
def _compiled(key: _Key) -> tuple[_formula.Formula, _native.Model]:
    formula = _formula.compile(key.source, threads=key.threads, db=key.db)
    return formula, _native.Model.from_formula(key.source)


_gradient = cache(_formula.grad)


def _compute(
    source: str, threads: int | None, db: str | None, tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    formula, model = _compiled(_Key(source, threads, db))
    names, _ = model.formula_names()
    results = formula(**{n: it.detach().numpy() for n, it in zip(names, tensors, strict=True)})
    return [torch.from_numpy(it) for it in (results if isinstance(results, tuple) else [results])]


def _shapes(
    source: str, threads: int | None, db: str | None, tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    _, model = _compiled(_Key(source, threads, db))
    outputs = model.formula_outputs([[int(size) for size in tensor.shape] for tensor in tensors])
    return [tensors[0].new_empty(shape, dtype=_DTYPES[dtype]) for dtype, shape in outputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    *ctx.key, tensors = inputs
    ctx.is_float = [tensor.is_floating_point() for tensor in output]
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, adjoints: list[torch.Tensor]) -> tuple[Any, ...]:
    (source, *settings), tensors = ctx.key, ctx.saved_tensors
    names, _ = _compiled(_Key(*ctx.key))[1].formula_names()
    wrt = tuple(name for name, it in zip(names, ctx.needs_input_grad[3], strict=True) if it)
    seeds = [it for it, is_float in zip(adjoints, ctx.is_float, strict=True) if is_float]
    # The adjoint of a 16-bit output is passed in 32 bits.
    seeds = [it.float() if it.dtype == torch.float16 else it for it in seeds]
    found = _run(_gradient(source, wrt), *settings, [*tensors, *seeds])
    by_name = dict(zip(wrt, found, strict=True))
    return None, None, None, [by_name.get(name) for name in names]


# One operator serves all formulas, and takes the text. So a graph that PyTorch has cached or saved
# means the same in any process.
_run = torch.library.custom_op("tunesmith::formula", _compute, mutates_args=(), device_types="cpu")
_run.register_fake(_shapes)
_run.register_autograd(_backward, setup_context=_save)


def op(
    source: str, *, threads: int | None = None, db: FilePath | None = None
) -> Callable[..., Any]:
    """A differentiable operator on CPU tensors, which also works under `torch.compile`.

    It takes the formula's arguments in order or by name, and returns its output or a tuple of them.
    """
    path = None if db is None else str(db)
    names, _ = _compiled(_Key(source, threads, path))[1].formula_names()

    def call(*positional: torch.Tensor, **named: torch.Tensor) -> Any:
        rest = names[len(positional) :]
        if len(positional) > len(names) or sorted(named) != sorted(rest):
            raise RefusedError(f"expected one tensor for each of {', '.join(names)}")
        outputs = _run(source, threads, path, [*positional, *(named[name] for name in rest)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call
