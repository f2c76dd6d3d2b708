"""Finds a graph's effects on PyTorch's global state, which an ONNX model cannot express."""

import re
from collections.abc import Iterator

import torch

# Matches names like `manual_seed`, `set_default_dtype` and `_set_deterministic_algorithms`.
_SETTER = re.compile(r"_?set_\w+|(manual_)?seed")


def final_grad_mode(graph: torch.fx.GraphModule) -> bool | None:
    """Whether the graph leaves gradients enabled, or None if it never sets the mode."""
    modes = [node.args[0] for node in _calls(graph) if node.target is torch._C._set_grad_enabled]
    return bool(modes[-1]) if modes else None


def find_setter(graph: torch.fx.GraphModule) -> str | None:
    """The name of a function in the graph that changes global state other than the grad mode."""
    for node in _calls(graph):
        name = getattr(node.target, "__name__", "")
        if _SETTER.fullmatch(name) and node.target is not torch._C._set_grad_enabled:
            return name
    return None


def draws_random_numbers(exported: torch.fx.GraphModule) -> bool:
    """Whether the graph uses PyTorch's random generator, whose draws Tunesmith cannot reproduce."""
    return any(map(_draws, _calls(exported)))


def _draws(node: torch.fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    parameters = node.target._schema.arguments
    given = {parameter.name: parameter.default_value for parameter in parameters}
    given |= dict(zip(given, node.args, strict=False)) | node.kwargs
    # Dropout, attention and recurrent layers have the tag even where they drop nothing.
    switches = ["train", "training", "dropout_p", "dropout", *(["p"] if "train" in given else [])]
    return not any(given.get(name) == 0 for name in switches)


def _calls(graph: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    """Yields every function call. Calls in the bodies of branches and loops come first."""
    for module in reversed(list(graph.modules())):
        if isinstance(module, torch.fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")
