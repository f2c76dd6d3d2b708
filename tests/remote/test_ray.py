"""Tuning on a real two-node Ray cluster, with a worker killed midway."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from remote import PRODUCT, TRIALS, raise_loopback, run_isolated, trials_on_record, wait_for

import tunesmith


def test_tuning_on_ray_survives_a_killed_worker(database):
    if not find_spec("ray"):
        pytest.skip("ray is not installed")
    run_isolated(__file__, database, RAY_USAGE_STATS_ENABLED="0")
    assert trials_on_record(database) == TRIALS


def workers():
    """The workers' process ids. In this namespace, /proc has only this test's processes."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (folder / "cmdline").read_bytes().endswith(b"\0worker\0"):
                found.append(int(folder.name))
        except OSError:
            continue
    return sorted(found)


def main(database):
    raise_loopback()
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    head = node | {"include_dashboard": False}
    cluster = import_module("ray.cluster_utils").Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(**node)
    runner = tunesmith.RayRunner(cluster.address)

    def kill_one():
        wait_for(lambda: trials_on_record(database) and len(workers()) == 2)
        assert trials_on_record(database) < TRIALS
        os.kill(workers()[0], signal.SIGKILL)

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_one)
        formula = tunesmith.compile(PRODUCT, threads=1, db=database)
        assert tunesmith.tune(formula, trials=TRIALS, runner=runner).trials == TRIALS
        killed.result()
    wait_for(lambda: not workers())


if __name__ == "__main__":
    main(sys.argv[1])
