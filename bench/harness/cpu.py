"""What Linux says about this processor."""

import os
import re
from pathlib import Path


def cpu_info(key: str) -> str | None:
    found = re.search(rf"^{key}\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else None


def has_avx512() -> bool:
    flags = (cpu_info("flags") or "").split()
    return all(f"avx512{part}" in flags for part in ("f", "cd", "bw", "dq", "vl"))


def all_threads() -> int:
    return len(os.sched_getaffinity(0))
