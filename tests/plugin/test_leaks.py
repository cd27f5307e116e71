"""A marker is planted in everything, and looked for in every output."""

import pytest

from digline.cli import main
from tests.support.server import Reply, Server

OUTPUTS = ["--junitxml=out.xml", "-o", "junit_logging=all", "-vv", "-rA", "--showlocals"]
OUTPUTS += [f"--digline-report=out.{suffix}" for suffix in ("html", "md", "json")]

TALKATIVE = """
    import logging, sys

    @pytest.fixture(autouse=True)
    def noisy():
        print("MARKER-fixture")

    def target(case):
        print("MARKER-stdout")
        print("MARKER-stderr", file=sys.stderr)
        logging.error("MARKER-log")
        if case.id == "b":
            raise RuntimeError("MARKER-exception")
        if case.id == "c":
            raise CallError("MARKER-outage", systemic=True)
        calls = [{"tool": "find", "arguments": {"q": "MARKER-argument"}, "result": "MARKER-result"}]
        return Response("MARKER-answer", input="MARKER-input", tool_calls=calls, context=["MARKER-passage"])
"""
PLANTED = ["fixture", "stdout", "stderr", "log", "exception", "outage", "argument"]
PLANTED += ["answer", "input", "passage", "reason", "expected", "prompt"]
CHECKS = """Equals(), rubric(judge=lambda p: JudgeReply(0.1, "MARKER-reason")), ToolsCalled(["other"]),
    ToolCalledWith("find", {"q": "MARKER-wanted"}), Length(maximum=3)"""


def everything(project, ran):
    return ran.text + "".join(path.read_text() for path in project.path.glob("out.*"))


@pytest.fixture
def talkative(project):
    def write(settings=""):
        cases = '[Case(c, vars={"v": "MARKER-var"}, expected="MARKER-expected") for c in "abc"]'
        project.suite(CHECKS, cases, f'artifacts=["prompt.md"], keep_answers=True, {settings}', TALKATIVE)

    project.write("prompt.md", "MARKER-prompt one")
    write()
    project.promote("suite.py::a::length")
    project.write("prompt.md", "MARKER-prompt two")
    return write


@pytest.mark.parametrize("arguments", [(), ("--digline-concurrency=4",), ("--digline-items=case",)])
def test_redaction_removes_every_marker_that_is_otherwise_shown(project, talkative, arguments):
    shown = everything(project, project.run(*OUTPUTS, *arguments))
    assert [each for each in PLANTED if f"MARKER-{each}" not in shown] == []
    redacted = everything(project, project.run(*OUTPUTS, *arguments, "--digline-redact", "--full-trace"))
    assert "MARKER" not in redacted
    assert "scored 0.10, under the threshold of 0.50" in redacted


def test_redaction_holds_across_workers_and_in_the_command(project, talkative, capsys):
    assert "MARKER" not in everything(project, project.xdist("-n2", *OUTPUTS, "--digline-redact"))
    capsys.readouterr()
    for verb in (
        ["compare"],
        ["explain", "--json"],
        ["diff", "latest", "latest"],
        ["report", "-o", "out.html"],
    ):
        main([*verb, "--redact"])
    printed = capsys.readouterr().out
    assert "a::llm_rubric" in printed
    assert "MARKER" not in printed + (project.path / "out.html").read_text()


def test_a_disclosure_lets_through_only_what_it_names(project, talkative):
    talkative('disclosure=Disclosure(score_metadata={"called"}, artifacts=True)')
    shown = everything(project, project.run(*OUTPUTS, "--digline-redact"))
    assert [each for each in PLANTED if f"MARKER-{each}" in shown] == ["prompt"]
    assert '"called"' in shown
    assert '"unit"' not in (project.path / "out.json").read_text()


def test_personal_data_is_masked_even_where_its_check_was_not_selected(project):
    target = "def target(case):\n    print('to ada@example.org')\n    return 'write to\\nada@example.org'"
    judge = 'lambda p: JudgeReply(0, "it names ada@example.org")'
    project.suite(f"PiiAbsent(), rubric(judge={judge})", "a", "keep_answers=True", target)
    shown = everything(project, project.run(*OUTPUTS, "-k", "rubric"))
    project.promote()
    assert "[email]" in shown
    assert "ada@" not in shown + project.baseline().read_text()


def test_a_secret_that_the_application_echoes_reaches_no_output_or_file(project, monkeypatch):
    monkeypatch.setenv("DIGLINE_TOKEN", "sk-very-private\n")

    def echo(request):
        said = f"you sent {request.headers['Authorization']}"
        return Reply({"error": said}, 400) if request.json["id"] == "a" else {"answer": said}

    with Server(echo) as server:
        headers = 'headers = { Authorization = "Bearer ${DIGLINE_TOKEN}" }'
        project.toml(server.url, settings="keep_answers = true", target=headers)
        ran = project.run(*OUTPUTS)
        project.promote()
    stored = "".join(path.read_text() for path in project.path.glob(".digline/**/*.json*"))
    assert "you sent [secret]" in ran.text
    assert "very-private" not in everything(project, ran) + stored
    assert "--digline-replay" not in ran.suggested


def test_a_long_variable_in_a_query_is_a_secret_whatever_its_parameter(project, monkeypatch):
    monkeypatch.setenv("DIGLINE_CODE", "FunctionKey123")
    with Server(lambda request: Reply({"path": request.path}, 400)) as server:
        project.toml(server.url + "/?code=${DIGLINE_CODE}")
        assert "/?code=[secret]" in project.run().text


@pytest.mark.parametrize("escapes", [{"/": r"\/"}, {"+": r"\u002B"}, {"/": "&#x2F;"}])
def test_a_secret_that_is_echoed_with_escapes_reaches_no_output_or_file(project, monkeypatch, escapes):
    monkeypatch.setenv("DIGLINE_TOKEN", "very/private+key")

    def echo(request):
        said = "you sent " + request.headers["X-Key"].translate(str.maketrans(escapes))
        return Reply(said.encode(), 400) if request.json["id"] == "a" else {"answer": said}

    with Server(echo) as server:
        project.toml(server.url, target='headers = { X-Key = "${DIGLINE_TOKEN}" }')
        ran = project.run(*OUTPUTS)
    assert "you sent [secret]" in ran.text
    assert "private" not in everything(project, ran) + project.runs()[0].read_text()


REPORT_LOG = """
    import json, os

    def pytest_runtest_logreport(report):
        if "PYTEST_XDIST_WORKER" not in os.environ:
            with open("out.log", "a") as log:
                print(json.dumps(report._to_json(), default=repr), file=log)
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_plugin_that_logs_whole_reports_gets_no_withheld_text(project, talkative, workers):
    project.write("conftest.py", REPORT_LOG)
    project.xdist("-n", workers, "--digline-redact")
    logged = (project.path / "out.log").read_text()
    assert "scored 0.10, under the threshold of 0.50" in logged and "MARKER" not in logged
