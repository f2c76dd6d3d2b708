"""Logs warnings and advice for the user, each message once per process."""

import logging
import re
from functools import lru_cache

logger = logging.getLogger("tunesmith")

# These notices affect only speed, so they are logged as INFO, which Python hides by default.
_ADVICE = re.compile(r"nothing is tuned|are not tuned yet|for another thread count")


@lru_cache(maxsize=4096)
def log_once(notice: str) -> None:
    logger.log(logging.INFO if _ADVICE.search(notice) else logging.WARNING, "%s", notice)
