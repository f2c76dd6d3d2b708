"""Runs a command, and prints its seconds and its peak memory in bytes.

A child's peak includes its parent's memory, so the harness starts commands from this small process.
"""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
