import pytest

from digline.load.loader import load_suite
from tests.support.suite_files import PYTHON, refusal_of

WITHOUT_TARGET = PYTHON.partition("def ")[0]


def with_keys(keys):
    return PYTHON.replace('[Case("first-boat")]', f'[Case("first-boat")], {keys}')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_python_suite_gives_its_suite_and_target(project, encoding):
    loaded = load_suite(project.write("suite.py", PYTHON.replace("\n", "\r\n").encode(encoding)))
    assert (loaded.suite.name, loaded.environment, loaded.target(None)) == ("ferries", "dev", "pier 4")
    assert loaded.module.suite is loaded.suite


def test_loading_calls_nothing_and_writes_nothing(project):
    path = project.write("suite.py", PYTHON.replace('return "pier 4"', "raise SystemExit"))
    load_suite(path)
    assert list(project.folder.iterdir()) == [path]


def test_an_edit_that_keeps_the_size_is_seen_at_once(project):
    load_suite(project.write("suite.py", PYTHON))
    assert load_suite(project.write("suite.py", PYTHON.replace("4", "5"))).target(None) == "pier 5"


def test_a_dataclass_with_postponed_annotations_can_be_defined(project):
    source = (
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass A: n: int\n"
    )
    assert load_suite(project.write("suite.py", source + PYTHON)).module.A(3).n == 3


@pytest.mark.parametrize(
    ("asked", "used"), [("live", "live"), ("dev", "dev"), ("other", "dev"), (None, "dev")]
)
def test_only_a_declared_environment_is_used(project, asked, used):
    path = project.write("suite.py", with_keys('environments=["live"]'))
    assert load_suite(path, asked).environment == used


def test_a_refusal_has_the_authors_line_and_no_traceback(project):
    message = refusal_of(project.write("suite.py", PYTHON.replace('"pier")', '"pier", case_sensitive="no")')))
    assert message == 'suite.py:4: Contains: `case_sensitive` takes true or false, not the text "no".'


def test_a_refusal_in_a_helper_names_the_helper(project):
    project.write("ferry_cases.py", "from digline.run import Case\n\nCase('a', label='postive')\n")
    assert refusal_of(project.write("suite.py", "import ferry_cases\n" + PYTHON)).startswith(
        "ferry_cases.py:3: "
    )


def test_a_crash_shows_only_the_authors_frames(project):
    project.write("ferry_app.py", "import json\ntry:\n    json.loads('{')\nexcept ValueError:\n    1 / 0\n")
    message = refusal_of(project.write("suite.py", "\nimport ferry_app\n" + PYTHON))
    assert message.startswith("suite.py:2: this suite could not be imported.")
    assert message.endswith("ZeroDivisionError: division by zero")
    files = [line.split('"')[1] for line in message.splitlines() if line.startswith("  File")]
    assert [file.rpartition("/")[2] for file in files] == ["ferry_app.py", "suite.py", "ferry_app.py"]


@pytest.mark.parametrize(
    ("source", "start", "words"),
    [
        ("import sys; sys.exit(0)\n" + PYTHON, "suite.py:1: ", "SystemExit: 0"),
        (PYTHON.replace("(case):", "(case:"), "suite.py:6: ", "SyntaxError"),
        (PYTHON.replace('"pier")', '"pier", treshold=1)'), "suite.py:4: ", "'treshold'"),
        (WITHOUT_TARGET, "suite.py: ", "Add `def target(case): ...`"),
        (PYTHON.replace("def target", "def traget"), "suite.py: ", "Rename `traget`"),
        (PYTHON.replace("suite =", "SUITE ="), "suite.py: ", "Rename `SUITE`"),
        (PYTHON + "suite = [suite]\n", "suite.py:8: ", "must be a `Suite`, not a list"),
        (WITHOUT_TARGET + "target = 'app'\n", "suite.py:6: ", 'not the text "app"'),
        (WITHOUT_TARGET + "class target: ...\n", "suite.py:6: ", "the class `target` itself"),
        (PYTHON.replace("(case)", "()"), "suite.py:6: ", "must take the case"),
        (PYTHON.replace("(case)", "(*, case)"), "suite.py:6: ", "must take the case"),
        (PYTHON + "target.artifacts = lambda: 'a.md'\n", "suite.py:4: ", "`artifacts()` must give"),
        (PYTHON + "target.artifacts = lambda: {}['a']\n", "suite.py:8: ", "KeyError"),
        (PYTHON.encode() + b"# caf\xe9\n", "suite.py: ", "line 8 of `suite.py` is not UTF-8"),
    ],
)
def test_a_broken_suite_is_refused_with_its_place(project, source, start, words):
    message = refusal_of(project.write("suite.py", source))
    assert message.startswith(start)
    assert words in message


def test_a_missing_suite_and_target_are_reported_together(project):
    assert len(refusal_of(project.write("suite.py", "import digline\n")).splitlines()) == 2


def test_a_target_may_take_fixtures(project):
    assert (
        load_suite(project.write("suite.py", PYTHON.replace("(case)", "(case, app)"))).target(1, 2)
        == "pier 4"
    )


def test_a_skip_passes_through(project):
    path = project.write("suite.py", "import pytest\npytest.importorskip('no_such_ferry')\n" + PYTHON)
    with pytest.raises(pytest.skip.Exception):
        load_suite(path)


def test_cases_that_a_built_in_target_cannot_ask_are_refused(project):
    target = """
from digline.targets import HttpTarget
target = HttpTarget("http://127.0.0.1:9/", body={"q": "case.vars.question"}, output_path="reply")
"""
    message = refusal_of(project.write("suite.py", WITHOUT_TARGET + target))
    assert message.startswith("suite.py:8: ")
    assert "`first-boat`" in message


def test_artifacts_are_found_from_the_suite_file(project):
    project.write("evals/prompts/tone.md", "Be brief.\r\n".encode("utf-8-sig"))
    project.write("evals/rules.md", "No dogs.")
    source = with_keys('artifacts=["prompts/tone.md"], pinned=["./prompts/tone.md", "rules.md"]')
    source += "target.artifacts = lambda: [__file__.replace('suite.py', 'rules.md')]\n"
    loaded = load_suite(project.write("evals/suite.py", source))
    assert loaded.artifacts == {"prompts/tone.md": "Be brief.\n", "rules.md": "No dogs."}
    assert loaded.pinned == ("prompts/tone.md", "rules.md")


def test_a_target_may_offer_texts_by_name(project):
    source = with_keys('pinned=["system"]') + "target.artifacts = lambda: {'system': '\\ufeffOne\\r\\ntwo'}\n"
    loaded = load_suite(project.write("suite.py", source))
    assert (loaded.artifacts, loaded.pinned) == ({"system": "One\ntwo"}, ("system",))


def test_each_check_has_the_line_of_its_call(project):
    source = """\
        from digline import core
        from digline.core import Contains, Precision, Repeated, Regex as Shape
        from digline.run import Case, Suite
        cases = [Case("a", label="positive", assertions=[Contains("own")]), Case("b", label="negative")]
        suite = Suite("harbour", "dev", "ferries", cases=cases, assertions=[
            Precision("first", "1/2", 0),
            Repeated(
                Contains("inner", name="inner"), 3, "2/3"),
            Contains("a", name="first"),
            core.Contains("b", name="second"),
            Shape("c"),
        ])
        target = print
        """
    assert load_suite(project.write("suite.py", source)).check_lines == (7, 9, 10, 5, 6)


def test_another_kind_of_file_is_refused(project):
    assert refusal_of(project.write("suite.yaml", "")) == "suite.yaml: a suite is a `.toml` or a `.py` file."
