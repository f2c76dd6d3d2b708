"""These tests drive the release binary, or the one that TUNESMITH_BIN names."""

import os
from pathlib import Path

import pytest
from support import Tunesmith


@pytest.fixture(scope="session")
def binary() -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parent.parent / "target")
    path = Path(os.environ.get("TUNESMITH_BIN") or target / "release" / "tunesmith")
    if not path.is_file():
        pytest.exit(f"{path} is missing: run `cargo build --release` first", returncode=1)
    return path.resolve()


@pytest.fixture
def tunesmith(binary: Path, tmp_path: Path) -> Tunesmith:
    return Tunesmith(binary, tmp_path)
