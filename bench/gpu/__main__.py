"""Checks CUDA's answers against the CPU's, tunes, and times beside the peers that are installed.

The report and the measurements are written to the folder after every step.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .cases import CHECKS, NETWORKS, PRODUCTS, TIMED, Check, product_formula
from .libraries import find
from .product import CUDA, CommandError, Tunesmith, output_of

PEERS = {"cuDNN and cuBLAS": "nvidia", "PyTorch": "pytorch"}
# The share of the time that each peer may take.
PEER_SHARE = 0.1
# The seconds that are kept for each tuned case, to check and time it.
AFTER_TUNING = 8
# A network gets this many times the tuning that a product does.
NETWORK_WEIGHT = 6
NETWORK_TOLERANCE = 1e-4


@dataclass
class Report:
    folder: Path
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    has_failed: bool = False

    def add(self, case: str, **facts: Any) -> None:
        self.rows.setdefault(case, {}).update(facts)
        shown = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in facts.items())
        print(f"{case}: {', '.join(shown)}", flush=True)
        (self.folder / "report.json").write_text(json.dumps(self.rows, indent=1))

    def fail(self, case: str, why: object) -> None:
        self.has_failed = True
        self.add(case, failure=str(why))

    def add_error(self, case: str, kind: str, error: float, tolerance: float) -> None:
        self.add(case, **{kind: error})
        # A NaN must fail too.
        if not error <= tolerance:
            self.fail(case, f"its error is over {tolerance}")


def source_of(case: str, scratch: Path) -> str:
    if case in NETWORKS:
        return f"zoo:{case}"
    path = scratch / f"{case}.te"
    path.write_text(CHECKS[case].formula if case in CHECKS else product_formula(PRODUCTS[case]))
    return str(path)


def check(case: str, kind: str, tunesmith: Tunesmith, report: Report) -> None:
    _, options, tolerance = CHECKS.get(case, Check("", (), NETWORK_TOLERANCE))
    error = tunesmith.error(source_of(case, tunesmith.scratch), *options)
    report.add_error(case, kind, error, tolerance)


def time_peers(cases: list[str], seconds: float, report: Report) -> dict[str, dict[str, float]]:
    """Each peer has its own process, so that it can neither crash this one nor hold the GPU."""
    times = {}
    for peer, module in PEERS.items():
        words: list[object] = [sys.executable, "-m", f"{__package__}.{module}", *cases]
        try:
            times[peer] = json.loads(output_of(words, time.monotonic() + seconds))
            report.add(peer, timed=list(times[peer]))
        except CommandError as error:
            report.add(peer, skipped=str(error))
    return times


def tune_and_time(
    case: str, seconds: float, peers: dict[str, float], tunesmith: Tunesmith, report: Report
) -> None:
    source = source_of(case, tunesmith.scratch)
    tuning = tunesmith.report("tune", source, *CUDA, "--budget", f"{seconds:.1f}s")
    tunesmith.call("db", "export", report.folder / "measurements.jsonl")
    report.add(case, seconds=tuning["seconds"], trials=tuning["trials"], failed=tuning["failures"])
    check(case, "tuned_error", tunesmith, report)
    untuned = replace(tunesmith, database=tunesmith.scratch / "empty.db")
    before, after = (it.report("bench", source, *CUDA) for it in (untuned, tunesmith))
    ours = after["device_ms"]
    report.add(case, untuned_ms=before["device_ms"], kernels_ms=ours, call_ms=after["median_ms"])
    for peer, theirs in peers.items():
        report.add(case, **{f"{peer} ms": theirs, f"× {peer}": theirs / ours})


def run(cases: list[str], tunesmith: Tunesmith, report: Report) -> None:
    peer_seconds = PEER_SHARE * (tunesmith.deadline - time.monotonic())
    for case in cases:
        try:
            check(case, "error", tunesmith, report)
        except CommandError as error:
            report.fail(case, error)
    timed = [case for case in cases if case in TIMED and "failure" not in report.rows[case]]
    peers = time_peers(timed, peer_seconds, report) if timed else {}
    weights = [NETWORK_WEIGHT if case in NETWORKS else 1 for case in timed]
    for at, case in enumerate(timed):
        left = tunesmith.deadline - time.monotonic() - AFTER_TUNING * len(timed[at:])
        seconds = max(left * weights[at] / sum(weights[at:]), 1)
        theirs = {peer: times[case] for peer, times in peers.items() if case in times}
        try:
            tune_and_time(case, seconds, theirs, tunesmith, report)
        except CommandError as error:
            report.fail(case, error)


def main() -> None:
    parser, every_case = argparse.ArgumentParser("bench/check-gpu"), [*CHECKS, *TIMED]
    parser.description = __doc__
    parser.add_argument("binary", type=Path, help="a release build of tunesmith")
    parser.add_argument("folder", type=Path, help="where the report and the measurements go")
    parser.add_argument("--seconds", type=float, default=570, help="for everything (default: 570)")
    parser.add_argument("--cases", nargs="+", choices=every_case, default=every_case)
    arguments = parser.parse_args()
    deadline, report = time.monotonic() + arguments.seconds, Report(arguments.folder)
    report.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        os.environ["TUNESMITH_CACHE"] = f"{scratch}/cache"
        database = report.folder / "tuning.db"
        tunesmith = Tunesmith(arguments.binary.resolve(), database, Path(scratch), deadline)
        missing = dict(tunesmith.report("doctor")["unavailable"])
        if "cuda" in missing and (nvrtc := find("nvrtc", range(12, 14))):
            os.environ["TUNESMITH_NVRTC"] = nvrtc
            missing = dict(tunesmith.report("doctor")["unavailable"])
        if "cuda" in missing:
            sys.exit(missing["cuda"])
        (report.folder / "machine.txt").write_text(tunesmith.call("doctor"))
        run(arguments.cases, tunesmith, report)
    sys.exit(report.has_failed)


if __name__ == "__main__":
    main()
