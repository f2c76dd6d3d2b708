"""Tuning on a real two-node Ray cluster, with a worker killed midway."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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


@pytest.mark.parametrize("target", ["opencl"], indirect=True)
def test_a_worker_for_a_gpu_reserves_one(database, target):
    if not find_spec("ray"):
        pytest.skip("ray is not installed")
    run_isolated(__file__, database, target, RAY_USAGE_STATS_ENABLED="0")
    assert trials_on_record(database) == 3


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


def start_cluster():
    """Two nodes, of which the second says that it has a GPU."""
    raise_loopback()
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    head = node | {"include_dashboard": False, "num_gpus": 0}
    cluster = import_module("ray.cluster_utils").Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(**node, num_gpus=1)
    return tunesmith.RayRunner(cluster.address)


def tune_on_gpu(runner, database, target):
    def has_gpu(worker):
        with suppress(OSError):
            return b"CUDA_VISIBLE_DEVICES=0\0" in Path(f"/proc/{worker}/environ").read_bytes()

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(wait_for, lambda: any(map(has_gpu, workers())))
        formula = tunesmith.compile(PRODUCT, target=target, db=database)
        assert tunesmith.tune(formula, trials=3, runner=runner).trials == 3
        seen.result()


def tune_and_kill_a_worker(runner, database):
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
    scenario = tune_on_gpu if sys.argv[2:] else tune_and_kill_a_worker
    scenario(start_cluster(), *sys.argv[1:])
