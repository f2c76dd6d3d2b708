"""What one run of the benchmarks was asked for, and where its files go."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
WORK = BENCH / ".work"


@dataclass(frozen=True)
class Settings:
    threads: list[int]
    rounds: int
    strategies: list[str]
    seeds: int
    model_budget: str
    quantized_budget: str
    variant_budget: str
    search_budget: str
    operator_budget: str
    large_budget: str
    against: str
    """The earlier commit to compare with."""
    cases: list[str]
    """The names of the cases to measure. An empty list means all."""
    publishes: bool
    """Whether the docs are rewritten."""
    scratch: Path
    """An empty folder, removed after the run, so that every database starts out missing."""

    def chosen(self, cases: Iterable[str]) -> list[str]:
        return [case for case in cases if not self.cases or case in self.cases]
