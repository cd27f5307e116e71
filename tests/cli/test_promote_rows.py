import io
import sys

import pytest


@pytest.fixture
def red(project):
    """`a` and `b` are worse in both checks, and `c` is better."""
    project.suite('Contains("good"), rubric()', "abcd")
    project.answer(dict.fromkeys("abcd", "good ok 0.8"))
    project.promote()
    project.answer(a="ok 0.2", b="ok 0.6", c="good ok 1.0", d="good ok 0.8")
    project.run()
    return project


def accept(digline, *labels, run="latest"):
    return digline("promote", "--run", run, *(f"--row={label}" for label in labels))


def test_only_the_named_rows_are_accepted_and_nothing_is_called(red, digline):
    before, calls = red.entries(), red.calls()
    said = accept(digline, "a::llm_rubric", "b::contains")
    assert "Accepted 2 rows, with 2 known failures" in said.out and "2 rows still red" in said.out
    assert red.entries() == {**before, "a::llm_rubric": ("fail", 0.2), "b::contains": ("fail", 0)}
    assert red.calls() == calls
    assert red.run().red == ["a::contains", "b::llm_rubric"]


def test_rows_come_from_a_file_or_standard_input(red, digline, monkeypatch):
    (red.path / "rows.txt").write_bytes(b"\xef\xbb\xbfa::contains\r\n\r\nb::contains\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a::llm_rubric")))
    said = digline("promote", "--run=latest", "--rows-from=rows.txt", "--rows-from=-", "--json")
    assert said.json["still_red"] == ["b::llm_rubric"]


def test_one_bad_row_refuses_them_all(red, digline):
    red.answer(a="ok 0.2", b="RAISE")
    red.run()
    red.write("empty.txt", "\n")
    before = red.baseline().read_bytes()
    for arguments, words in [
        (["--row=a::contains", "--row=a::rubric"], "Did you mean `a::llm_rubric`?"),
        (["--row=a::contains", "--row=b::contains"], "could not be judged"),
        (["--row=a::contains", "--replacing=none"], "may hold something that you have not seen"),
        (["--rows-from=empty.txt"], "names no row"),
        (["--rows-from=absent.txt"], "absent.txt"),
        ([], "name the rows to accept with --row"),
    ]:
        said = digline("promote", "--run=latest", *arguments)
        assert said.status == 64 and words in said.err
    assert red.baseline().read_bytes() == before


def test_a_partial_run_has_its_rows_accepted(red, digline):
    red.run("suite.py::a")
    assert "The run is partial" in accept(digline, "b::contains").err
    assert accept(digline, "a::contains", "a::llm_rubric").status == 0
    assert red.run().red == ["b::contains", "b::llm_rubric"]


def test_a_row_that_would_clear_an_unnamed_one_is_refused(red, digline):
    red.edit("suite.py", ", rubric()", ", rubric(tolerance=0.3)")
    assert "b::llm_rubric" in red.run().red
    said = accept(digline, "@run::baseline")
    assert said.status == 64 and "--row b::llm_rubric" in said.err
    assert accept(digline, "@run::baseline", "b::llm_rubric").status == 0
    assert red.run().red == ["a::contains", "a::llm_rubric", "b::contains"]


def test_an_aggregate_is_accepted_without_the_red_rows_that_it_counts(project, digline):
    project.suite('rubric(), Recall("llm_rubric", "1/4", 0)', '[Case(c, label="positive") for c in "abcd"]')
    project.promote()
    project.answer(a="ok 0.1", b="ok 0.1")
    assert project.run().red == ["@run::recall", "a::llm_rubric", "b::llm_rubric"]
    assert accept(digline, "a::llm_rubric").status == 0
    assert project.run().red == ["@run::recall", "b::llm_rubric"]
    assert accept(digline, "@run::recall").status == 0
    assert project.run().red == ["b::llm_rubric"]
