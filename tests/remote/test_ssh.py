"""Tuning over a real sshd, with a worker killed midway."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from remote import PRODUCT, TRIALS, raise_loopback, run_isolated, trials_on_record, wait_for


def test_tuning_over_ssh_survives_a_killed_worker(binary, database):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd:
        pytest.skip("sshd is not installed")
    run_isolated(__file__, sshd, binary, database)
    assert trials_on_record(database) == TRIALS


def serve(sshd, folder):
    """Starts a server for one made-up account, and gives the command that logs in to it."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("passwd").write_text(
        f"root:*:0:0::{folder}:/bin/sh\nboard:*:1000:1000::{folder}:/bin/sh\n"
    )
    subprocess.run(["mount", "--bind", "passwd", "/etc/passwd"], check=True)
    Path("config").write_text(
        f"ListenAddress 127.0.0.1:2222\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
    )
    Path("known").write_text(f"[127.0.0.1]:2222 {Path('host.pub').read_text()}")
    log = folder / "log"
    log.touch()
    # As root, sshd would want a system account of its own.
    as_board = ["unshare", "--map-user=1000", "--map-group=1000"]
    server = subprocess.Popen([*as_board, sshd, "-D", "-f", folder / "config", "-E", log])
    wait_for(lambda: "listening" in log.read_text() or server.poll() is not None)
    assert server.poll() is None, log.read_text()
    return shlex.split("ssh -F none -oBatchMode=yes -oUserKnownHostsFile=known -i user -p 2222")


def main(sshd, binary, database):
    folder = Path(database).parent
    os.chdir(folder)
    raise_loopback()
    Path("product.te").write_text(PRODUCT)
    worker = shlex.join(
        [*serve(sshd, folder), "board@127.0.0.1", f"echo $$ >>ids; exec {binary} worker"]
    )
    flags = ["--threads", "1", "--trials", str(TRIALS), *["--worker", worker] * 2]
    tuner = subprocess.Popen([binary, "tune", "product.te", *flags])

    def started():
        return Path("ids").read_text().split()

    wait_for(
        lambda: tuner.poll() is not None or (trials_on_record(database) and len(started()) == 2)
    )
    os.kill(int(started()[0]), signal.SIGKILL)
    assert tuner.wait() == 0
    assert len(started()) >= 3


if __name__ == "__main__":
    main(*sys.argv[1:])
