"""What a graph does to PyTorch's global state, of which an ONNX model knows nothing."""

import re
from collections.abc import Iterator

import torch

# Such as `manual_seed`, `set_default_dtype` and `_set_deterministic_algorithms`.
_SETTER = re.compile(r"_?set_\w+|(manual_)?seed")


def final_grad_mode(graph: torch.fx.GraphModule) -> bool | None:
    """Whether the graph leaves gradients enabled, if it has a say in that."""
    modes = [node.args[0] for node in _calls(graph) if node.target is torch._C._set_grad_enabled]
    return bool(modes[-1]) if modes else None


def find_setter(graph: torch.fx.GraphModule) -> str | None:
    """The name of a function that changes any other state, if the graph calls one."""
    for node in _calls(graph):
        name = getattr(node.target, "__name__", "")
        if _SETTER.fullmatch(name) and node.target is not torch._C._set_grad_enabled:
            return name
    return None


def draws_random_numbers(exported: torch.fx.GraphModule) -> bool:
    """Only PyTorch's own generator gives the numbers that its seed stands for."""
    return any(map(_draws, _calls(exported)))


def _draws(node: torch.fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    parameters = node.target._schema.arguments
    given = {own.name: own.default_value for own in parameters}
    given |= dict(zip(given, node.args, strict=False)) | node.kwargs
    # Dropout, attention and recurrent layers have the tag even where they drop nothing.
    switches = ["train", "training", "dropout_p", "dropout", *(["p"] if "train" in given else [])]
    return not any(given.get(name) == 0 for name in switches)


def _calls(graph: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    """Those in the bodies of branches and loops come first."""
    for module in reversed(list(graph.modules())):
        if isinstance(module, torch.fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")
