"""Tags select cases, and do nothing else."""

import json

import pytest

from digline.gate.spec import SuiteSpec
from digline.store.format import from_builtins
from tests.support.server import Server

STRICT = ("--strict-markers", "-W", "error")
TAGGED = "[Case('a', tags=['smoke', 'eu']), Case('b', tags=['eu']), Case('c')]"


@pytest.mark.parametrize("items", ["check", "case"])
@pytest.mark.parametrize(
    ("expression", "asked"), [("smoke", "a"), ("eu and not smoke", "b"), ("not eu", "c")]
)
def test_tags_select_cases(project, items, expression, asked):
    project.suite(cases=TAGGED)
    ran = project.run("-m", expression, f"--digline-items={items}", *STRICT)
    assert (ran.status, ran.asked) == (0, [asked])


def test_workers_select_by_tag_and_the_run_keeps_the_tags(project):
    project.suite(cases=TAGGED.replace("'smoke'", "'skip'"))
    ran = project.xdist("-n2", "-m", "skip", *STRICT)
    assert (ran.status, ran.outcomes) == (0, {"a::contains": "passed"})
    outline = json.loads(project.runs()[0].read_text().splitlines()[0])["start"]["outline"]
    cases = from_builtins(outline, SuiteSpec).config.cases
    assert [cases[each].tags for each in "abc"] == [("skip", "eu"), ("eu",), ()]


def test_changing_tags_is_no_edit(project):
    project.suite(cases=TAGGED)
    project.promote()
    accepted = project.baseline().read_text()
    assert "smoke" not in accepted
    project.edit("suite.py", "'smoke'", "'nightly'")
    ran = project.run("--digline-strict", "--digline-replay", "-m", "nightly or not eu")
    assert (ran.status, ran.calls, ran.rows("passed")) == (
        0,
        [],
        ["@run::baseline", "a::contains", "c::contains"],
    )
    project.promote()
    assert project.baseline().read_text() == accepted


@pytest.mark.parametrize(
    "tag", ["skip", "skipif", "xfail", "parametrize", "usefixtures", "timeout", "vcr", "asyncio", "parked"]
)
def test_a_tag_never_acts_as_a_mark_of_pytest_or_a_plugin(project, tag):
    project.write(
        "conftest.py",
        """
        import pytest

        def pytest_configure(config):
            config.addinivalue_line("markers", "parked(why): is skipped")

        def pytest_runtest_setup(item):
            if any(mark.name in ("parked", "timeout", "vcr", "asyncio") for mark in item.iter_markers()):
                pytest.skip()
        """,
    )
    project.suite(cases=f"[Case('a', tags=[{tag!r}]), Case('b')]")
    project.answer(a="no")
    for expression in (tag, f"tag_{tag}"):
        assert project.run("-m", expression, *STRICT).outcomes == {"a::contains": "failed"}


def test_a_mark_that_the_project_declares_is_shared_with_its_tests(project):
    project.write("pytest.ini", "[pytest]\nmarkers =\n  smoke: quick\n  skip: again\n")
    project.write(
        "conftest.py", "def pytest_itemcollected(item): print([m.name for m in item.iter_markers()])"
    )
    project.write("test_it.py", "import pytest\n@pytest.mark.smoke\ndef test_it(): pass")
    project.suite(cases="[Case('a', tags=['smoke', 'skip']), Case('b')]")
    ran = project.run("-m", "smoke", "-s", *STRICT)
    assert ran.outcomes == {"a::contains": "passed", "test_it": "passed"}
    assert "['digline', 'smoke', 'tag_skip']" in ran.text


@pytest.mark.parametrize(
    ("tag", "expression"),
    [
        ("edge case", "edge_case"),
        ("lang:en", "(lang:en)"),
        ("lang:en", "lang_en"),
        ("c#", "c# and not(other)"),
        ("not", "tag_not and not other"),
        ("_draft", "_draft"),
        ("billing/eu-1.2", "billing/eu-1.2"),
        ("हिन्दी", "हिन्दी"),
    ],
)
def test_any_text_can_be_a_tag(project, tag, expression):
    project.suite(cases=f"[Case('a', tags=[{tag!r}]), Case('b', tags=['other'])]")
    ran = project.run("--collect-only", "-q", "-m", expression, *STRICT)
    assert [line for line in ran.text.splitlines() if "::" in line] == ["suite.py::a::contains"]


def test_a_json_case_takes_tags(project):
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(server.url, [{"id": "a", "tags": ["smoke"]}, "b"])
        assert project.run("-m", "smoke", *STRICT).outcomes == {"a::contains": "passed"}


def test_a_csv_column_named_tags_is_a_variable(project):
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(server.url)
        project.edit("suite.toml", "cases.json", "cases.csv")
        project.edit("suite.toml", '"case.id"', '"case.vars.tags"')
        project.write("cases.csv", "id,tags\na,smoke\n")
        assert project.run().status == 0
    assert [each.json for each in server.requests] == [{"id": "smoke"}]
