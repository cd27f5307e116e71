import json
import re
import shlex
import tomllib

import jsonschema
import pytest
import yaml

from tests.support.models import ModelServer, meet_criteria, stay_on_loopback


@pytest.mark.parametrize("form", [(), ("--toml",)])
def test_init_writes_a_suite_that_passes_at_once_and_overwrites_nothing(project, digline, form):
    said = digline("init", *form)
    assert '-m "not digline"' in said.out
    assert len(project.run().rows("passed")) == 5
    written = {path: path.read_bytes() for path in (project.path / "evals").iterdir() if path.is_file()}
    assert digline("init").status == digline("init", "--toml").status == 64
    assert {
        path: path.read_bytes() for path in (project.path / "evals").iterdir() if path.is_file()
    } == written


def test_the_guide_for_assistants_names_real_commands_and_keys(project, digline):
    assert "AGENTS.md" in digline("init", "my evals").out
    guide = (project.path / "my evals" / "AGENTS.md").read_text()
    project.edit("my evals/suite.py", "Thanks for asking.", "")
    report = json.loads(digline(*shlex.split(re.search(r"^    digline (.*)", guide, re.MULTILINE)[1])).out)
    (suite,) = report["suites"]
    assert report["verdict"] == "failed"
    names = {*report, *suite, *suite["outcomes"], *suite["rows"][0]}
    assert set(re.findall(r"`(\w+)`", guide)) <= names
    for verb in re.findall(r"`digline (\w+)`", guide):
        with pytest.raises(SystemExit, match=r"^0$"):
            digline(verb, "--help")
    assert project.run(re.search(r"`pytest (.*?)`", guide)[1]).status == 0


def test_init_leaves_a_guide_that_is_there(project, digline):
    guide = project.write("evals/AGENTS.md", "Ours.")
    said = digline("init")
    assert (said.status, guide.read_text()) == (0, "Ours.")
    assert "Wrote evals/suite.py.\n" in said.out.replace("\\", "/")


def test_the_printed_schemas_accept_what_init_writes_and_catch_a_typo(project, digline):
    digline("init", "--toml")
    suite = tomllib.loads((project.path / "evals/suite.toml").read_text())
    jsonschema.validate(suite, digline("schema").json)
    jsonschema.validate(
        json.loads((project.path / "evals/cases.json").read_text()), digline("schema", "cases").json
    )
    suite["assertions"][0]["treshold"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(suite, digline("schema").json)


@pytest.mark.parametrize(("form", "file"), [((), "suite.py"), (("--toml",), "conftest.py")])
def test_what_init_writes_confirms_a_regression_and_accepts_it(project, digline, form, file):
    digline("init", *form)
    assert "2 cases, 4 calls (up to 6 " in project.promote().text
    project.edit(f"evals/{file}", "Thanks for", "Good of you,")
    seen = project.spawn()
    assert seen.red == ["@run::drift[contains]", "invoice::contains", "password::contains"]
    assert "seen over 3 samples" in seen.text
    assert project.promote("--digline-replay").status == project.spawn("--digline-strict").status == 0


def test_the_suite_schema_knows_the_keys_for_noise(digline):
    keys = digline("schema").json["properties"]["suite"]["properties"]
    assert keys["baseline_samples"]["type"] == keys["samples"]["type"] == "integer"
    assert "default" not in keys["samples"]


def test_promote_accepts_confirmed_rows_and_counts_those_that_it_keeps(project, digline):
    project.suite(settings='false_alarms="1/20"')
    project.promote()
    project.answer(a="worse")
    project.run()
    key = re.search(r"--replacing (\w+)", digline("promote", "--run", "latest", "--replacing", "none").err)[1]
    said = digline("promote", "--run", "latest", "--replacing", key)
    assert "2 rows showed no change" in said.out
    assert project.entries()["a::contains"] == ("fail", 0)


@pytest.mark.parametrize("model", ["ollama/llama3.2", "anthropic/claude-haiku-4-5", "openrouter/a/b:free"])
def test_init_writes_a_suite_for_a_model_that_runs_with_no_edit(project, digline, monkeypatch, model):
    stay_on_loopback(monkeypatch)
    with ModelServer(meet_criteria(True, True)) as models:
        for name, value in models.environment.items():
            monkeypatch.setenv(name, value)
        assert "Before it can run" not in digline("init", "--provider", model).out
        assert not models.asked
        assert project.run().status == 0
    assert [asked.model for asked in models.asked] == [model.partition("/")[2]] * 4
    jsonschema.validate(
        tomllib.loads((project.path / "evals/suite.toml").read_text()), digline("schema").json
    )
    cases = yaml.safe_load((project.path / "evals/cases.yaml").read_text())
    jsonschema.validate(cases, digline("schema", "cases").json)


def test_init_says_what_the_model_needs_and_writes_nothing_for_an_unknown_vendor(
    project, digline, monkeypatch
):
    stay_on_loopback(monkeypatch)
    assert "Did you mean `gemini`?" in digline("init", "--provider", "gemni/flash").err
    assert digline("init", "--provider", "gemini").status == 64
    assert not (project.path / "evals").exists()
    assert "Before it can run" not in digline("init", "free", "--provider", "ollama/llama3.2").out
    assert "Set `AZURE_BASE_URL`." in digline("init", "own", "--provider", "azure/mine").out
    monkeypatch.setattr("digline.cli.suite.find_spec", lambda name: name != "openai")
    said = digline("init", "--provider", "groq/unheard-of").out
    assert "Run `pip install openai`." in said and "Set `GROQ_API_KEY`." in said and "pricing" in said
