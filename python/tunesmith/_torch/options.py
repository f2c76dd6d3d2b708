"""The `options` that `torch.compile` passes to this back end."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from tunesmith._errors import RefusedError
from tunesmith._settings import FilePath, Settings


@dataclass(frozen=True)
class Options:
    budget: float = 0
    fallback: bool = True
    hash_weights: bool = True
    threads: int | None = None
    db: FilePath | None = None
    exact: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise RefusedError(f"the option `{name}` is unknown; use {', '.join(known)}")
        options = cls(**given)
        # Check `threads` now. Later, its error would be mistaken for an unsupported graph.
        Settings(threads=options.threads)
        return options
