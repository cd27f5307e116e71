"""Redaction where case data could get out other than through a row."""

import pytest

from digline.cli import main

SHARED = """
    import logging, pytest

    @pytest.fixture(scope="session")
    def seen():
        yield (seen := [])
        print("MARKER", seen)
        logging.error("MARKER")
        {ending}
"""
UNRELATED = """
    import pytest

    @pytest.fixture
    def own():
        yield
        print("its own teardown")

    def test_first(own):
        assert False

    def test_last():
        print("its own output")
        assert False
"""
JUNIT = ["--junitxml=out.xml", "-o", "junit_logging=all"]


@pytest.mark.parametrize("ending", ["", "raise RuntimeError('MARKER')"])
@pytest.mark.parametrize(
    "target",
    [
        "def target(case, seen):\n    return 'ok'",
        "def target(case, request):\n    request.getfixturevalue('seen')\n    return 'ok'",
    ],
    ids=["named", "requested"],
)
def test_a_targets_fixture_that_ends_with_another_test_shows_nothing(project, target, ending):
    project.suite(target=target)
    project.write("conftest.py", SHARED.format(ending=ending))
    project.write("test_unrelated.py", UNRELATED)
    shown, redacted = project.run(), project.run("--digline-redact", *JUNIT)
    assert "MARKER" in shown.text
    assert "MARKER" not in redacted.text + (project.path / "out.xml").read_text()
    assert "its own output" in redacted.text and "its own teardown" in redacted.text
    assert redacted.reported == shown.reported


@pytest.mark.parametrize("ending", ["", "raise RuntimeError('MARKER')"])
def test_nor_does_one_that_ends_after_ctrl_c(project, ending):
    project.suite(target="def target(case, seen):\n    raise KeyboardInterrupt")
    project.write("conftest.py", SHARED.format(ending=f"open('ended', 'w').close(); {ending}"))
    ran = project.spawn("--digline-redact")
    assert (ran.status, (project.path / "ended").exists()) == (pytest.ExitCode.INTERRUPTED, True)
    assert "MARKER" not in ran.text
    assert ("RuntimeError in teardown" in ran.text) == bool(ending)


@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        ("cases.json", '[{"id": "a", "vars": "MARKER"}]', "cases.json:1: case `a`: `vars` takes a table"),
        ("cases.json", '[{"id": "a", "vars": "MARKER", "canary": 1}]', "`vars` takes a table"),
        ("cases.json", '[\n"MARKER"]', "cases.json:2: case #1"),
        ("cases.json", '[{"id": "a", "MARKER": 1}]', "cases.json:1: case `a`"),
        ("cases.jsonl", '{"id": "a", "context": [["x"], "y"], "label": "MARKER"}', "`label` takes"),
        ("cases.csv", "MARKER,MARKER\nc,d", "cases.csv:"),
        ("cases.csv", "id,canary\na,MARKER", "cases.csv:2: case `a`: `canary` takes true or false"),
    ],
)
def test_a_slip_in_a_cases_file_is_located_but_not_quoted(project, capsys, name, text, kept):
    project.toml("http://127.0.0.1", settings="smaples = 1")
    project.edit("suite.toml", "cases.json", name)
    project.write(name, text)
    assert "MARKER" in project.run().text
    by_pytest = project.run("--digline-redact").text
    capsys.readouterr()
    assert main(["explain", "--redact"]) == 64
    for shown in (by_pytest, capsys.readouterr().err):
        assert "MARKER" not in shown
        assert kept in shown and "Did you mean `samples`?" in shown


@pytest.mark.parametrize(
    ("cases", "kept"),
    [
        ('[Case("a", vars="MARKER")]', "`vars` takes a table"),
        ('[Case("a"), "MARKER"]', "`cases` takes a list"),
        ('[Case(print("MARKER") or int("MARKER"))]', "ValueError"),
    ],
)
def test_so_is_one_in_the_cases_of_a_python_suite(project, cases, kept):
    project.suite(cases=cases)
    assert "MARKER" in project.run().text
    shown = project.run("--digline-redact").text
    assert "MARKER" not in shown
    assert kept in shown and "suite.py:" in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\ndigline_redact = true"),
        ("pytest.ini", "[pytest]\naddopts = -ra --digline-redact"),
        ("pytest.ini", "[pytest]\naddopts = -o digline_redact=yes"),
        ("pytest.ini", "[pytest]\naddopts = @arguments.txt"),
        ("pyproject.toml", "[tool.pytest.ini_options]\ndigline_redact = true"),
        ("evals/tox.ini", "[pytest]\ndigline_redact = 1"),
        ("PYTEST_ADDOPTS", "--digline-redact"),
    ],
)
def test_the_command_redacts_when_pytest_is_set_to(project, capsys, monkeypatch, name, text):
    def explain(*more):
        capsys.readouterr()
        assert main(["explain", *more]) == 0
        return capsys.readouterr().out

    project.suite(target="target = lambda case: 'MARKER'", file="evals/suite.py")
    project.write("arguments.txt", "--digline-redact\n")
    project.run()
    (project.path / "pytest.ini").unlink()
    assert "MARKER" in explain()
    monkeypatch.setenv(name, text) if name.isupper() else project.write(name, text)
    assert "a::contains" in explain() and "MARKER" not in explain() + explain("--json")
    main(["report", "-o", "out.html"])
    assert "MARKER" not in (project.path / "out.html").read_text()
    assert "MARKER" in explain("--no-redact")


@pytest.mark.parametrize("text", ["[pytest]\ndigline_redact = ture", "[pytest", "[pytest]\naddopts = @gone"])
def test_the_command_shows_nothing_when_it_cannot_tell(project, capsys, text):
    project.suite()
    project.run()
    project.write("pytest.ini", text)
    assert main(["explain"]) == 64
    assert "--no-redact" in capsys.readouterr().err
    assert main(["explain", "--no-redact"]) == 0
