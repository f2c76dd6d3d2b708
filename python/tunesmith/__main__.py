"""The `tunesmith` command, and `python -m tunesmith`."""

import signal
import sys
from pathlib import Path

from tunesmith import _native
from tunesmith._command import command


def main() -> int:
    # Let Ctrl-C end the process. Python's handler would run only after the native call returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(
        ["tunesmith", *sys.argv[1:]],
        command(),
        str(Path(__file__).absolute().with_name("_startup")),
    )


if __name__ == "__main__":
    sys.exit(main())
