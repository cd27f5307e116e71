"""Windows is simulated: by its flag, `ntpath` and the errors that it raises."""

import ntpath
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from digline._util import files
from digline._util.files import join_command, make_relative


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(files, "ON_WINDOWS", True)
    monkeypatch.setattr(files, "_RETRY_WAITS", (0, 0, 0))


@pytest.mark.parametrize("name", ["aux", "NUL", "com1", "Lpt9.v2", "con .x", "v1."])
def test_a_reserved_name_is_refused_on_windows_alone(project, request, name):
    project.suite(name=name)
    assert project.promote().status == 0
    request.getfixturevalue("windows")
    ran = project.run()
    assert "`name` takes a name that can be a folder" in ran.text
    assert f"not `{name}`, which Windows allows no folder" in ran.text and ran.calls == []


def test_tenants_and_environments_are_held_to_it_too_and_longer_names_are_not(project, windows):
    project.suite(tenant="prn", name="auxiliary", settings='environments=["com10", "con"]')
    text = project.run().text
    assert "`prn`, which Windows" in text and "`con`, which Windows" in text
    assert "`name` takes" not in text


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))
    root = PureWindowsPath(r"C:\work\app")
    assert make_relative(PureWindowsPath(r"c:\work\evals\suite.py"), root) == "../evals/suite.py"
    elsewhere = make_relative(PureWindowsPath(r"D:\evals\suite.py"), root)
    assert (elsewhere, root / elsewhere) == ("D:/evals/suite.py", PureWindowsPath(r"D:\evals\suite.py"))


def test_a_suite_with_no_relative_path_is_promoted_and_accepted(project, monkeypatch):
    def relpath(path, start):
        return ntpath.relpath("D:/evals", "C:/work")

    monkeypatch.setattr(files, "os", SimpleNamespace(sep="/", path=SimpleNamespace(relpath=relpath)))
    project.suite()
    project.promote()
    project.answer(a="no")
    command = project.run().suggested
    assert command[0] == f"{project.path}/suite.py::a::contains"
    project.run(*command)
    assert project.entries()["a::contains"] == ("fail", 0)


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("evals/suite.py::@run::baseline", "evals/suite.py::@run::baseline"),
        ("s.py::@run::precision[group=a b]", '"s.py::@run::precision[group=a b]"'),
        ("s.py::Q&A|x^", '"s.py::Q&A|x^"'),
        ("s.py::it's", '"s.py::it\'s"'),
        ('s.py::5" & up', '"s.py::5"" & up"'),
        ("my evals\\", '"my evals\\\\"'),
    ],
)
def test_a_word_is_quoted_for_cmd(windows, word, quoted):
    assert join_command(["pytest", word]) == f"pytest {quoted}"


def test_the_accept_command_is_quoted_so(project, windows):
    project.suite(cases=["Q&A"])
    project.promote()
    project.answer({"Q&A": "no"})
    assert 'pytest "suite.py::Q&A::contains" --digline-promote' in project.run().text


@pytest.mark.parametrize(("refusals", "status"), [(3, "fail"), (4, "pass")])
def test_a_baseline_that_is_held_open_is_waited_for_and_then_named(
    project, windows, monkeypatch, refusals, status
):
    project.suite()
    project.promote()
    project.answer(a="no")
    errors, replace = [PermissionError(13, "Access is denied")] * refusals, Path.replace

    def replace_unless_open(draft, path):
        if errors and path == project.baseline():
            raise errors.pop()
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    ran = project.promote()
    assert project.entries()["a::contains"][0] == status
    assert ("dev.json is open in another program" in ran.text) == (status == "pass") == bool(ran.status)
