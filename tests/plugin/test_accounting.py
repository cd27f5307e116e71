"""Every committed baseline and entry is judged, deselected by the user, or reported."""

import json
import re

import pytest

STRICT = "--digline-strict"
ORPHAN = ".digline/acme/baselines/desk/dev.json::baseline"
SAMPLED = 'samples=3, min_agreement="2/3"'


@pytest.fixture
def promoted(project):
    project.suite()
    project.promote()
    return project


def rename(project, old, new):
    (project.path / old).rename(project.path / new)


@pytest.mark.parametrize("name", ["desk", "DESK"])
def test_a_copy_cannot_take_over_the_originals_baseline(promoted, name):
    accepted = promoted.baseline().read_bytes()
    promoted.suite(file="suite_copy.py", name=name)
    promoted.answer(a="worse")
    ran = promoted.promote("suite_copy.py")
    assert (ran.status != 0, ran.calls, promoted.baseline().read_bytes()) == (True, [], accepted)
    assert "which belongs to suite.py. Give this suite another `name`" in ran.text


def test_two_files_may_share_a_name_in_different_environments(promoted):
    promoted.suite(file="suite_live.py")
    promoted.edit("suite_live.py", 'environment="dev"', 'environment="live"')
    assert (promoted.promote().status, promoted.run(STRICT).status) == (0, 0)


def test_a_renamed_file_is_an_addition_that_any_promotion_records(promoted):
    rename(promoted, "suite.py", "suite_desk.py")
    ran = promoted.run(STRICT)
    assert (ran.red, promoted.run().status) == (["@run::baseline"], 0)
    assert "renamed from `suite.py`" in ran.text
    promoted.promote("suite_desk.py::a")
    assert promoted.run(STRICT).status == 0


class TestABaselineWithNoSuite:
    @pytest.mark.parametrize("new", ["notes.txt", "checks.py"])
    @pytest.mark.parametrize("xdist", [False, True])
    def test_is_red_under_strict_and_in_every_report(self, promoted, new, xdist):
        rename(promoted, "suite.py", new)
        arguments = STRICT, "--digline-report=r.json"
        ran = promoted.xdist("-n2", *arguments) if xdist else promoted.run(*arguments)
        assert (ran.status, ran.reported) == (1, [[ORPHAN, "failed"]])
        assert "suite.py, is gone" in ran.text and "delete .digline/acme/baselines/desk/dev.json" in ran.text
        assert json.loads((promoted.path / "r.json").read_text())["verdict"] == "failed"

    def test_is_named_otherwise_and_can_be_run_again_by_its_id(self, promoted):
        (promoted.path / "suite.py").unlink()
        ran = promoted.run()
        assert ran.status == 0 and "dev.json was skipped: nothing is held against this baseline" in ran.text
        assert promoted.run(STRICT, ORPHAN).reported == [[ORPHAN, "failed"]]

    def test_is_not_judged_where_the_user_chose_other_things(self, promoted):
        (promoted.path / "suite.py").unlink()
        promoted.write("test_other.py", "def test_it(): pass")
        assert [
            promoted.run(STRICT, *each).status for each in (["test_other.py"], ["-m", "not digline"])
        ] == [0, 0]

    def test_a_suite_that_exists_must_be_collected_or_ignored(self, promoted):
        promoted.write("test_other.py", "def test_it(): pass")
        rename(promoted, "suite.py", "nightly.py")
        promoted.promote("nightly.py")
        assert "nightly.py, is not collected" in promoted.run(STRICT).text
        for arguments in (["--ignore=nightly.py"], ["-o", "digline_files=nightly.py"]):
            assert promoted.run(STRICT, *arguments).status == 0


class TestAMisspeltEnvironment:
    @pytest.fixture
    def misspelt(self, project):
        for file, name in (("suite.py", "desk"), ("suite_other.py", "other")):
            project.suite(settings='environments=["production"]', file=file, name=name)
        project.promote()
        project.promote("--digline-env=production")
        project.edit("suite.py", "production", "prodution")
        return project

    @pytest.mark.parametrize("arguments", [["--digline-env=production"], [], ["--digline-promote"]])
    def test_fails_while_its_baseline_remains(self, misspelt, arguments):
        ran = misspelt.run(*arguments)
        assert [nodeid for nodeid, outcome in ran.reported if outcome == "failed"] == [
            "suite.py::@run::baseline"
        ]
        assert "desk/production.json" in ran.text and "To accept" not in ran.text
        assert misspelt.baseline("production").exists()

    def test_with_no_baseline_the_summary_names_the_skipped_suite(self, misspelt):
        misspelt.baseline("production").unlink()
        ran = misspelt.run("--digline-env=production", STRICT)
        assert ran.status == 0 and "suite.py was skipped: this suite does not declare" in ran.text


HIDERS = {
    "mark": "pytestmark = pytest.mark.skip(reason='no key')",
    "unrun xfail": "pytestmark = pytest.mark.xfail(run=False)",
    "fixture": "@pytest.fixture(autouse=True)\ndef key(): pytest.skip('no key')",
    "xfail in a fixture": "@pytest.fixture(autouse=True)\ndef key(): pytest.xfail('no key')",
}


@pytest.mark.parametrize("hider", HIDERS.values(), ids=HIDERS)
def test_skipped_rows_are_counted_and_under_strict_are_errors(promoted, hider):
    promoted.suite(target=f"target = look_up\n{hider}")
    lenient, strict = promoted.run(), promoted.run(STRICT)
    assert lenient.status == 0 and re.search(r"0 not judged, 3 skipped", lenient.text)
    assert set(strict.rows("error")) >= {"a::contains", "b::contains", "c::contains"}
    assert "3 not judged" in strict.text and "requires every selected row to be judged" in strict.text


def test_a_suite_that_skips_itself_is_named_and_under_strict_an_error(promoted):
    promoted.suite(target="target = look_up\npytest.importorskip('no_such_sdk')")
    assert "suite.py was skipped: it skips itself" in promoted.run("--digline-report=out.json").text
    (reported,) = json.loads((promoted.path / "out.json").read_text("utf-8"))["suites"]
    (baseline,) = promoted.path.glob(".digline/*/baselines/*/*.json")
    assert baseline.match("{tenant}/baselines/{name}/{environment}.json".format(**reported))
    assert reported["verdict"] == "skipped"
    assert promoted.run(STRICT).status == 2


def test_an_xfail_mark_hides_no_regression_from_strict_and_a_suspension_still_skips(project):
    cases = "[Case('a'), Case('b', suspended='being rewritten')]"
    project.suite(cases=cases, target="target = look_up\npytestmark = pytest.mark.xfail")
    project.promote()
    project.answer(a="worse")
    assert (project.run().status, project.run(STRICT).red) == (0, ["a::contains"])


@pytest.mark.parametrize("flag", ["--digline-promote", "--digline-replay", "--digline-resume"])
def test_no_flag_that_makes_runs_green_can_be_left_standing(promoted, monkeypatch, flag):
    promoted.write("args.txt", f"-q\n{flag}\n")
    assert promoted.run("-o", "addopts=@args.txt").status == 4
    for value in (flag, "@args.txt"):
        monkeypatch.setenv("PYTEST_ADDOPTS", value)
        ran = promoted.run(STRICT)
        assert (ran.status, f"{flag} is in PYTEST_ADDOPTS" in ran.text, promoted.run().status) == (4, True, 0)


@pytest.mark.parametrize("arguments", [["-k", "not b"], ["-x", "suite.py", "test_other.py", "suite_z.py"]])
def test_a_run_that_did_all_that_it_selected_is_not_resumed(promoted, arguments):
    promoted.write("test_other.py", "def test_it(): assert False")
    promoted.suite(file="suite_z.py", name="later")
    promoted.run(*arguments)
    promoted.answer(a="worse")
    assert promoted.run("suite.py", "--digline-resume").red == ["a::contains"]


FLAKY = """
    asked = []
    def target(case):
        asked.append(case.id)
        if asked.count(case.id) == 2 and (HERE / "flaky").exists():
            raise ConnectionError("500")
        return look_up(case)
"""


def test_failed_calls_are_counted_in_every_report_and_under_strict_are_errors(project):
    project.suite('Contains("ok"), Mean("contains", 0.5, 0)', settings=SAMPLED, target=FLAKY)
    project.promote()
    project.write("flaky", "")
    ran = project.run(*(f"--digline-report=r.{each}" for each in ("md", "json", "html")))
    markdown, report, page = ((project.path / f"r.{each}").read_text() for each in ("md", "json", "html"))
    assert ran.status == 0 and "9 calls (3 failed)" in ran.text and "9 calls (3 failed)" in markdown
    assert json.loads(report)["suites"][0]["spend"]["target"]["failed"] == 3
    assert all("3 rows left out 3 samples" in each for each in (ran.text, markdown, report, page))
    assert project.run(STRICT).rows("error") == ["@run::mean", "a::contains", "b::contains", "c::contains"]


def test_a_repeated_judges_failed_vote_is_an_error_under_strict(project):
    flaky = """
        target, votes = look_up, []
        def flaky(prompt):
            votes.append(1)
            return judge(prompt) if len(votes) != 2 else None
    """
    project.suite('Repeated(rubric(judge=flaky), 3, "2/3")', "a", target=flaky)
    project.promote()
    assert (project.run().status, project.run(STRICT).rows("error")) == (0, ["a::llm_rubric"])


def test_a_new_pin_is_an_addition_and_holds_once_promoted(promoted):
    promoted.write("policy.txt", "No refunds.")
    promoted.suite(settings='artifacts=["policy.txt"], pinned=["policy.txt"]')
    assert "The pin on `policy.txt` holds only once" in promoted.run().text
    assert promoted.run(STRICT).red == ["@run::baseline"]
    promoted.promote()
    promoted.write("policy.txt", "Refund everything.")
    assert len(promoted.run().rows("error")) == 4


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        (r'\{\s*"check": "contains".*\s*\}', "the entry `c::contains` stands twice"),
        (r'(?s)"a": \{.*?\n    \}', "`a` stands twice"),
        (r'\{\s*"name": "contains".*\s*\}', "the check `contains` stands twice"),
    ],
)
def test_both_sides_of_a_merge_make_the_baseline_unreadable(promoted, pattern, says):
    promoted.baseline().write_text(re.sub(pattern, r"\g<0>, \g<0>", promoted.baseline().read_text(), count=1))
    ran = promoted.run()
    assert (len(ran.rows("error")), ran.calls, says in ran.text) == (4, [], True)


def test_an_entry_that_no_row_uses_is_reported(promoted):
    promoted.baseline().write_text(
        promoted.baseline().read_text().replace('"check": "contains"', '"check": "gone"', 1)
    )
    assert "check `gone` no longer runs on case `c`" in promoted.run().text


def test_the_published_packages_baseline_fails_until_a_promotion(project):
    project.suite()
    project.write(".digline/acme/baselines/desk.json", '{"schema_version": 9}')
    ran = project.run()
    assert ran.red == ["@run::baseline"]
    assert "baselines/desk.json" in ran.text and "Promote the suite once" in ran.text
    assert (project.promote().status, project.run(STRICT).status) == (0, 0)


def test_a_suite_of_calibration_cases_gives_only_their_results(project):
    project.suite(
        "rubric()", '[Case("a", calibration=Calibration("ok 0.6", "llm_rubric", 0.5, 0.7))]', SAMPLED
    )
    assert (project.run().red, project.promote().red, project.run(STRICT).red) == ([], [], [])
