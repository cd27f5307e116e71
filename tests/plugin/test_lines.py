"""The lines at which an IDE places cases and rows."""

import inspect

import pytest

SUITE = """\
from digline import *

TABLE = [
    ("first", "a question"),
    ("second", "another"),
]
target = lambda case: "ok"
suite = Suite(
    "acme", "dev", "desk",
    [Contains("ok")],
    [
        Case("plain"),
        Case(
            id="own",
            assertions=[
                Contains("o"),
                Contains("k"),
            ],
        ),
        *(Case(name, assertions=[Regex("k")]) for name, _ in [*TABLE, ("x" * 2, "")]),
    ],
)
"""


def collect_lines(project, *flags):
    """Returns the line of each case and item, by node id without the file."""
    lines = {}
    for item in project.pytester.inline_genitems(*flags)[0]:
        lines[item.nodeid.split("::", 1)[1]] = item.location[1] + 1
        if case := item.getparent(pytest.Class):
            lines[case.name] = inspect.getsourcelines(case.obj)[1]  # As VS Code does.
            assert lines[case.name] == case.reportinfo()[1] + 1
    return lines


def test_a_case_and_its_own_checks_are_where_a_python_suite_declares_them(project):
    project.write("suite.py", SUITE)
    cases = {"plain": 12, "own": 13, "first": 4, "second": 5, "xx": 20}
    rows = {
        "own::contains": 10,
        "own::contains-2": 16,
        "own::contains-3": 17,
        "first::regex": 4,
        "xx::regex": 20,
    }
    assert collect_lines(project).items() >= (cases | rows).items()
    assert collect_lines(project, "--digline-items=case").items() >= cases.items()


def test_cases_from_another_file_are_on_the_line_that_brings_them_in(project):
    project.write("data.py", "from digline import *\nCASES = [Case('a', assertions=[Regex('k')])]")
    project.write(
        "suite.py",
        "from data import *\ntarget = repr\nsuite = Suite('acme', 'dev', 'desk', "
        "[],\ncases=CASES)\nimport digline",
    )
    assert collect_lines(project, "suite.py").items() >= {"a": 4, "a::regex": 4}.items()
    project.toml("http://127.0.0.1:9", [{"id": "a", "assertions": [{"type": "regex", "pattern": "k"}]}])
    assert collect_lines(project, "suite.toml").items() >= {"a": 5, "a::regex": 5, "a::contains": 15}.items()


def test_each_case_has_a_class_with_a_name_of_its_own(project):
    project.suite(cases=["a/b", "a-b", "A-B"])
    classes = [item.cls for item in project.pytester.inline_genitems()[0]]
    assert all(map(inspect.isclass, classes))
    assert len({each.__name__.lower() for each in classes}) == len(classes) == 4
