import pytest

from tests.support.spans import forget_provider


@pytest.fixture(autouse=True)
def _no_provider(monkeypatch):
    forget_provider(monkeypatch)
