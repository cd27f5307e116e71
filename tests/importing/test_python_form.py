"""The `suite.py` that `digline import` writes, and the helper that runs promptfoo's scripts."""

import json
import shutil

import pytest

from digline.cli import main
from digline.core import EvaluatorInputs
from digline.importing import promptfoo_scripts
from digline.importing.promptfoo_scripts import JavaScript, Python, add_scripts
from digline.load.loader import load_suite
from digline.providers import find_provider
from digline.run import Case
from tests.support.models import ModelServer, stay_on_loopback

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


def judge(script, output="a;b", files=(), **variables):
    [case] = add_scripts([Case("one", variables)], {}, files)
    return script(EvaluatorInputs(output, "the prompt", metadata={"case": case.metadata}))


@needs_node
@pytest.mark.parametrize(
    ("code", "settings", "status"),
    [
        ("output.length === 3;", {}, "pass"),
        ("output.length > 3", {}, "fail"),
        ("output.length > 3\n", {"negated": True}, "pass"),
        ("const s = output; const t = ';'; s === 'a;b' // so; it is", {}, "pass"),
        ("console.log('{}');\nreturn context.vars.n === context.config.n", {"config": {"n": 2}}, "pass"),
        ("Promise.resolve(context.prompt === 'the prompt')", {}, "pass"),
        ("0.01", {}, "pass"),
        ("0", {}, "fail"),
        ("7", {"min_score": 7}, "pass"),
        ("0.4", {"min_score": 0.5}, "fail"),
        ("{pass: true, score: 0, reason: 'fine'}", {"min_score": 0.5}, "pass"),
        ("{pass: false, score: 1, reason: 'rude'}", {}, "fail"),
        ("{pass: 'false'}", {}, "fail"),
        ("'true'", {}, "fail"),
        ("NaN", {"negated": True}, "fail"),
        ("const a = 1;\na === 2", {"negated": True}, "fail"),
        ("JSON.parse(output).bad", {"negated": True}, "fail"),
        ("true", {"parse_output": True}, "fail"),
        ("output ===", {"negated": True}, "error"),
        ("process.exit(0)", {}, "error"),
        ("new Promise(() => {})", {}, "error"),
    ],
)
def test_javascript_passes_and_fails_as_in_promptfoo(code, settings, status):
    assert judge(JavaScript(code, **settings), n=2).status == status


@pytest.mark.parametrize(
    ("code", "settings", "status"),
    [
        ("math.floor(len(output)) == 3  # three", {}, "pass"),
        ("print('{}')\nif context['vars']['n'] == 2:\n  return True\nreturn False", {}, "pass"),
        ("'z' in output", {}, "fail"),
        ("'z' in output", {"negated": True}, "pass"),
        ("'True'", {}, "pass"),
        ("'0.4'", {"min_score": 0.5}, "fail"),
        ("json.dumps({'pass': False, 'score': 1})", {}, "fail"),
        ("{'pass_': True, 'score': 0.5}", {"min_score": 0.5}, "pass"),
        ("{'pass': True, 'score': 0.4}", {"min_score": 0.5}, "fail"),
        ("'yes'", {}, "fail"),
        ("float('nan')", {"negated": True}, "fail"),
        ("json.loads(output)", {"negated": True}, "fail"),
        ("output ==", {"negated": True}, "error"),
        ("exit(0)", {}, "error"),
    ],
)
def test_python_passes_and_fails_as_in_promptfoo(code, settings, status):
    assert judge(Python(code, **settings), n=2).status == status


def test_a_failure_gives_the_scripts_reason_or_exception():
    assert "too rude" in judge(Python("{'pass': False, 'reason': 'too rude'}")).reason
    assert "threw KeyError: 'gone'" in judge(Python("context['vars']['gone']")).reason


def test_a_script_is_given_the_parsed_answer_of_a_model_with_a_schema():
    assert judge(Python("output['ok']", parse_output=True), '{"ok": true}').passed


def test_a_missing_node_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    verdict = judge(JavaScript("false", negated=True))
    assert (verdict.status, verdict.reason) == ("error", "the script needs `node` on the PATH. Install it.")


def test_a_script_that_does_not_end_is_an_error(monkeypatch):
    monkeypatch.setattr(promptfoo_scripts, "MOST_SECONDS", 0.1)
    assert judge(Python("import time\ntime.sleep(600)")).status == "error"


@pytest.mark.parametrize(
    ("name", "function", "text"),
    [
        ("a.py", "", "def get_assert(output, context):\n    return output == context['vars']['doc']"),
        ("a.py", "same", "def same(output, context):\n    return output == context['vars']['doc']"),
        pytest.param("a.js", "", "module.exports = (o, c) => o === c.vars.doc", marks=needs_node),
        pytest.param(
            "a.cjs", "same", "module.exports = {same: (o, c) => o === c.vars.doc}", marks=needs_node
        ),
        pytest.param(
            "a.mjs", "same", "export const same = async (o, c) => o === c.vars.doc", marks=needs_node
        ),
    ],
)
def test_a_function_in_a_file_is_run_and_sees_the_text_of_files(monkeypatch, tmp_path, name, function, text):
    monkeypatch.setattr(promptfoo_scripts, "FOLDER", tmp_path)
    (tmp_path / name).write_text(text)
    (tmp_path / "doc.txt").write_text("same\n")
    kind = Python if name.endswith(".py") else JavaScript
    script = kind(file=name, function=function)
    assert judge(script, "same", ["doc"], doc="doc.txt").status == "pass"
    assert judge(script, "other", ["doc"], doc="doc.txt").status == "fail"
    assert judge(kind(file=name, function="gone")).status == "error"


def test_scripts_are_not_lost_when_their_case_is_renamed():
    with pytest.raises(ValueError, match="scripts for `old`, but no such case"):
        add_scripts([Case("new")], {"old": [Python("True")]})


def script(code, name="python"):
    return {"type": "python", "value": code, "metric": name}


def write(project, scripts, checks=(), **config):
    """Imports a suite with the environments `mini` and `big`, and a case for each key of `scripts`."""
    project.write("prompt.txt", "About {{topic}}")
    models = {"mini": "openai:gpt-4o-mini", "big": "anthropic:claude-haiku-4-5"}
    document = {
        "providers": [{"id": model, "label": name, "config": config} for name, model in models.items()],
        "prompts": ["prompt.txt"],
        "defaultTest": {"assert": checks},
        "tests": [{"id": name, "vars": {"topic": name}, "assert": own} for name, own in scripts.items()],
    }
    project.write("promptfooconfig.json", json.dumps(document))
    assert main(["import", "promptfooconfig.json"]) == 0


@pytest.fixture
def server(monkeypatch):
    stay_on_loopback(monkeypatch)
    with ModelServer(lambda asked: f"{asked.model}: {asked.prompt}") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def test_each_environment_asks_its_own_model(project, server):
    shared = script("context['vars']['topic'] in output", "on_topic")
    write(project, {"a": [shared, script("'gpt' in output")], "b": [shared]})
    assert not project.run("suite.py").red
    assert project.run("suite.py", "--digline-env=big").red == ["a::python"]

    server.asked.clear()
    ran = project.xdist("suite.py", "--digline-compare=mini,big", "-n", "1")
    assert {asked.model for asked in server.asked} == {"gpt-4o-mini", "claude-haiku-4-5"}
    assert [outcome for _, outcome in ran.reported].count("failed") == 1


@pytest.mark.parametrize("edited", ["suite.py", "check.py"])
def test_an_edit_to_a_script_is_red_until_it_is_promoted(project, server, edited):
    project.write("check.py", "def get_assert(output, context):\n    return len(output) > 2\n")
    write(project, {"a": [script("len(output) > 2"), script("file://check.py", "from_file")]})
    assert project.promote("suite.py").status == 0
    assert project.run("suite.py", "--digline-strict").status == 0
    project.edit(edited, "> 2", "> 1")
    assert "@run::baseline" in project.run("suite.py").red


@pytest.mark.parametrize("text", ['"""\nraise SystemExit\n"""', "'); exit() # \\", "a\rb\u2028c\0{é}\n\nd"])
def test_the_configurations_text_stays_text(project, server, text):
    own = {**script(text), "config": {text: [text]}}
    write(project, {"a": [own], "b": []}, [{"type": "contains", "value": text}], stop=[text])
    loaded = load_suite(project.path / "suite.py", None)
    [check] = loaded.suite.cases[0].assertions
    assert [check.code, *check.config, loaded.suite.assertions[0].needle, *loaded.target.stop] == [text] * 4


def test_checks_and_targets_mean_what_their_tables_do(project, server):
    checks = [
        {"type": "not-llm-rubric", "value": "Rude?", "provider": "openai:gpt-4o"},
        {"type": "g-eval", "value": ["Kind?", "Short?"]},
    ]
    write(project, {"a": [script("True")], "b": []}, checks)
    loaded = load_suite(project.path / "suite.py", "big")
    assert (loaded.target.model, loaded.suite.assertions[0].inner.judge.model) == (
        "claude-haiku-4-5",
        "gpt-4o",
    )


def test_a_model_with_no_list_price_is_free(project, server):
    project.write("c.yaml", "providers: [openai:tern-2]\ntests: [assert: [{type: python, value: 'True'}]]")
    assert main(["import", "c.yaml"]) == 0
    assert "ModelPrice(input_per_mtok=0, output_per_mtok=0)" in (project.path / "suite.py").read_text()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("file://gone.py", "`gone.py` is not a file"),
        ("file://../outside.py", "leads outside"),
        ("package:checks:polite", "only if it is inline"),
        ("not context.get('providerResponse')", "`context.providerResponse`"),
        ("context['test']['description']", "`context.test`"),
    ],
)
def test_a_script_that_cannot_be_run_suspends_its_case(project, code, reason):
    write(project, {"a": [script(code)], "b": [script("context['test']['vars']")]})
    suspended, kept = json.loads((project.path / "cases.json").read_text())
    assert suspended["suspended"].startswith("promptfooconfig.json:1: ")
    assert reason in suspended["suspended"]
    assert "suspended" not in kept


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("environments=['big']", "environments=['huge']", "Give each environment one target."),
        ("target = {", "target = {'mine': print,", "give it the parameter `digline_env`"),
        ("model='claude-haiku-4-5',", "model='claude-haiku-4-5', system='{{gone}}',", "`gone`"),
    ],
)
def test_the_target_of_every_environment_is_checked_at_load(project, server, old, new, said):
    write(project, {"a": [script("True")]})
    project.edit("suite.py", old, new)
    ran = project.run("suite.py")
    assert ran.status == pytest.ExitCode.INTERRUPTED
    assert said in ran.text
    assert not server.asked


@needs_node
def test_an_imported_configuration_runs_its_scripts_on_the_parsed_answer(project, server):
    project.write("order.txt", "A-17")
    project.write(
        "promptfooconfig.yaml",
        """
        prompts: ["Look up {{order}}"]
        providers:
          - id: openai:gpt-4o-mini
            config:
              response_format: {type: json_schema, json_schema: {name: reply, schema: {type: object}}}
        defaultTest:
          assert:
            - {type: not-contains-any, value: [sorry, alas]}
            - {type: not-regex, value: "[?]"}
        tests:
          - description: lost
            vars: {order: "file://order.txt"}
            assert:
              - {type: javascript, value: "output.order === context.vars.order"}
              - {type: not-javascript, value: "output.state === 'lost'", metric: found}
        """,
    )
    server.script = lambda asked: '{"order": "A-17", "state": "lost"}'
    assert main(["import", "promptfooconfig.yaml"]) == 0
    assert project.run("suite.py").red == ["lost::found"]


def import_prompt(project, name, code):
    project.write(name.partition(":")[0], code)
    project.write(
        "promptfooconfig.yaml",
        f"prompts: ['file://{name}']\nproviders: [openai:gpt-4o-mini]\ntests: [{{vars: {{word: hi}}}}]",
    )
    assert main(["import", "promptfooconfig.yaml"]) == 0


@pytest.mark.parametrize(
    ("name", "code", "system"),
    [
        ("p.py:build", "def build(c): return 'Say {{word}} {x} ' + c['provider']['id']", None),
        pytest.param(
            "p.cjs",
            "module.exports = (c) => `Say ${c.vars.word} {x} ${c.provider.id}`",
            None,
            marks=needs_node,
        ),
        pytest.param(
            "p.mjs:build",
            "export const build = async (c) => [{role: 'system', content: 'Be brief'},"
            "{role: 'user', content: `Say ${c.vars.word} {x} ${c.provider.id}`}]",
            "Be brief",
            marks=needs_node,
        ),
    ],
)
def test_a_function_builds_the_prompt(project, server, name, code, system):
    import_prompt(project, name, code)
    assert project.run("suite.py").status == 0
    sent = {(asked.system or None, asked.prompt) for asked in server.asked}
    assert sent == {(system, "Say hi {x} openai:gpt-4o-mini")}


@pytest.mark.parametrize("body", ["None", "''", "1 / 0", "{'prompt': 'Hi', 'config': {'seed': 1}}"])
def test_a_function_that_gives_no_prompt_is_red_and_asks_nothing(project, server, body):
    import_prompt(project, "p.py:build", f"def build(c): return {body}")
    ran = project.run("suite.py")
    assert ran.status == 1
    assert "p.py" in ran.text
    assert not server.asked


def test_an_edit_to_a_prompts_file_changes_the_fingerprint(project, server):
    import_prompt(project, "p.py:build", "def build(c): return 'Hi'")
    model = find_provider("openai").target(model="gpt-4o-mini", prompt="unused")

    def fingerprint():
        script = Python(file=str(project.path / "p.py"), function="build")
        return promptfoo_scripts.BuiltPrompt(script, model, {}).facts().fingerprint

    before = fingerprint()
    assert fingerprint() == before
    project.edit("p.py", "Hi", "Ho")
    assert fingerprint() != before


def test_an_image_that_a_function_returns_is_sent_in_its_place(project, server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAAA"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Read it."}, image]}]
    import_prompt(project, "p.py:build", f"def build(c): return {messages}")
    assert project.run("suite.py").status == 0
    text, sent = server.asked[0].body["messages"][-1]["content"]
    assert (text["text"].strip(), sent) == ("Read it.", image)
