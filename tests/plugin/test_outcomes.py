"""The outcome table as a person meets it. The gate's own tests hold its every line."""

from xml.etree import ElementTree

import pytest

CASES = '[Case("a", expected="ok 0.9"), Case("b", expected="ok 0.9")]'


@pytest.fixture
def promoted(project):
    project.suite("Equals(), rubric(threshold=0.5, tolerance=0.05)", CASES)
    assert project.promote().status == 0
    return project


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (', Case("b", expected="ok 0.9")', "", "case `b` was removed"),
        ('Case("b",', 'Case("b", suspended="flaky upstream",', "case `b` was suspended"),
        ('Case("b",', 'Case("b", without=["equals"],', "case `b` now goes without `equals`"),
        ('Case("b",', 'Case("b", vars={"x": 1},', "case `b` was edited"),
        ("name='desk'", "name='renamed'", "lies under an older tenant, name or environment"),
        ("tenant='acme'", "tenant='other'", "lies under an older tenant, name or environment"),
        ('environment="dev"', 'environment="qa"', "lies under an older tenant, name or environment"),
        ("Equals(), rubric(", "rubric(", "check `equals` was removed"),
        ("Equals(), rubric(threshold=0.5", "Equals(), rubric(threshold=0.4", "lowered from 0.50 to 0.40"),
        ("tolerance=0.05)]", "tolerance=0.5)]", "widened from 0.05 to 0.50"),
        ("Is it good?", "Is it text?", "check `llm_rubric` was edited"),
        ("tolerance=0.05)]", "tolerance=0.05, judge=lambda p: JudgeReply(1, 'yes'))]", "the judge changed"),
    ],
)
def test_a_weakened_suite_is_red_until_that_is_promoted(promoted, old, new, says):
    promoted.edit("suite.py", old, new)
    ran = promoted.run()
    assert ran.red == ["@run::baseline"]
    assert says in ran.text
    assert promoted.run(*ran.suggested).calls == []
    assert promoted.run().status == 0
    assert len(list(promoted.path.glob(".digline/*/baselines/*/*.json"))) == 1


def test_editing_expected_to_match_a_worse_answer_is_not_green(promoted):
    promoted.answer(b="ok 0.88")
    promoted.edit("suite.py", '"b", expected="ok 0.9"', '"b", expected="ok 0.88"')
    assert promoted.run().red == ["@run::baseline"]


def test_a_renamed_suite_is_still_held_to_its_scores(promoted):
    promoted.edit("suite.py", "name='desk'", "name='renamed'")
    promoted.answer(a="ok 0.7")
    assert "a::llm_rubric" in promoted.run().red


def test_a_new_case_is_held_to_its_threshold(promoted):
    promoted.edit("suite.py", 'Case("b",', 'Case("new", expected="other"), Case("b",')
    assert promoted.run().red == ["new::equals"]


def test_a_failure_says_all_that_is_needed_to_act(project):
    project.suite("rubric()", "ab", "keep_answers=True")
    project.promote()
    project.answer(b="ok 0.7 " + "word " * 200 + "THE-END")
    ran = project.run()
    pytest.LineMatcher(ran.text.splitlines()).fnmatch_lines(
        [
            "b::llm_rubric: fell by 0.20, more than the tolerance of 0.05",
            "  score     0.70 now, 0.90 in the baseline (threshold 0.50, tolerance 0.05)",
            "  reason    it says 0.7",
            '  input     {"q": "about b"}',
            "  answer    ok 0.7 word *more characters; *-vv*--full shows all)",
            "  before    ok 0.9",
            "  pytest suite.py::b::llm_rubric --digline-promote --digline-replay --digline-run=*",
            "suite.py (dev): 1 worse, 0 better, 1 unchanged, 0 new, 0 not judged",
            "  2 calls, no cost reported; 1 judge call, no cost reported, 1 reply reused",
            "FAILED suite.py::b::llm_rubric - fell by 0.20, more than the tolerance of 0.05",
        ]
    )
    assert "THE-END" not in ran.text
    assert "digline/plugin" not in ran.text
    assert "THE-END" in project.run("-vv").text


def test_error_failure_known_failure_and_skip_stay_apart_in_junit(project):
    project.suite("rubric()", '[Case(c) for c in "abcd"] + [Case("e", suspended="waiting for legal")]')
    project.answer(c="ok 0.1")
    project.promote()
    project.answer(a="ok nonsense", b="ok 0.2", c="ok 0.1", d="ok 1.0")
    ran = project.run("--junitxml=junit.xml", "-rs")
    assert list(ran.outcomes.values()) == ["error", "failed", "xfail", "passed", "skipped", "passed"]
    assert "suspended: waiting for legal" in ran.text
    assert "1 worse, 1 better, 1 unchanged, 0 new, 1 not judged, 1 skipped" in ran.text
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    assert [[child.tag for child in case] for case in cases] == [
        ["error"],
        ["failure"],
        ["skipped"],
        [],
        ["skipped"],
        [],
    ]


def test_an_xfail_mark_covers_a_failure_and_never_an_error(project):
    project.suite(target="target = look_up\npytestmark = pytest.mark.xfail")
    project.answer(a="RAISE", b="no")
    ran = project.run()
    assert (ran.status, ran.outcomes["a::contains"], ran.outcomes["b::contains"]) == (1, "error", "xfail")


def test_runxfail_shows_a_known_failure_as_a_failure(project):
    project.suite()
    project.answer(b="no")
    project.promote()
    assert project.run("--runxfail").red == ["b::contains"]


def test_a_judge_that_errors_on_the_cases_that_used_to_fail_is_no_improvement(project):
    project.suite('rubric(), Mean("llm_rubric", 0.5, 0.01)')
    project.answer(b="ok 0.1")
    project.promote()
    project.answer(b="ok nonsense")
    ran = project.run()
    assert ran.rows("error") == ["@run::mean", "b::llm_rubric"]
    assert "0 better" in ran.text


def test_a_check_that_raises_costs_only_its_own_row(project):
    checks = 'check(lambda inputs: 1 / len(inputs.output) > 0, name="divides"), Length(maximum=9)'
    project.suite(checks)
    project.answer(a="")
    ran = project.run()
    assert ran.red == ran.rows("error") == ["a::divides"]
    assert "ZeroDivisionError" in ran.text


def test_hostile_answers_stay_in_their_row_and_junit_still_parses(project):
    target = """
        def target(case):
            deep = {}
            for _ in range(100_000):
                deep = {"k": deep}
            return {"a": "\\ud800 \\0 \\x1b[2J <script>", "b": deep, "c": "ok", "d": object()}[case.id]
    """
    project.suite(cases="abcd", target=target, settings="keep_answers=True")
    ran = project.run("--junitxml=junit.xml", "--digline-report=r.html", "--digline-report=r.json")
    assert list(ran.outcomes.values()) == ["failed", "error", "passed", "error", "skipped"]
    assert "\\ud800 \\x00 \\x1b[2J <script>" in ran.text
    assert ElementTree.parse(project.path / "junit.xml").find("testsuite").get("errors") == "2"
    project.promote()
    assert project.run().outcomes["a::contains"] == "xfail"


def test_strict_wants_a_baseline_that_is_there_and_complete(project):
    project.suite(cases="ab")
    project.answer(b="no")
    missing = project.run("--digline-strict")
    assert (set(missing.outcomes.values()), missing.calls) == ({"error"}, [])
    project.promote("--digline-strict")
    assert project.run("--digline-strict").status == 0
    project.suite(cases="abc")
    project.answer()
    assert project.run().status == 0
    assert project.run("-o", "digline_strict=true").rows("failed") == [
        "@run::baseline",
        "b::contains",
        "c::contains",
    ]


def test_a_suite_with_nothing_left_to_judge_is_an_error(project):
    project.suite(cases='[Case("a", suspended="later")]')
    assert project.promote().rows("error") == ["@run::baseline"]


def test_a_failing_aggregate_shows_its_matrix_and_the_cases_that_changed_sides(project):
    cases = '[Case(c, label="positive") for c in "ab"] + [Case("c", label="negative")]'
    project.suite('Contains("ok"), Accuracy("contains", "1/2", 0)', cases, 'counted_only=["contains"]')
    project.promote()
    project.answer(c="no")
    ran = project.run()
    assert (ran.red, ran.rows("xfail")) == (["@run::accuracy"], ["c::contains"])
    pytest.LineMatcher(ran.text.splitlines()).fnmatch_lines(
        [
            "*labelled positive  TP 2 * FN 0",
            "*labelled negative  FP 1 * TN 0",
            "*c: true negative -> false positive",
        ]
    )
    assert project.accept_as_suggested(ran) == 0
    assert project.run().status == 0


def test_a_changed_prompt_is_shown_beside_failures_and_a_pinned_one_stops_the_run(project):
    project.write("prompt.md", "Be kind.\nBe brief.\n")
    project.write("policy.md", "Refunds take a week.\n")
    project.suite(settings='artifacts=["prompt.md", "policy.md"], pinned=["policy.md"]')
    project.promote()
    project.edit("prompt.md", "kind", "blunt")
    assert project.run().status == 0
    project.answer(b="no")
    pytest.LineMatcher(project.run().text.splitlines()).fnmatch_lines(
        ["b::contains*", "* -Be kind.", "* +Be blunt."]
    )
    project.edit("policy.md", "week", "month")
    ran = project.run()
    assert (set(ran.outcomes.values()), ran.calls) == ({"error"}, [])
    assert project.promote("suite.py::a").status == 1
    assert project.promote("suite.py::@run::baseline").status == 0
    assert project.run().red == ["b::contains"]


@pytest.mark.parametrize(
    ("first", "second", "today", "red"),
    [("", "a", "ab", ["@run::accuracy"]), ("a", "", "ab", ["@run::accuracy"]), ("a", "", "b", [])],
)
def test_adding_a_case_neither_hides_nor_fakes_a_fall_of_an_aggregate(project, first, second, today, red):
    def write(ids):
        cases = f'[Case(c, label="positive") for c in "{ids}"]'
        project.suite('Contains("ok"), Accuracy("contains", 0.5, 0.1)', cases, 'counted_only=["contains"]')

    write("abcdefghij")
    for missed in (first, second):
        project.answer(dict.fromkeys(missed, "no"))
        project.promote()
    project.answer(dict.fromkeys(today, "no"))
    assert project.run().red == red
    write("abcdefghijk")
    assert project.run().red == red


def test_a_function_judges_model_is_watched(project):
    target = "from functools import partial\ntarget = look_up\ndef ask(prompt, model): return judge(prompt)"
    project.suite('rubric(judge=partial(ask, model="stern"))', target=target)
    project.promote()
    project.edit("suite.py", "stern", "soft")
    assert "the judge changed from `ask(stern)` to `ask(soft)`" in project.run().text


def test_a_custom_check_cannot_pass_against_a_limit_other_than_its_own(project):
    target = """
        target = look_up
        class Lenient(AssertionBase):
            name, threshold, tolerance, accepts = "lenient", 1.0, 0.0, TEXT_ONLY
            def __call__(self, inputs):
                return Verdict(Score("lenient", 0.2), 0.1, "pass", "fine")
    """
    project.suite("Lenient()", "a", target=target)
    assert project.run().rows("error") == ["a::lenient"]
