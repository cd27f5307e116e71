"""Calls the `pytest_digline_*` hooks, with what the JSON report would hold."""

from collections.abc import Sequence
from typing import Any

import pytest

from digline.gate.comparison import Comparison, compared
from digline.gate.rows import Row
from digline.plugin.explaining import audience_of
from digline.plugin.record import Record
from digline.report.disclose import disclosed


def announce_rows(config: pytest.Config, record: Record, rows: Sequence[Row], nodeid: str) -> None:
    hook = config.hook.pytest_digline_row
    if hook.get_hookimpls():
        comparison = compared(record.plan.outline.heading, record.gate.rules, record.gate.reference, rows, {})
        for row in _as_json(config, comparison)["rows"]:
            hook(config=config, row={**row, "suite": record.plan.path, "nodeid": nodeid})


def announce_run(config: pytest.Config, comparison: Comparison) -> None:
    hook = config.hook.pytest_digline_run_finished
    if hook.get_hookimpls():
        hook(config=config, run=_as_json(config, comparison))


def _as_json(config: pytest.Config, comparison: Comparison) -> Any:
    from digline.report.json_report import document

    return document([disclosed(comparison, audience_of(config))])["suites"][0]
