"""Sentences for the user, each logged once in a process."""

import logging
import re
from functools import lru_cache

_logger = logging.getLogger("tunesmith")

# Advice about speed, which changes no answer. Python shows it only to those who ask.
_ADVICE = re.compile(r"nothing is tuned|are not tuned yet|for another thread count")


@lru_cache(maxsize=4096)
def tell(notice: str) -> None:
    _logger.log(logging.INFO if _ADVICE.search(notice) else logging.WARNING, "%s", notice)
