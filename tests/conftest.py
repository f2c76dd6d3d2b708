"""These tests drive the installed package, and the release binary or what TUNESMITH_BIN names."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import Tunesmith


@pytest.fixture(autouse=True)
def database(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Gives each test its own default database and cache, so that none touches the user's."""
    path = tmp_path / "tuning.db"
    monkeypatch.setenv("TUNESMITH_DB", str(path))
    monkeypatch.setenv("TUNESMITH_CACHE", str(tmp_path / "cache"))
    return path


@pytest.fixture(scope="session")
def binary() -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parent.parent / "target")
    path = Path(os.environ.get("TUNESMITH_BIN") or target / "release" / "tunesmith")
    if not path.is_file():
        pytest.exit(f"{path} is missing: run `cargo build --release` first", returncode=1)
    return path.resolve()


@pytest.fixture(scope="session")
def unavailable(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    database = tmp_path_factory.mktemp("doctor") / "tuning.db"
    report = subprocess.check_output([binary, "doctor", "--json", "--db", database])
    return dict(json.loads(report)["unavailable"])


@pytest.fixture
def target(request: pytest.FixtureRequest, unavailable: dict[str, str]) -> str:
    if request.param in unavailable:
        pytest.skip(unavailable[request.param])
    return str(request.param)


@pytest.fixture
def tunesmith(binary: Path, tmp_path: Path) -> Tunesmith:
    return Tunesmith(binary, tmp_path)
