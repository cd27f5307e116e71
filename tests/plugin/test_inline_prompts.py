"""Prompts that are written in the suite file, through pytest and the real SDKs."""

import json

import pytest

from digline.core.errors import Refusal
from digline.core.values import Message
from digline.load.loader import load_suite
from digline.providers.openai import OpenAITarget
from digline.run import Case
from digline.targets.templates import TextTemplate
from tests.support.models import ModelServer, stay_on_loopback

SUITE = """
[suite]
samples = 1
tenant = "acme"
environment = "dev"
name = "desk"
cases = "cases.csv"

[[assertions]]
type = "contains"
needle = "Greet"

[target]
type = "provider"
provider = "openai/gpt-5.6-sol"
"""
PYTHON = """
from digline import Contains, Suite, load_cases
from digline.providers.openai import OpenAITarget

suite = Suite("acme", "dev", "desk", [Contains("Greet")], load_cases("cases.csv"), samples=1)
target = OpenAITarget(model="gpt-5.6-sol", prompt="Greet {{ name }}.", system="Be kind.")
"""
INLINE = 'prompt = "Greet {{ name }}."\nsystem = "Be kind."\n'
CHAT = """prompt = [
    { role = "system", content = "You know {{name}}." },
    { role = "user", content = "Greet Bo." },
    { role = "assistant", content = "Hi, Bo." },
    { role = "user", content = "Greet {{name}}." },
]
system = "Be kind."
"""


@pytest.fixture
def models(project, monkeypatch):
    stay_on_loopback(monkeypatch)
    project.write("cases.csv", "id,name\na,Ada\n")
    with ModelServer(lambda asked: asked.prompt) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize(
    ("file", "text"), [("suite.toml", SUITE + INLINE), ("suite.toml", SUITE + CHAT), ("suite.py", PYTHON)]
)
def test_an_edit_is_shown_as_a_diff_and_outdates_stored_answers(project, models, file, text):
    project.write(file, text)
    assert project.promote().status == project.run("--digline-replay").status == 0
    assert [asked.prompt for asked in models.asked] == ["Greet Ada."]
    project.edit(file, "Greet {{", "Ignore {{")
    project.edit(file, "Be kind.", "Be blunt.")
    assert "a prompt changed since its answer was stored" in project.run("--digline-replay").text
    ran = project.run()
    assert ran.red == ["a::contains"]
    for line in ("`target.prompt`", "-Greet {{", "+Ignore {{", "`target.system`", "+Be blunt."):
        assert line in ran.text
    assert "Be blunt." not in project.run("--digline-redact").text


def test_an_inline_prompt_can_be_pinned_in_the_environments_that_have_it(project, models):
    project.write("prompt.md", "Greet {name} from a file.")
    pinned = SUITE.replace("samples = 1", 'samples = 1\npinned = ["target.prompt"]')
    project.write("suite.toml", pinned + INLINE + '[env.filed.target]\nprompt_file = "prompt.md"\n')
    assert project.promote().status == project.promote("--digline-env=filed").status == 0
    project.edit("suite.toml", "}}.", "}}!")
    assert project.run().rows("error") == ["@run::baseline", "a::contains"]
    assert project.run("--digline-env=filed").status == 0


def test_environments_replace_either_form_with_the_other_under_xdist(project, models):
    project.write("prompt.md", "Greet {name} from a file.")
    project.write("system.md", "Be filed.")
    files = 'prompt_file = "prompt.md"\nsystem_file = "system.md"\n'
    project.write("suite.toml", f"{SUITE}{files}[env.inline.target]\n{INLINE}")
    assert project.xdist("-n1", "--digline-compare=dev,inline").status == 0
    sent = {(asked.system, asked.prompt) for asked in models.asked}
    assert sent == {("Be filed.", "Greet Ada from a file."), ("Be kind.", "Greet Ada.")}


@pytest.mark.parametrize(
    "model",
    [
        "openai/gpt-5.6-sol",
        "anthropic/claude-haiku-4-5",
        "bedrock/global.anthropic.claude-haiku-4-5-20251001-v1:0",
    ],
)
def test_a_chat_is_sent_in_order(project, models, model):
    project.write("suite.toml", SUITE.replace("openai/gpt-5.6-sol", model) + CHAT)
    assert project.run().status == 0
    (asked,) = models.asked
    assert asked.system == "Be kind.\n\nYou know Ada."
    assert asked.messages == [("user", "Greet Bo."), ("assistant", "Hi, Bo."), ("user", "Greet Ada.")]


def test_a_chats_examples_come_before_a_cases_turns(project, models):
    project.write("cases.json", json.dumps([{"id": "a", "vars": {"name": "Ada"}, "turns": ["Cy", "Di"]}]))
    project.write(
        "suite.toml", SUITE.replace(".csv", ".json") + CHAT.replace("Greet {{name}}", "Greet {{turn}}")
    )
    assert project.run().status == 0
    texts = [text for _, text in models.asked[-1].messages]
    assert texts == ["Greet Bo.", "Hi, Bo.", "Greet Cy.", "Greet Cy.", "Greet Di."]


def test_answers_to_a_prompt_that_was_once_rendered_otherwise_are_not_reused(project, models, monkeypatch):
    project.write("prompt.md", "Greet {{name}}.")
    project.write("suite.toml", SUITE + 'prompt_file = "prompt.md"')
    with monkeypatch.context() as released:
        released.setattr(TextTemplate, "version", property(lambda template: template.sha))
        assert project.run().status == 0
    assert project.run("--digline-replay").rows("error") == ["a::contains"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('prompt = "Hi\\n{{ name | upper }}"', ":16: [target]: line 2 of `prompt` has Jinja logic"),
        ('prompt = "Hi"\nsystem = "{% if a %}"', ":17: [target]: line 1 of `system` has Jinja logic"),
        (CHAT.replace("Hi, Bo.", "{# Hi #}"), "line 1 of message 3 of `prompt` has Jinja logic"),
        (CHAT.replace("know {{name}}", "know {{nane}}"), "Did you mean `name`?"),
        (
            CHAT.replace('"assistant"', '"asistant"'),
            'message 3 is a table whose `role` is the text "asistant"',
        ),
        ('prompt = [{ role = "system", content = "Hi" }]', "does not end with a `user` message"),
        ('prompt = [{ role = "user", text = "Hi" }]', "message 1 is a table with the unknown key `text`"),
        ('prompt = " "', "`prompt` takes text, or a list of messages"),
        ('prompt = "Hi"\nprompt_file = "cases.csv"', "`prompt` and `prompt_file` both give that text"),
    ],
)
def test_a_prompt_that_would_be_sent_wrong_is_refused_at_load(project, models, lines, words):
    with pytest.raises(Refusal) as raised:
        load_suite(project.write("suite.toml", SUITE + lines))
    assert words in str(raised.value)


def test_python_takes_messages_of_either_kind_and_asks_for_the_model(models):
    prompt = [Message("system", "Be kind."), {"role": "user", "content": "Greet {{name}}."}]
    target = OpenAITarget(model="gpt-5.6-sol", prompt=prompt, extra_body={"prompt": {"id": "stored"}})
    assert target(Case("a", {"name": "Ada"})).output == "Greet Ada."
    with pytest.raises(Refusal, match="it needs a model"):
        OpenAITarget("gpt-5.6-sol", prompt="Hi")
