"""Hooks for a `conftest.py` or another plugin. `reporting.py` calls them, under xdist on the controller."""

from typing import Any

import pytest


def pytest_digline_row(config: pytest.Config, row: dict[str, Any]) -> None:
    """Called once for each reported row, in the JSON report's form, plus `suite`, `environment`, `nodeid`."""


def pytest_digline_run_finished(config: pytest.Config, run: dict[str, Any]) -> None:
    """Called once for each suite, after any promotion, in the JSON report's form of a suite."""
