"""Cutting a failing graph down to the nodes that it needs to fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from growth import Case, reads


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    while smaller := next(filter(fails, simpler(case)), None):
        case = smaller
    return case


def simpler(case: Case) -> Iterator[Case]:
    if len(case.outputs) > 1:
        for output in case.outputs:
            yield pruned(replace(case, outputs=[output]))
        for output in case.outputs:
            yield pruned(replace(case, outputs=[name for name in case.outputs if name != output]))
    for node in case.nodes:
        # Remove the node. Its results become inputs, and if one of them was an output, the node's
        # operands become outputs instead.
        rest = [other for other in case.nodes if other is not node]
        made = {name for other in rest for name in other.output}
        handed_on = reads(node) if set(node.output) & set(case.outputs) else []
        outputs = [name for name in dict.fromkeys(case.outputs + handed_on) if name in made]
        if outputs:
            yield pruned(replace(case, nodes=rest, outputs=outputs))


def pruned(case: Case) -> Case:
    needed, kept = set(case.outputs), []
    for node in reversed(case.nodes):
        if needed & set(node.output):
            needed.update(reads(node))
            kept.append(node)
    return replace(case, nodes=kept[::-1])
