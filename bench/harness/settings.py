"""What one run of the benchmarks was asked for, and where its files go."""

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
    search_budget: str
    operator_budget: str
    scratch: Path
    """An empty folder, removed after the run, so that every database starts out missing."""
