"""The text of a red or skipped item, down to the command that accepts it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pytest

from digline.gate.comparison import compared
from digline.gate.rows import WORST_FIRST, Row
from digline.gate.rules import BASELINE_ROW
from digline.plugin.ids import item_id
from digline.plugin.options import SETTINGS
from digline.report.disclose import Audience, disclosed
from digline.report.failure import failure_text
from digline.report.wording import headline, one_line

if TYPE_CHECKING:
    from digline.plugin.items import RowItem


def audience_of(config: pytest.Config) -> Audience:
    return Audience(redact=config.stash[SETTINGS].redact, tool_arguments=config.get_verbosity() >= 2)


def explanation(item: RowItem, rows: Sequence[Row]) -> tuple[str, str]:
    """A headline, and the whole text."""
    runner, outline = item.runner, item.suite.outline
    red = [row for row in rows if row.is_red] or [row for row in rows if row.outcome == "xfail"]
    red.sort(key=lambda row: WORST_FIRST.index(row.outcome))
    results = {item.case: runner.results[item.case]} if item.case in runner.results else {}
    comparison = compared(outline.heading, outline.rules, runner.gate.reference, red, results)
    comparison = disclosed(comparison, audience_of(item.config))
    texts = [failure_text(comparison, row, full=item.config.get_verbosity() >= 2) for row in comparison.rows]
    if red[0].outcome == "failed":
        texts.append(f"To accept this change:\n  {_accepting(item)}")
    return headline(comparison.rows[0]), "\n\n".join(texts)


def skip_reason(item: RowItem, row: Row) -> str:
    if row.case is None and row.name == BASELINE_ROW:
        return f"{row.why}. To record one: {_command(item, '', '--digline-promote')}"
    return one_line(row.why)


def _accepting(item: RowItem) -> str:
    part = f"::{item_id(item.case, item.row)}"
    if item.runner.gate.reference.needs_whole_promotion(item.suite.outline.heading):
        part = ""
    elif _stored_run_can_serve(item):
        return _command(
            item,
            part,
            "--digline-promote",
            "--digline-replay",
            f"--digline-run={item.runner.opening.run_key}",
        )
    return _command(item, part, "--digline-promote")


def _stored_run_can_serve(item: RowItem) -> bool:
    """A CI job's disk is gone by the time that someone reads its log."""
    runner = item.runner
    cases = [item.case] if item.case is not None else runner.gate.rules.needs_of(item.row or "")[1]
    results = [runner.results[case] for case in cases if case in runner.results]
    fair = all(each.replayable and not each.adaptive for each in results)
    in_ci = any(os.environ.get(name) for name in ("CI", "BUILD_NUMBER"))
    return bool(results) and fair and not in_ci and runner.is_stored


def _command(item: RowItem, part: str, *flags: str) -> str:
    settings = item.config.stash[SETTINGS]
    path = os.path.relpath(item.path, item.config.invocation_params.dir).replace(os.sep, "/")
    words = ["pytest", path + part, *flags]
    words += [f"--digline-env={settings.env}"] if settings.env else []
    words += ["--digline-items=case"] if settings.item_per_case and part else []
    return shlex.join(words)
