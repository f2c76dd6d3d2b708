"""What tuning gains with no time, a little, and plenty."""

from .. import held_out
from ..contestants import Workload
from ..formulas import matmul
from ..method import alternate, speedup
from ..models import from_zoo
from ..page import Row, announced, table
from ..settings import Settings
from ..tunesmith import nodes_off_the_rule, tune, untuned

NETWORKS = ["resnet18", "mobilenet"]
PRODUCT = "4096x4096x4096"
CASES = [*held_out.LARGE, *NETWORKS, PRODUCT]


def measure(settings: Settings) -> str:
    threads, parts = max(settings.threads), []
    if rows := [layers(name, threads, settings) for name in settings.chosen(held_out.LARGE)]:
        header = ["network", "layers", "whole", "worst layer", "its share", "layers over 1.25"]
        budget = settings.operator_budget
        parts += [f"Untuned time over tuned, with `--budget {budget}` and no shipped winners:"]
        parts += [table(header, rows)]
    if rows := [short_and_long(name, threads, settings) for name in settings.chosen(NETWORKS)]:
        header = ["network", "untuned", settings.search_budget, "nodes off the rule"]
        parts += [f"Speed, as a share of that after {settings.model_budget}:", table(header, rows)]
    if settings.chosen([PRODUCT]):
        source = matmul(PRODUCT, settings.scratch).source
        tuning = tune(Workload(source, source, threads), settings.large_budget, settings.scratch)
        gain = tuning.layers[0]["before_ms"] / tuning.layers[0]["after_ms"]
        spent = f"{tuning.trials} trials in {tuning.seconds:.0f} s"
        parts += [f"A product of {PRODUCT} got {spent}, and became {gain:.2f}× as fast."]
    return "\n\n".join([f"{threads} threads.", *parts])


def layers(name: str, threads: int, settings: Settings) -> Row:
    model = held_out.large(name, settings.scratch)
    workload = Workload(model, model, threads)
    found = tune(workload, settings.operator_budget, settings.scratch, without="shipped").layers
    before, after = (
        [layer[key] * layer["count"] for layer in found] for key in ("before_ms", "after_ms")
    )
    ratios = [(old / new, old / sum(before)) for old, new in zip(before, after, strict=True)]
    (worst, share), over = max(ratios), sum(ratio > 1.25 for ratio, _ in ratios)
    whole = sum(before) / sum(after)
    return announced([name, len(found), f"{whole:.2f}", f"{worst:.2f}", f"{share:.1%}", over])


def short_and_long(name: str, threads: int, settings: Settings) -> Row:
    scratch = settings.scratch
    workload = Workload(*from_zoo(name, scratch), threads)
    short, long = (
        tune(workload, budget, scratch).winner
        for budget in (settings.search_budget, settings.model_budget)
    )
    entries = [(contestant, workload) for contestant in (untuned(scratch), short, long)]
    *others, best = alternate(entries, settings.rounds, 300)
    shares = (f"{speedup(other, best):.1%}" for other in others)
    return announced([name, *shares, nodes_off_the_rule(short)])
