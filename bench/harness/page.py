"""Markdown tables, and their places in the docs."""

import platform
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from .contestants import BenchmarkError, execute
from .cpu import all_threads, cpu_info
from .settings import BENCH
from .tunesmith import binary, device

# Each section's table stands between two markers in one of these.
PAGES = [
    BENCH.parent / "docs" / "performance.md",
    BENCH / "results.md",
    BENCH / "lab" / "README.md",
]

Row = Sequence[object]


def table(header: Row, rows: Sequence[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(map(markdown_row, lines))


def markdown_row(row: Row) -> str:
    return f"| {' | '.join(map(str, row))} |"


def announced(row: Row) -> Row:
    """Prints a row as progress and returns it, since its table may take many minutes to finish."""
    print(markdown_row(row), file=sys.stderr)
    return row


def conditions(command: str, rounds: int, peers: Sequence[str]) -> str:
    """The date, command, machine and versions that a reader needs to repeat a measurement."""
    cpu = cpu_info("model name") or platform.machine()
    return (
        f"Measured on {datetime.now(UTC):%Y-%m-%d} with `{command}`, {rounds} rounds. "
        f"{cpu} (`{device()}`), {all_threads()} logical CPUs.\n"
        f"{', '.join([execute(binary(), '--version').strip(), *peers])}."
    )


def markers(section: str) -> tuple[str, str]:
    return f"<!-- begin {section} -->", f"<!-- end {section} -->"


def page_of(section: str) -> Path:
    """The page that holds the section's table."""
    begin, _ = markers(section)
    pages = [page for page in PAGES if begin in page.read_text(encoding="utf-8")]
    if len(pages) != 1:
        raise BenchmarkError(f"`{begin}` must be in exactly one of {', '.join(map(str, PAGES))}")
    return pages[0]


def rewrite(section: str, markdown: str) -> None:
    """Replaces what stands between the section's two markers."""
    page, (begin, end) = page_of(section), markers(section)
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchmarkError(f"{page} lacks `{begin}` followed by `{end}`")
    page.write_text(f"{before}{begin}\n\n{markdown}\n\n{end}{after}", encoding="utf-8")
