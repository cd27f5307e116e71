"""Gives a verb of `digline` the imports and the environment that a suite has under pytest.

pytest itself is started, and stopped before it configures or collects anything. By then it has applied
`pythonpath`, and loaded its plugins and each `conftest.py` in or above the suite's folder.
"""

import sys
from collections.abc import Generator
from pathlib import Path

import pytest


class _StopEarly:
    def __init__(self) -> None:
        self.import_path = list(sys.path)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self.import_path = list(sys.path)  # pytest takes `pythonpath` off again as it ends.

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int:
        return 0


def start_as_pytest(suite_file: Path) -> None:
    """If pytest cannot start, the suite may load all the same, so that is no error."""
    stop = _StopEarly()
    # Our own plugin would clear the last run's reports. `addopts` could set another to such work.
    options = ["-p", "no:digline", "-p", "no:digline.plugin", "-o", "addopts="]
    pytest.main([str(suite_file), "--capture=no", "--assert=plain", *options], plugins=[stop])
    sys.path[:] = stop.import_path
    if str(Path.cwd()) not in sys.path:  # It is there under `python -m pytest`, and so under `digline run`.
        sys.path.append(str(Path.cwd()))
