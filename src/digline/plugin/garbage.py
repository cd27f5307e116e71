"""Keeps Python's garbage collector from searching, again and again, what lives as long as the session.

Modules, items and results are no garbage, and searching them took a sixth of an instant suite's time. Once
items run, young objects are collected as often as ever, so what a target leaves behind does not pile up.
"""

import gc

import pytest

from digline.plugin import compat


class GarbageHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._young, self._middle, self._old = gc.get_threshold()
        self._has_frozen = False
        gc.set_threshold(self._young * 100)
        config.add_cleanup(self._restore)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        gc.set_threshold(self._young)
        if any(isinstance(item, compat.CustomFunction) for item in session.items):
            gc.set_threshold(self._young, self._middle, self._old * 10)
            gc.freeze()
            self._has_frozen = True

    def _restore(self) -> None:
        gc.set_threshold(self._young, self._middle, self._old)
        if self._has_frozen:
            gc.unfreeze()
