import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import foldseal
from support.directories import make_panel_rows, write_directory

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the caller's runner variables, git settings or repository."""
    for name in os.environ:
        if name.startswith(("BOOK_PROJECT_", "FOLDSEAL_", "GIT_", "PRE_COMMIT")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def directory(tmp_path):
    """A valid directory in the course's layout, with no folds yet."""
    return write_directory(tmp_path / "artifacts", make_panel_rows())


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data and the course's script are not beside this checkout")
    return SHARED


@pytest.fixture
def sse50(shared, tmp_path):
    copy = tmp_path / "sse50"
    copy.mkdir()
    for path in (shared / "data" / "sse50-artifacts").iterdir():
        shutil.copyfile(path, copy / path.name)
    return copy


@pytest.fixture
def usage_error_snapshot(snapshot):
    """A context manager that expects a `UsageError` whose message equals the snapshot."""

    @contextmanager
    def expect_usage_error():
        with pytest.raises(foldseal.UsageError) as raised:
            yield
        assert str(raised.value) == snapshot

    return expect_usage_error
