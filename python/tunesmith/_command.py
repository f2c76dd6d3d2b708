"""How to start the measuring worker."""

import sys
from pathlib import Path

_START = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from tunesmith.__main__ import main; sys.exit(main())"
)
_ROOT = Path(__file__).absolute().parent.parent


def command() -> list[str]:
    """The command line that runs this copy of the package, whatever the PATH or current folder."""
    return [sys.executable, "-P", "-S", "-c", _START, str(_ROOT)]
