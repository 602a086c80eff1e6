import pytest


@pytest.fixture(autouse=True)
def skip_disk_flushes(monkeypatch):
    """These tests write hundreds of small artifacts."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
