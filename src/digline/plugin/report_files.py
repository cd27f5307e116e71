"""Writes the files that `--digline-report` names."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from digline.core.errors import Refusal
from digline.gate.comparison import Comparison, unfinished
from digline.plugin.options import SETTINGS
from digline.report.formats import render
from digline.run.files import write_text

_UNCOLLECTED = "a file could not be collected, and it may be a suite"


def write_report(config: pytest.Config, path: Path, comparisons: Sequence[Comparison]) -> str | None:
    """Gives the reason, if it cannot."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and any(report.when == "collect" for report in terminal.stats.get("error", ())):
        comparisons = [unfinished(each, _UNCOLLECTED) for each in comparisons]
    try:
        write_text(path, render(comparisons, path.suffix, redact=config.stash[SETTINGS].redact))
    except Refusal as refusal:
        return str(refusal)
    return None
