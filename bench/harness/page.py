"""Markdown tables, and their places in docs/performance.md."""

import os
import platform
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from .contestants import BenchmarkError, binary, execute
from .settings import BENCH

PAGE = BENCH.parent / "docs" / "performance.md"

Row = Sequence[object]


def table(header: Row, rows: Sequence[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def conditions(command: str, rounds: int) -> str:
    """What a reader needs to repeat a measurement."""
    return (
        f"Measured on {datetime.now(UTC):%Y-%m-%d} with `{command}`, {rounds} rounds. "
        f"{cpu_name()}, {len(os.sched_getaffinity(0))} logical CPUs.\n"
        f"{execute(binary(), '--version').strip()}, ONNX Runtime {version('onnxruntime')}, "
        f"OpenVINO {version('openvino')}."
    )


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def rewrite(section: str, markdown: str) -> None:
    """Replaces what stands between the section's two markers."""
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchmarkError(f"{PAGE} lacks `{begin}` followed by `{end}`")
    PAGE.write_text(f"{before}{begin}\n\n{markdown}\n\n{end}{after}", encoding="utf-8")
