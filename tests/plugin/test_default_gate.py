"""A suite that sets nothing allows for noise, and what older releases stored for such a suite still holds."""

import json
from dataclasses import replace

import pytest

from digline.cli import main
from tests.support.gating import DEFAULT, suite_of
from tests.support.project import DEFAULT_GATE

SLIPS_ONCE = """
    def target(case):
        answer = look_up(case)
        if answer == "SLIP":
            return "no" if (HERE / "calls.log").read_text().split().count(case.id) == 1 else "ok"
        return answer
"""


def write_suite(project, settings=DEFAULT_GATE):
    project.suite(cases="abcdefgh", settings=settings, target=SLIPS_ONCE)


def promote_as_an_older_release(project, settings):
    """Older releases stored their defaults as if the suite had set them."""
    write_suite(project, settings)
    project.promote()
    stored = json.loads(project.baseline().read_bytes())
    del stored["rules"]["samples_unset"]
    project.baseline().write_text(json.dumps(stored))


@pytest.mark.parametrize(("settings", "red"), [(DEFAULT_GATE, []), ("samples=1", ["a::contains"])])
def test_one_slip_is_red_only_under_the_fixed_rule(project, settings, red):
    write_suite(project, settings)
    project.promote()
    project.answer(a="SLIP")
    assert project.run().red == red
    project.answer(a="no")
    assert project.run().red == ["a::contains"]


def test_a_steady_suite_is_asked_once_in_a_run_and_twice_in_a_promotion(project):
    write_suite(project)
    assert [len(run().asked) for run in (project.run, project.promote, project.run)] == [8, 16, 8]


@pytest.mark.parametrize("then", ["samples=1", 'samples=5, false_alarms="1/20"'])
def test_an_older_baseline_is_green_under_strict_and_catches_a_break(project, then):
    promote_as_an_older_release(project, then)
    write_suite(project)
    assert project.run("--digline-strict").status == 0
    project.answer(a="no")
    assert project.run("--digline-strict").red == ["a::contains"]
    assert main(["promote", "--run=latest", "--row=a::contains"]) == 0
    assert project.run("--digline-strict").status == 0


def test_an_older_baseline_is_green_with_the_setting_that_keeps_its_rule(project):
    promote_as_an_older_release(project, "samples=1")
    assert project.run("--digline-strict").status == 0


def test_another_rate_is_a_change_also_from_an_older_baseline(project):
    promote_as_an_older_release(project, "samples=1")
    write_suite(project, 'false_alarms="1/100"')
    ran = project.run()
    assert ran.red == ["@run::baseline"]
    assert "`false_alarms` changed from 0.05 to 0.01" in ran.text


def test_writing_the_default_rate_is_no_change(project):
    write_suite(project)
    project.promote()
    write_suite(project, 'false_alarms="1/20"')
    assert project.run("--digline-strict").status == 0


def test_giving_up_a_fixed_rule_that_was_chosen_needs_a_promotion(project):
    write_suite(project, "samples=1")
    project.promote()
    write_suite(project)
    assert project.run().red == ["@run::baseline"]


@pytest.mark.parametrize(
    ("keys", "samples", "rate"),
    [
        (DEFAULT, 3, 0.05),
        ({"never_noise": ["quality"], "baseline_samples": 20}, 3, 0.05),
        ({"false_alarms": "1/10"}, 3, 0.1),
        ({"samples": 1}, 1, None),
        ({"min_agreement": 1}, 1, None),
        ({"samples": 3, "min_agreement": "2/3"}, 3, None),
        ({"min_agreement": "3/5", "false_alarms": "1/20"}, 5, 0.05),
    ],
)
def test_the_keys_that_are_written_choose_the_gate_also_in_a_copy(keys, samples, rate):
    suite = replace(suite_of(**keys), name="copy")
    assert (suite.samples, suite.false_alarm_rate) == (samples, rate)
