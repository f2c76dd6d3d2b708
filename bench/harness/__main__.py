"""Measure Tunesmith beside its peers, print the tables and rewrite docs/performance.md."""

import argparse
import shlex
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import page
from .contestants import BenchmarkError
from .method import FEWEST_ROUNDS
from .sections import convolutions, maxplus, resnet18, search
from .settings import Settings

SECTIONS = {
    "resnet18": resnet18.measure,
    "search": search.measure,
    "convolutions": convolutions.measure,
    "maxplus": maxplus.measure,
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", default=list(SECTIONS), metavar="SECTION", help="what to measure")
    add("--threads", type=counts, default="1,2", help="thread counts, separated by commas")
    add("--rounds", type=count, default=FEWEST_ROUNDS, help="fewer than the default only print")
    add("--model-budget", default="120s", help="for each tuning of ResNet-18")
    add("--search-budget", default="5s", help="for each seed of each search strategy")
    add("--operator-budget", default="10s", help="for each convolution and matrix product")
    add("--seeds", type=count, default=5, help="tunings for each search strategy")
    add("--genetic", action="store_true", help="compare genetic search too")
    add("--print-only", action="store_true", help="leave docs/performance.md as it is")
    arguments = parser.parse_intermixed_args()
    for section in arguments.sections:
        if section not in SECTIONS:
            parser.error(f"no section `{section}`: choose from {', '.join(SECTIONS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    command = shlex.join(["bench/run", *sys.argv[1:]])
    conditions = page.conditions(command, arguments.rounds)
    with TemporaryDirectory(prefix="tunesmith-bench-") as scratch:
        settings = Settings(
            threads=arguments.threads,
            rounds=arguments.rounds,
            strategies=["anneal", "genetic"] if arguments.genetic else ["anneal"],
            seeds=arguments.seeds,
            model_budget=arguments.model_budget,
            search_budget=arguments.search_budget,
            operator_budget=arguments.operator_budget,
            scratch=Path(scratch),
        )
        for section in arguments.sections:
            markdown = f"{SECTIONS[section](settings)}\n\n{conditions}"
            print(f"## {section}\n\n{markdown}\n", flush=True)
            if not arguments.print_only and settings.rounds >= FEWEST_ROUNDS:
                page.rewrite(section, markdown)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
