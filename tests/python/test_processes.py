"""Threads, Ctrl-C and `fork`."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import WEIGHT, chain, dense, finish, start

import tunesmith


def test_other_threads_run_during_a_call():
    session = tunesmith.InferenceSession(chain(30), threads=1)
    feeds = {"x0": np.zeros((1024, 1024), np.float32)}
    with ThreadPoolExecutor(1) as pool:
        ticks = [time.monotonic()]
        call = pool.submit(session.run, None, feeds)
        while not call.done():
            time.sleep(0.001)
            ticks.append(time.monotonic())
    assert call.result()
    assert max(np.diff(ticks)) < (ticks[-1] - ticks[0]) / 2


def test_threads_share_a_session():
    session = tunesmith.InferenceSession(dense("batch"))

    def check(number):
        x = np.full((1 + number % 7, 4), number, np.float32)
        np.testing.assert_array_equal(session.run(["product"], {"x": x})[0], x @ WEIGHT)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(400)))


def interrupt(process):
    """Presses Ctrl-C a second after the first line of output, and gives the time to the second."""
    assert process.stdout.readline() == "started\n", finish(process)
    time.sleep(1)
    os.killpg(process.pid, signal.SIGINT)
    pressed = time.monotonic()
    assert process.stdout.readline() == "interrupted\n", finish(process)
    return time.monotonic() - pressed


@pytest.mark.parametrize(
    "call", ["session.run(None, {'x0': x})", "tunesmith.tune('zoo:resnet18', budget=60)"]
)
def test_ctrl_c_raises_keyboard_interrupt(tmp_path, call):
    (tmp_path / "long.onnx").write_bytes(chain(1000))
    (tmp_path / "dense.onnx").write_bytes(dense())
    script = f"""
        import os, signal, numpy as np, tunesmith
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = tunesmith.InferenceSession("long.onnx")
        x = np.zeros((1024, 1024), np.float32)
        try:
            print("started", flush=True)
            {call}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        tunesmith.InferenceSession("dense.onnx").run(None, {{"x": x[:2, :4]}})
        try:
            os.waitpid(-1, os.WNOHANG)
            raise SystemExit("a worker is left")
        except ChildProcessError:
            pass
    """
    process = start(script, tmp_path)
    assert interrupt(process) < 5
    finish(process)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "during a call"])
def test_works_after_fork(tmp_path, busy, threads):
    (tmp_path / "model.onnx").write_bytes(dense("batch"))
    script = f"""
        import os, signal, threading, numpy as np, tunesmith
        session = tunesmith.InferenceSession("model.onnx", threads={threads})
        def check(session, rows):
            (y,) = session.run(["product"], {{"x": np.ones((rows, 4), np.float32)}})
            assert (y == [0.5, 1.5, 2.5]).all()
        check(session, 200_000)
        done = threading.Event()
        def repeat():
            while {busy} and not done.is_set():
                check(session, 200_000)
        threading.Thread(target=repeat, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                check(session, 200_000)
                check(session, 100_000)
                del session
                check(tunesmith.InferenceSession("model.onnx", threads={threads}), 100_000)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            check(session, 200_000)
        done.set()
    """
    finish(start(script, tmp_path))


def test_exits_cleanly_while_a_daemon_thread_runs(tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense())
    script = """
        import threading, time, numpy as np, tunesmith
        session = tunesmith.InferenceSession("model.onnx")
        def repeat():
            while True:
                session.run(None, {"x": np.ones((2, 4), np.float32)})
        threading.Thread(target=repeat, daemon=True).start()
        time.sleep(0.1)
    """
    finish(start(script, tmp_path))
