import re

ANNOTATION = re.compile(r"^::error (.*?)::(.*)", re.MULTILINE)


def read_annotations(text):
    return [
        {**dict(pair.split("=", 1) for pair in properties.split(",")), "message": message}
        for properties, message in ANNOTATION.findall(text)
    ]


def test_failed_and_error_rows_are_annotated_at_their_lines_under_xdist(project, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.path.parent))
    project.suite(cases=["a", "b, 5%", "c"])
    project.write("test_ordinary.py", "import pytest\n@pytest.mark.digline\ndef test_it(): assert False")
    project.promote("suite.py")
    project.answer({"a": "worse", "b, 5%": "RAISE"})
    error, failed = read_annotations(project.xdist("-n1", "--digline-annotate").text)
    lines = (project.path / "suite.py").read_text().splitlines()
    assert failed["title"] == "FAILED suite.py%3A%3Aa%3A%3Acontains"
    assert re.fullmatch(r"ERROR suite.py%3A%3Ab%2C 5%25\w*%3A%3Acontains", error["title"])
    assert failed["file"] == error["file"] == f"{project.path.name}/suite.py"
    assert 'Contains("ok")' in lines[int(failed["line"]) - 1]
    assert "the application fell over" in error["message"]


def test_many_failures_do_not_hide_an_error_and_the_rest_are_counted(project):
    project.suite(cases="abcdefghijkl")
    project.promote()
    project.answer(dict.fromkeys("abcdefghijk", "worse"), l="RAISE")
    assert "\n::" not in project.run().text
    *rows, rest = read_annotations(project.run("--digline-annotate").text)
    assert [each["title"].split()[0] for each in rows] == ["ERROR", *["FAILED"] * 8]
    assert (rest["title"], "11 FAILED and 1 ERROR" in rest["message"]) == ("3 more red rows", True)


def test_an_answer_is_never_a_command(project):
    project.suite(cases="a")
    project.promote()
    project.answer(a="worse\n::warning::from the model")
    text = project.run("--digline-annotate").text
    stopped = re.search(r"^::stop-commands::(\w+)$(.*)^::\1::$", text, re.MULTILINE | re.DOTALL)[2]
    assert 0 < stopped.count("::warning::") == text.count("::warning::")
    assert not read_annotations(stopped)


def test_a_fixtures_error_is_escaped_and_withheld_under_redaction(project):
    target = """
        @pytest.fixture
        def client():
            raise ValueError("private\\n100%\\r")

        def target(case, client): ...
    """
    project.suite(cases="a", target=target)
    (shown,) = read_annotations(project.run("--digline-annotate").text)
    assert shown["message"].startswith("ValueError: private%0A100%25")
    (withheld,) = read_annotations(project.run("--digline-annotate", "--digline-redact").text)
    assert "ValueError" in withheld["message"]
    assert "private" not in withheld["message"]
