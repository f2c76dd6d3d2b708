"""Helpers for the tests of remote workers. Each test reruns its own file in new namespaces."""

import fcntl
import os
import socket
import sqlite3
import struct
import subprocess
import sys
import time
from contextlib import closing

import pytest

PRODUCT = "def f(A: f32[96, 96], B: f32[96, 96]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }"
TRIALS = 3000

# The namespaces have only a loopback network, and every process in them ends with the script.
ISOLATE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def run_isolated(script, *arguments, **environment):
    if subprocess.run(["sh", "-c", '"$@" true', "sh", *ISOLATE], check=False).returncode:
        pytest.skip("it needs `unshare`, and a kernel that lets users make namespaces")
    command = [*ISOLATE, sys.executable, script, *arguments]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=400)


def raise_loopback():
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def trials_on_record(database):
    query = "SELECT count(DISTINCT schedule) FROM trials WHERE failure IS NOT 'crash'"
    try:
        with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
            return connection.execute(query).fetchone()[0]
    except sqlite3.OperationalError:
        return 0
