"""Measures candidates on a Ray cluster, through one relay process for each node's worker."""

import os
import subprocess
import sys
from importlib import import_module
from typing import Any

from tunesmith._command import command
from tunesmith._errors import RefusedError

_ENTRY = "from tunesmith._ray import relay; relay()"
# How the tuner's first request starts if its target is a GPU.
_OPENS_A_GPU = b'{"open":'


class RayRunner:
    """A `runner` for `tune` that starts a worker on each node with CPUs. It needs the `ray` extra.

    Each node needs this release of Tunesmith. Tuning is for the device of the first node that
    answers, and nodes of another kind are left out. For a GPU target, each worker reserves a GPU.

    Args:
        address: The cluster's address, as `ray.init` takes it.
        resource: Uses only the nodes that have this custom resource.
    """

    def __init__(self, address: str = "auto", *, resource: str = "CPU") -> None:
        self.address, self.resource = address, resource

    def commands(self) -> list[list[str]]:
        """Returns the command line of a relay for each live node that has the resource."""
        ray = _import_ray()
        was_connected = ray.is_initialized()
        if not was_connected:
            _connect(self.address)
        try:
            nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get(self.resource)]
        finally:
            if not was_connected:
                ray.shutdown()
        if not nodes:
            raise RefusedError(f"no node at {self.address} has the resource `{self.resource}`")
        start = [sys.executable, "-P", "-c", _ENTRY, self.address]
        return [[*start, node] for node in sorted(node["NodeID"] for node in nodes)]


def _import_ray() -> Any:
    try:
        return import_module("ray")
    except ModuleNotFoundError as error:
        raise RefusedError("RayRunner needs Ray: pip install 'tunesmith[ray]'") from error


def _connect(address: str) -> None:
    _import_ray().init(address, log_to_driver=False, logging_level="ERROR")


class _Actor:
    """Runs the worker as a child process, so that a crashing candidate cannot crash the actor."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self.worker = subprocess.Popen([*command(), "worker"], stdin=pipe, stdout=pipe)

    def exchange(self, request: bytes) -> bytes:
        """Sends a request to the worker and returns its reply, which is empty if it has exited."""
        assert self.worker.stdin is not None
        assert self.worker.stdout is not None
        self.worker.stdin.write(request)
        self.worker.stdin.flush()
        return self.worker.stdout.readline()


def relay() -> None:
    """Forwards lines between the tuner, on standard input and output, and one node's worker.

    Ray ends the actor when this process exits, and the worker exits with the actor.
    """
    address, node = sys.argv[1:]
    # Redirect standard output to standard error, so that Ray's logs cannot reach the tuner.
    tuner = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _connect(address)
    ray, strategies = _import_ray(), import_module("ray.util.scheduling_strategies")
    on_node = strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    actors = ray.remote(_Actor)
    actor, request = actors.options(num_cpus=1, scheduling_strategy=on_node).remote(), b""
    while reply := ray.get(actor.exchange.remote(request)):
        tuner.write(reply)
        tuner.flush()
        if not (request := sys.stdin.buffer.readline()):
            break
        if request.startswith(_OPENS_A_GPU):
            # Ray hides the GPUs from an actor that has not asked for one.
            ray.kill(actor)
            actor = actors.options(num_cpus=1, num_gpus=1, scheduling_strategy=on_node).remote()
            ray.get(actor.exchange.remote(b""))
