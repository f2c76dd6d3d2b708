"""Measure Tunesmith beside its peers, print the tables and rewrite them in the docs."""

import argparse
import shlex
import sys
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from . import page
from .contestants import BenchmarkError
from .method import FEWEST_ROUNDS
from .releases import release
from .sections import (
    ablation,
    avx2,
    bandwidth,
    blocks,
    budgets,
    classical,
    contention,
    contractions,
    convolutions,
    coordinator,
    endurance,
    export,
    formulas,
    generation,
    growth,
    language,
    libraries,
    matmuls,
    maxplus,
    models,
    networks,
    opencl,
    optimized,
    provider,
    quantized,
    ranges,
    recorded,
    regression,
    representations,
    search,
    serving,
    shapes,
    shipped,
    startup,
    study,
    tvm,
    untuned,
    upgrades,
    vision,
)
from .settings import Settings

# Each section's module, and the peers whose versions are printed under its tables.
SECTIONS = {
    "networks": (networks, ["ONNX Runtime", "OpenVINO", "ncnn"]),
    "serving": (serving, ["ONNX Runtime", "OpenVINO"]),
    "ablation": (ablation, []),
    "models": (models, ["ONNX Runtime", "OpenVINO"]),
    "vision": (vision, ["ONNX Runtime", "OpenVINO"]),
    "quantized": (quantized, ["ONNX Runtime", "OpenVINO"]),
    "blocks": (blocks, ["ONNX Runtime", "OpenVINO"]),
    "optimized": (optimized, ["ONNX Runtime"]),
    "language": (language, ["ONNX Runtime", "llama-cpp-python"]),
    "classical": (classical, ["ONNX Runtime"]),
    "libraries": (libraries, ["ONNX Runtime"]),
    "recorded": (recorded, []),
    "provider": (provider, ["ONNX Runtime"]),
    "startup": (startup, ["ONNX Runtime"]),
    "shapes": (shapes, ["ONNX Runtime"]),
    "generation": (generation, ["ONNX Runtime"]),
    "ranges": (ranges, []),
    "search": (search, []),
    "coordinator": (coordinator, []),
    "convolutions": (convolutions, ["ONNX Runtime", "OpenVINO"]),
    "matmuls": (matmuls, ["OpenBLAS", "MKL"]),
    "contractions": (contractions, ["OpenBLAS"]),
    "bandwidth": (bandwidth, ["PyTorch"]),
    "avx2": (avx2, []),
    "maxplus": (maxplus, []),
    "formulas": (formulas, ["PyTorch", "Numba"]),
    "untuned": (untuned, ["ONNX Runtime"]),
    "study": (study, []),
    "representations": (representations, []),
    "budgets": (budgets, []),
    "tvm": (tvm, ["TVM"]),
    "shipped": (shipped, []),
    "upgrades": (upgrades, []),
    "regression": (regression, []),
    "growth": (growth, []),
    "endurance": (endurance, []),
    "contention": (contention, []),
    "export": (export, []),
    "opencl": (opencl, ["CLBlast"]),
}
ON_REQUEST = ("vision", "tvm", "opencl", "regression")
BY_DEFAULT = [name for name in SECTIONS if name not in ON_REQUEST]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", default=BY_DEFAULT, metavar="SECTION", help="what to measure")
    add("--cases", type=names, default=[], help="only these, separated by commas; only prints")
    add("--threads", type=counts, default="1,2", help="thread counts, separated by commas")
    add("--rounds", type=count, default=FEWEST_ROUNDS, help="fewer than the default only print")
    add("--model-budget", default="120s", help="for each tuning of a whole network")
    add("--quantized-budget", default="30s", help="for each tuning of a quantized model")
    add("--variant-budget", default="60s", help="for a network under other options or shapes")
    add("--search-budget", default="5s", help="for each seed of each search strategy")
    add("--operator-budget", default="20s", help="for each convolution, product, example or length")
    add("--large-budget", default="60s", help=f"for each tuning of {matmuls.LARGE}")
    add("--against", default="HEAD", help="the earlier commit, for the section `regression`")
    add("--seeds", type=count, default=5, help="tunings for each search strategy")
    add("--genetic", action="store_true", help="compare genetic search too")
    add("--print-only", action="store_true", help="leave the docs as they are")
    arguments = parser.parse_intermixed_args()
    for section in arguments.sections:
        if section not in SECTIONS:
            parser.error(f"no section `{section}`: choose from {', '.join(SECTIONS)}")
    known = dict.fromkeys(case for name in arguments.sections for case in SECTIONS[name][0].CASES)
    for case in arguments.cases:
        if case not in known:
            parser.error(f"no case `{case}`: choose from {', '.join(known)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    command = shlex.join(["bench/run", *sys.argv[1:]])
    publish = arguments.rounds >= FEWEST_ROUNDS and not (arguments.print_only or arguments.cases)
    failed = []
    with TemporaryDirectory(prefix="tunesmith-bench-") as scratch:
        settings = Settings(
            threads=arguments.threads,
            rounds=arguments.rounds,
            strategies=["anneal", "genetic"] if arguments.genetic else ["anneal"],
            seeds=arguments.seeds,
            model_budget=arguments.model_budget,
            quantized_budget=arguments.quantized_budget,
            variant_budget=arguments.variant_budget,
            search_budget=arguments.search_budget,
            operator_budget=arguments.operator_budget,
            large_budget=arguments.large_budget,
            against=arguments.against,
            cases=arguments.cases,
            publishes=publish,
            scratch=Path(scratch),
        )
        for section in arguments.sections:
            try:
                run(section, settings, command)
            except Exception as error:
                # Report the failure and go on, since the other sections may still succeed.
                if not isinstance(error, BenchmarkError | OSError):
                    traceback.print_exc()
                print(f"error in {section}: {error}", file=sys.stderr)
                failed.append(section)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


def run(section: str, settings: Settings, command: str) -> None:
    module, peers = SECTIONS[section]
    if not settings.chosen(module.CASES):
        return
    start = time.monotonic()
    conditions = page.conditions(command, settings.rounds, [*map(release, peers)])
    markdown = f"{module.measure(settings)}\n\n{conditions}"
    print(f"## {section}\n\n{markdown}\n", flush=True)
    print(f"{section} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if settings.publishes and not getattr(module, "ONLY_PRINTS", False):
        page.rewrite(section, markdown)


if __name__ == "__main__":
    main()
