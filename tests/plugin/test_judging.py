"""What a judge is shown in a real run, and what the reports say about it."""

import json

import pytest

from digline.cli import main
from tests.support.models import ModelServer, stay_on_loopback

ECHO = 'rubric(judge=lambda prompt: log(prompt) or JudgeReply(0.1, "Poor."))'


def test_the_variables_are_the_input_of_a_bare_output_also_in_a_replay(project):
    target = """
        def target(case):
            case.vars.clear()
            return look_up(case)
    """
    project.suite(ECHO, "[Case('a', {'q': 'When?', 'photo': b'123', 'client': object()})]", target=target)
    for ran in (project.run(), project.run("--digline-replay")):
        shown = '{"q": "When?", "photo": "(3 bytes)", "client": "(a `object`)"}'
        assert shown in ran.calls
        assert f"input     {shown}" in ran.text
        assert "saw no input" not in ran.text


def test_personal_data_in_such_an_input_is_still_masked(project):
    checks = r"Contains('no'), PiiAbsent([PiiPattern('name', r'Kim\sLee')])"
    project.suite(checks, r"[Case('a', {'q': 'I am Kim\nLee'})]")
    assert 'input     {"q": "I am [name]"}' in project.run().text


@pytest.mark.parametrize("arguments", [(), ("-n2", "--digline-redact")])
def test_every_report_gives_each_warning_once(project, capsys, arguments):
    project.suite('LlmRubric("Tone, 1 to 5.", judge, 0.5, 0), Contains("never")')
    project.answer(a={"output": "ok 0.1"}, b={"output": "ok 0.9"}, c={"output": "ok 0.1", "input": "When?"})
    reports = ["report.md", "report.html", "report.json"]
    run = project.xdist if arguments else project.run
    ran = run(*arguments, *(f"--digline-report={name}" for name in reports))
    capsys.readouterr()
    main(["compare"])
    for text in (ran.text, capsys.readouterr().out, *((project.path / name).read_text() for name in reports)):
        assert text.count("the judge saw no input in 2 cases") == 1
        assert text.count("names the range 1 to 5") == 1
    assert ran.text.count("note      the judge saw no input") == 1
    (suite,) = json.loads((project.path / "report.json").read_text())["suites"]
    assert [(row["case"], row["check"]) for row in suite["rows"] if row["details"]] == [("a", "llm_rubric")]


def test_a_conversation_is_its_own_input(project):
    project.suite("rubric()", "[Case('a', turns=['When?'])]")
    project.answer(a={"output": "ok 0.1"})
    ran = project.run()
    assert (ran.red, "saw no input" in ran.text) == (["a::llm_rubric"], False)


def test_scale_and_no_claims_in_toml_are_promoted_and_replayed_without_a_call(project, monkeypatch):
    def script(asked):
        grade = {"score": 4} if "Rubric" in asked.prompt else {"supported": 0, "total": 0}
        return json.dumps({**grade, "reason": "So."}) if asked.system else "I cannot find that."

    judged = 'judge = "openai/gpt-5.6-sol", threshold = 0.5, tolerance = 0'
    project.write("prompt.md", "When?")
    project.write("cases.json", '[{"id": "a", "context": ["Boats sail."]}]')
    project.write(
        "suite.toml",
        f"""
        assertions = [
            {{ type = "llm_rubric", rubric = "Tone, 1 to 5.", scale = [1, 5], {judged} }},
            {{ type = "faithfulness", no_claims = "pass", {judged} }},
        ]
        suite = {{ tenant = "acme", environment = "dev", name = "desk", cases = "cases.json", samples = 1 }}
        target = {{ type = "provider", provider = "openai/gpt-5.6-sol", prompt_file = "prompt.md" }}
        """,
    )
    stay_on_loopback(monkeypatch)
    with ModelServer(script) as models:
        for name, value in models.environment.items():
            monkeypatch.setenv(name, value)
        assert "Warning" not in project.promote().text
        assert project.entries() == {"a::llm_rubric": ("pass", 0.75), "a::faithfulness": ("pass", 1.0)}
        assert project.run("--digline-replay", "--digline-strict").status == 0
        assert len(models.asked) == 3


def test_a_reply_off_the_scale_is_not_kept_for_a_resumed_run(project):
    project.suite("rubric()", "a")
    project.answer(a="ok 4")
    assert "give the check that `scale`" in project.run().text
    assert project.run("--digline-resume").calls == ["judge"]
