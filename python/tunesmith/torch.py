"""Formulas as differentiable PyTorch operators."""

import json
from collections.abc import Callable, Mapping, Sequence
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
class _Compiled:
    formula: _formula.Formula
    model: _native.Model
    arguments: list[str]
    dims: dict[str, int]


@cache
def _compiled(source: str, settings: str) -> _Compiled:
    """`settings` holds the keywords of `op` as JSON, since an operator takes only plain values."""
    model, keywords = _native.Model.from_formula(source), json.loads(settings)
    arguments, own_dims = model.formula_names()
    # A gradient may not need all of its formula's dimensions.
    dims = {name: size for name, size in keywords.pop("dims").items() if name in own_dims}
    return _Compiled(_formula.compile(source, dims=dims, **keywords), model, arguments, dims)


_gradient = cache(_formula.grad)


def _compute(source: str, settings: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    compiled = _compiled(source, settings)
    arrays = (tensor.detach().numpy() for tensor in tensors)
    results = compiled.formula(**dict(zip(compiled.arguments, arrays, strict=True)))
    return [torch.from_numpy(it) for it in (results if isinstance(results, tuple) else [results])]


def _shapes(source: str, settings: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    compiled = _compiled(source, settings)
    shapes = [[int(size) for size in tensor.shape] for tensor in tensors]
    outputs = compiled.model.formula_outputs(shapes, compiled.dims)
    return [tensors[0].new_empty(shape, dtype=_DTYPES[dtype]) for dtype, shape in outputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    *ctx.key, tensors = inputs
    ctx.is_float = [tensor.is_floating_point() for tensor in output]
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, adjoints: list[torch.Tensor]) -> tuple[Any, ...]:
    (source, settings), tensors = ctx.key, ctx.saved_tensors
    names = _compiled(source, settings).arguments
    wrt = tuple(name for name, it in zip(names, ctx.needs_input_grad[2], strict=True) if it)
    seeds = [it for it, is_float in zip(adjoints, ctx.is_float, strict=True) if is_float]
    # The adjoint of a 16-bit output is passed in 32 bits.
    seeds = [it.float() if it.dtype == torch.float16 else it for it in seeds]
    found = _run(_gradient(source, wrt), settings, [*tensors, *seeds])
    by_name = dict(zip(wrt, found, strict=True))
    return None, None, [by_name.get(name) for name in names]


# One operator serves all formulas, and takes the text. So a graph that PyTorch has cached or saved
# means the same in any process.
_run = torch.library.custom_op("tunesmith::formula", _compute, mutates_args=(), device_types="cpu")
_run.register_fake(_shapes)
_run.register_autograd(_backward, setup_context=_save)


def op(
    source: str,
    *,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    db: FilePath | None = None,
) -> Callable[..., Any]:
    """A differentiable operator on CPU tensors, which also works under `torch.compile`.

    It takes the formula's arguments in order or by name, and returns its output or a tuple of them.
    """
    keywords = {"dims": dict(dims or {}), "threads": threads, "db": None if db is None else str(db)}
    settings = json.dumps(keywords, default=int)
    names = _compiled(source, settings).arguments

    def call(*positional: torch.Tensor, **named: torch.Tensor) -> Any:
        rest = names[len(positional) :]
        if len(positional) > len(names) or sorted(named) != sorted(rest):
            raise RefusedError(f"expected one tensor for each of {', '.join(names)}")
        outputs = _run(source, settings, [*positional, *(named[name] for name in rest)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call
