"""Hashes the loops and the code of every task of the five networks and MiniLM, untuned.

Untuned schedules follow the processor's caches, so only hashes from one machine compare.
"""

import argparse
import hashlib
import re
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from .contestants import BenchmarkError, execute
from .models import exported
from .sections.networks import CASES
from .tunesmith import binary, built_at

# For each target, the stage that shows its code, and any options that it needs.
TARGETS = {
    "avx512": ["asm"],
    "avx2": ["asm"],
    "neon": ["asm"],
    "c": ["source"],
    "opencl": ["source"],
    "cuda": ["source", "--device", "sm_90"],
}
# Matches the comment above a task, which names its nodes and the origin of its schedule.
HEADING = re.compile(r"^(?:#|//) (.+) \((?:default|run at load|shipped[^)]*)\)$", re.MULTILINE)


def hashes(program: Path | str) -> dict[str, str]:
    """Returns a hash for each task, keyed by the model, the target and the task's first node."""
    minilm, inputs = exported("minilm")
    models: dict[str, list[object]] = {name: [f"zoo:{name}"] for name in CASES}
    models["minilm"] = [minilm, "--inputs", inputs]
    texts: dict[str, str] = defaultdict(str)
    with TemporaryDirectory() as scratch:
        untuned = ("--db", Path(scratch) / "none.db", "--threads", 2)
        for name, model in models.items():
            for target, (code, *options) in TARGETS.items():
                show = (program, "show", *model, *untuned, "--target", target, *options)
                # The loops hold the constants, which a disassembly leaves out.
                for stage in ("loops", code):
                    before, *parts = HEADING.split(execute(*show, "--stage", stage))
                    if before or not parts:
                        raise BenchmarkError(f"the {stage} of {name} do not start with a heading")
                    for nodes, text in zip(parts[::2], parts[1::2], strict=True):
                        texts[f"{name} {target} {nodes.split(', ')[0]}"] += text
    return {task: hashlib.sha256(text.encode()).hexdigest()[:16] for task, text in texts.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/hash-kernels", description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="lists only the tasks that differ")
    commit = parser.parse_args().against
    now = hashes(binary())
    if commit is None:
        print("\n".join(f"{digest} {task}" for task, digest in now.items()))
        return 0
    then = hashes(built_at(commit))
    changed = [task for task in then | now if then.get(task) != now.get(task)]
    print(*changed, f"{len(changed)} of {len(then | now)} tasks differ from {commit}", sep="\n")
    return 1 if changed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(str(error))
