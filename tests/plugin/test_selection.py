"""No call is made for a row that was not selected."""

import pytest

LABELLED = """[Case("a", label="positive", group="x"), Case("b", label="positive", group="y"),
    Case("c", label="negative", group="y")]"""
WITH_RECALL = 'Contains("ok"), rubric(), Recall("contains", "1/2", 0, by_group=True)'


@pytest.mark.parametrize(
    ("arguments", "calls"),
    [
        ((), ["a", "judge", "b", "judge", "c", "judge"]),
        (("-k", "contains"), ["a", "b", "c"]),
        (("suite.py::b",), ["b", "judge"]),
        (("suite.py::b::contains",), ["b"]),
        (("--deselect", "suite.py::a", "-k", "rubric"), ["b", "judge", "c", "judge"]),
        (("-m", "not digline"), []),
        (("suite.py::@run::baseline",), []),
        (("--setup-plan",), []),
        (("--setup-only",), []),
    ],
)
@pytest.mark.parametrize("concurrency", [1, 4])
def test_only_the_calls_that_are_needed_are_made(project, arguments, calls, concurrency):
    project.suite('Contains("ok"), rubric()')
    ran = project.run(*arguments, f"--digline-concurrency={concurrency}")
    assert sorted(ran.calls) == sorted(calls)
    assert bool(project.runs()) == bool(calls)


def test_last_failed_asks_only_what_failed_even_for_a_group(project):
    project.suite(WITH_RECALL, LABELLED)
    project.answer(a="no")
    first = project.run("-k", "not rubric")
    assert first.red == ["@run::recall[group=x]", "a::contains"]
    again = project.run("--lf")
    assert (again.red, again.calls) == (first.red, ["a"])


def test_exitfirst_stops_at_the_failing_case(project):
    project.suite()
    project.answer(b="no")
    assert project.run("-x").calls == ["a", "b"]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_aggregate_alone_runs_its_cases_and_no_other_check(project, concurrency):
    project.suite(WITH_RECALL, LABELLED)
    ran = project.run("suite.py::@run::recall[group=y]", f"--digline-concurrency={concurrency}")
    assert (ran.outcomes, sorted(ran.calls)) == ({"@run::recall[group=y]": "passed"}, ["b", "c"])


@pytest.mark.parametrize("mark", ["skip", "skipif(True, reason='r')", "xfail(run=False)"])
def test_a_wave_does_not_ask_a_case_that_a_mark_skips(project, mark):
    project.suite(settings="concurrency=4")
    project.write(
        "conftest.py",
        f"""
        import pytest
        def pytest_collection_modifyitems(items):
            items[1].add_marker(pytest.mark.{mark})
        """,
    )
    ran = project.run()
    assert (ran.status, ran.asked) == (0, ["a", "c"])


def test_items_by_case_gives_each_its_worst_outcome(project):
    project.suite('Contains("0.9"), rubric()')
    project.answer(b="ok 0.1", c="ok bad")
    ran = project.run("--digline-items=case")
    assert ran.outcomes == {"a": "passed", "b": "failed", "c": "error", "@run::baseline": "skipped"}
    assert all(
        row in ran.text for row in ("b::contains: ", "b::llm_rubric: ", "c::contains: ", "c::llm_rubric: ")
    )
    assert project.run(*ran.suggested).outcomes == {"b": "passed"}
    assert project.entries() == {"b::contains": ("fail", 0), "b::llm_rubric": ("fail", 0.1)}


@pytest.mark.parametrize(
    ("named", "promoted"),
    [
        (["::@run::accuracy"], ["accuracy"]),
        (["::@run::accuracy", "::@run::accuracy[group=y]"], ["accuracy", "accuracy[group=y]"]),
        (["::@run::accuracy", "::@run"], ["accuracy", "accuracy[group=x]", "accuracy[group=y]"]),
    ],
)
def test_promoting_an_aggregate_leaves_the_rows_of_its_groups(project, named, promoted):
    cases = "[Case(each, group=each, label='positive') for each in 'xy']"
    project.suite('Contains("ok"), Accuracy("contains", 0.5, 0, by_group=True)', cases)
    project.promote()
    project.answer(x="no", y="no")
    before = project.run().red
    project.promote(*(f"suite.py{each}" for each in named))
    cleared = set(before) - set(project.run().red)
    assert sorted(each.removeprefix("@run::") for each in cleared if "@run" in each) == promoted
