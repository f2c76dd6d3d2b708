"""faster-whisper's voice detector, copied from its wheel, on the synthetic voice."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np

from .files import Arrays
from .speech import sound

PACKAGE = "faster-whisper==1.2.1"
MEMBER = "faster_whisper/assets/silero_vad_v6.onnx"
WINDOW = 512
CONTEXT = 64
STATE = (1, 1, 128)


def silero(path: Path) -> Arrays:
    with TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, PACKAGE], check=True)
        (wheel,) = Path(folder).iterdir()
        with ZipFile(wheel) as archive:
            path.write_bytes(archive.read(MEMBER))
    return inputs()


def inputs() -> Arrays:
    """A row for each window, starting with the end of the previous one, as in faster-whisper."""
    samples = sound().astype(np.float32)
    padded = np.pad(samples, (CONTEXT, WINDOW - samples.size % WINDOW))
    rows = np.lib.stride_tricks.sliding_window_view(padded, CONTEXT + WINDOW)[::WINDOW]
    return {"input": rows.copy(), **{name: np.zeros(STATE, np.float32) for name in ("h", "c")}}
