"""The steps before a formula is timed: saving its inputs, tuning it and checking the outputs."""

from dataclasses import dataclass

from .arrays import Arrays
from .contestants import Contestant, Workload
from .formulas import Formula
from .method import Entry, check
from .settings import Settings
from .tunesmith import Tunesmith, tune


@dataclass(frozen=True)
class Problem:
    """A formula on a number of threads, with its inputs saved and its outputs known."""

    workload: Workload
    reference: Arrays
    settings: Settings

    @classmethod
    def of(cls, formula: Formula, threads: int, settings: Settings) -> "Problem":
        inputs, reference = formula.save(settings.scratch)
        return cls(Workload(formula.source, inputs, threads), reference, settings)

    def error(self, contestant: Contestant) -> float:
        return check(contestant, self.workload, self.reference, self.settings.scratch)

    def checked(self, contestant: Contestant) -> Entry:
        self.error(contestant)
        return contestant, self.workload

    def tune(self, *options: str, budget: str | None = None) -> Tunesmith:
        budget = budget or self.settings.operator_budget
        return tune(self.workload, budget, self.settings.scratch, *options).winner
