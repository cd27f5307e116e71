"""Fixtures for the tests of both targets and providers."""

import pytest

from digline._util import secrets
from digline.calls.pool import STOP, Pool
from tests.support.models import stay_on_loopback


class _Waits:
    """Stands where the run's stop event does, and notes each wait in place of sitting through it."""

    def __init__(self):
        self.seconds = []

    def wait(self, seconds):
        if seconds:
            self.seconds.append(seconds)
        return False

    def is_set(self):
        return False


@pytest.fixture
def waits():
    recorded = _Waits()
    token = STOP.set(recorded)
    yield recorded.seconds
    STOP.reset(token)


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    stay_on_loopback(monkeypatch)
    monkeypatch.setattr(secrets, "_known", ())
    monkeypatch.setattr("digline.calls.policy._process_pool", Pool(256))


@pytest.fixture
def prompt(tmp_path):
    path = tmp_path / "prompt.md"
    path.write_text("Answer briefly: {question}")
    return path
