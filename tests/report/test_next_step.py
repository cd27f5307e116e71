import re
from dataclasses import replace

import pytest

from digline.cli import main
from digline.report.next_step import describe_place, list_choices, next_step
from tests.support.comparisons import comparison, ferry_desk, row


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in ("CI", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)


def test_only_judged_rows_that_changed_can_be_ticked():
    assert list(list_choices(ferry_desk())) == [
        f"{case}::helpful" for case in ("bicycles", "wheelchair", "refund", "dogs")
    ]
    assert list_choices(comparison(replace(row("a", 0.9, 0.1), accepted=True), run_key="run-1")) == {}


def test_a_run_that_was_not_stored_offers_nothing():
    run = replace(ferry_desk(), run_key=None)
    assert (list_choices(run), next_step(run, run.rows, in_ci=False)) == ({}, [])


def test_a_row_whose_escaped_name_is_another_rows_cannot_be_ticked():
    run = comparison(row("a\nb", 0.9, 0.1), row("a\\nb", 0.9, 0.1), row("c\td", 0.9, 0.1), run_key="run-1")
    assert list_choices(run) == {"c\td::helpful": "c\\td::helpful"}


def test_in_ci_the_reports_name_the_saved_run_or_how_to_save_it(monkeypatch):
    monkeypatch.setenv("CI", "true")
    unsaved, saved = ferry_desk(), replace(ferry_desk(), saved_to="ci-run")
    [(sentence, command)] = next_step(unsaved, unsaved.rows, in_ci=True)
    assert command is None and "--digline-save-run=FOLDER" in sentence
    assert "stayed on the CI machine" in describe_place(unsaved)
    [(sentence, command)] = next_step(saved, saved.rows, in_ci=True)
    assert command == "digline review --suite suite.toml --run ci-run"
    assert "download" in sentence


def test_an_environments_first_baseline_is_offered_whole_and_said_to_be():
    run = replace(ferry_desk(), needs_whole_promotion=True)
    [(sentence, command)] = next_step(run, run.rows, in_ci=False)
    assert "every row of this run, the red ones too" in sentence
    assert command == "digline promote --suite suite.toml --run run-0042 --replacing none"
    assert list_choices(run) == {}


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize("suffix", [".md", ".html"])
def test_a_diff_has_no_verdict_and_nothing_to_accept(project, suffix, redact):
    project.suite()
    project.run()
    project.answer(a="no")
    project.run()
    keys = [path.stem for path in project.runs()]
    assert main(["diff", *keys, "-o", f"diff{suffix}", *["--redact"] * redact]) == 0
    page = (project.path / f"diff{suffix}").read_text(encoding="utf-8")
    assert "Compared: failed rows on 1 of 1 quality score" in page
    assert not re.search("Failed:|digline (review|promote) --suite", page)


def test_a_report_of_a_saved_folder_names_the_runs_own_file(project):
    project.suite()
    project.run("--digline-save-run=saved")
    assert main(["report", "--run", "saved", "-o", "report.html"]) == 0
    page = (project.path / "report.html").read_text(encoding="utf-8")
    assert f'--run saved/acme/desk/dev/{project.runs()[0].name}"' in page


def test_no_review_is_offered_for_a_row_that_it_would_refuse(project):
    project.suite(settings='environments=["prod"]')
    project.promote()
    project.promote("--digline-env=prod")
    project.suite()
    assert project.run("--digline-report=report.md").red == ["@run::baseline"]
    assert "digline review" not in (project.path / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("settings", ["samples=1", 'false_alarms="1/20"'])
def test_every_output_offers_a_first_baseline_by_a_command_that_works(project, capfd, settings):
    project.suite(settings=f'environments=["prod"], {settings}')
    project.promote()
    project.answer(a="no")
    project.run("--digline-env=prod", "--digline-report=report.md")
    command = f"digline promote --suite suite.py --env prod --run {project.runs()[-1].stem} --replacing none"
    assert command in (project.path / "report.md").read_text(encoding="utf-8")
    for verb in ("compare", "review"):
        capfd.readouterr()
        main([verb, "--env=prod"])
        assert command in "".join(capfd.readouterr())
    assert main(command.split()[1:]) == 0
    assert project.run("--digline-env=prod", "--digline-strict").status == 0
