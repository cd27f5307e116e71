import pytest

pytest_plugins = ["pytester"]


@pytest.fixture
def project(pytester, monkeypatch):
    """An empty project to run real pytest in. See `tests/support/project.py`."""
    from tests.support.project import Project

    return Project(pytester, monkeypatch)
