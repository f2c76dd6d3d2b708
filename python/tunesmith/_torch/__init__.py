"""`torch.compile(model, backend="tunesmith")`, which PyTorch finds through an entry point."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from tunesmith._errors import RefusedError
from tunesmith._torch.export import export
from tunesmith._torch.options import Options
from tunesmith._torch.program import Program
from tunesmith._torch.signature import Signature


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Sequence[Any]]:
    """Returns a function that runs `graph`. `mode` is for PyTorch's own compiler, so is ignored."""
    return _Compiled(graph, example_inputs, Options.parse(options or {})).run


class _Compiled:
    """One of Dynamo's graphs. It is exported on its first call, when Dynamo is done tracing."""

    def __init__(
        self, graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Options
    ) -> None:
        self._graph, self._options = graph, options
        self._signature = Signature(graph, example_inputs)
        self._programs: dict[Hashable, list[Program]] = {}
        self._refused = False

    def run(self, *arguments: Any) -> Sequence[Any]:
        results: Sequence[Any]
        if self._refused:
            results = self._graph(*arguments)
            return results
        try:
            return self._find_program(arguments).run(arguments)
        except RefusedError as error:
            if not self._options.fallback:
                raise
            # Run the graph before giving up on it. If the arguments are at fault, PyTorch raises
            # its own error here, and later calls still use Tunesmith.
            results = self._graph(*arguments)
            self._refused = True
            self._programs.clear()
            warnings.warn(f"Tunesmith leaves a graph to PyTorch: {error}", stacklevel=2)
            return results

    def _find_program(self, arguments: Sequence[Any]) -> Program:
        """Returns an export that is valid for these arguments, making a new one if none is."""
        signature = self._signature
        if signature.refusal:
            raise RefusedError(signature.refusal)
        programs = self._programs.setdefault(signature.constants(arguments), [])
        for program in programs:
            if program.accepts(arguments):
                return program
        if sum(map(len, self._programs.values())) >= torch._dynamo.config.recompile_limit:
            raise RefusedError("it has had to be exported again for too many sizes or numbers")
        program = Program(export(self._graph, signature, arguments), signature, self._options)
        programs.append(program)
        return program
