"""A row's figures as JUnit properties."""

from collections.abc import Iterable, Iterator
from typing import Literal

import pytest

from digline.gate.rows import Row
from digline.plugin import private
from digline.plugin.ids import item_id
from digline.report.wording import one_line


def place(config: pytest.Config) -> Literal["testcase", "testsuite"] | None:
    """The schema of xunit2, pytest's default, allows properties on the test suite only."""
    if not getattr(config.option, "xmlpath", None):
        return None
    return "testsuite" if config.getini("junit_family") == "xunit2" else "testcase"


def add_to_testsuite(config: pytest.Config, suite_path: str, rows: Iterable[Row]) -> None:
    for row in rows if place(config) == "testsuite" else ():
        for name, value in properties(row, f"{suite_path}::{item_id(row.case, row.name)}"):
            private.add_junit_property(config, name, value)


def properties(row: Row, prefix: str) -> Iterator[tuple[str, object]]:
    figures = {
        "score": row.now.score if row.now else None,
        "baseline_score": row.before.score if row.before else None,
        "threshold": row.rule.threshold if row.rule else None,
    }
    for name, value in figures.items():
        if value is not None:
            yield f"{one_line(prefix)}::{name}" if prefix else name, value
