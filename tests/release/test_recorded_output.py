"""No output changes unnoticed. `python -m tests.release.record` accepts a change that was meant."""

import pytest

from tests.release.record import RECORDED, SUITES, gather_output


@pytest.mark.parametrize("suite", SUITES)
def test_the_terminal_and_the_reports_say_what_was_recorded(suite, tmp_path):
    for name, text in gather_output(suite, tmp_path).items():
        recorded = (RECORDED / suite / name).read_text(encoding="utf-8")
        assert text.splitlines() == recorded.splitlines(), name


@pytest.mark.parametrize("suite", SUITES)
def test_rows_that_come_from_an_xdist_worker_are_reported_the_same(suite, tmp_path):
    outputs = gather_output(suite, tmp_path, "-p", "xdist", "-n", "1")
    for name in ("report.md", "report.json"):
        recorded = (RECORDED / suite / name).read_text(encoding="utf-8")
        assert outputs[name].splitlines() == recorded.splitlines(), name
