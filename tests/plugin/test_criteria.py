"""A suite's `judge` and its cases' `criteria`, through pytest, on a loopback server that counts."""

import json
import re

import pytest

from digline.core import Refusal
from digline.gate.build_spec import build_spec
from digline.load.loader import load_suite
from tests.support.models import ModelServer, environment_for, stay_on_loopback

JUDGE = 'judge = "gemini/gemini-2.5-flash"'
SUITE = f"""
    [suite]
    tenant = "acme"
    environment = "dev"
    name = "desk"
    cases = "cases.yaml"
    {JUDGE}

    [target]
    type = "provider"
    provider = "ollama/llama3.2"
    prompt = "Reply to this ticket: {{{{ticket}}}}"
"""
CASES = """
    - vars: {ticket: I was charged twice.}
      criteria: [Apologises once, Promises no refund]
"""


class Models(ModelServer):
    """The judge finds each statement met, but for those in `unmet`."""

    def __init__(self):
        super().__init__(self._reply)
        self.unmet = set()
        self.answer = "Sorry about that."

    def _reply(self, asked):
        if asked.model == "llama3.2":
            return self.answer
        verdicts = []
        for number, statement in re.findall(r"^(\d+)\. (.*)", asked.prompt, re.MULTILINE):
            verdicts.append({"item": int(number), "reason": "I read it.", "met": statement not in self.unmet})
        return json.dumps({"verdicts": verdicts})

    @property
    def judged(self):
        return [asked.prompt for asked in self.asked if asked.model != "llama3.2"]


@pytest.fixture
def models(project, monkeypatch):
    stay_on_loopback(monkeypatch)
    project.write("suite.toml", SUITE)
    project.write("cases.yaml", CASES)
    with Models() as server:
        for name, value in environment_for(server.url).items():
            monkeypatch.setenv(name, value)
        for vendor in ("GEMINI", "OLLAMA"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("GEMINI_API_KEY", "loopback-gemini-key")
        yield server


def add_setting(project, line):
    project.edit("suite.toml", "[suite]", f"[suite]\n{line}")


def load(project, name="suite.toml", environment=None):
    return load_suite(project.path / name, environment)


def own_checks(loaded):
    return [check for case in loaded.suite.cases for check in case.assertions]


def test_a_prompt_a_judge_and_criteria_are_a_whole_suite(project, models):
    assert project.promote().status == 0
    assert models.asked[0].prompt == "Reply to this ticket: I was charged twice."
    assert "I was charged twice." in models.judged[0]
    assert project.xdist("-n", "2").status == 0

    models.answer, models.unmet = "Sorry, here is a refund.", {"Promises no refund"}
    ran = project.run()
    assert ran.red == ["i-was-charged-twice-b841::criteria"]
    assert 'statement 2, "Promises no refund", is not met: I read it.' in ran.text
    assert "Apologises once" not in ran.text

    models.asked.clear()
    replayed = project.run("--digline-replay")
    assert (replayed.red, models.asked) == (ran.red, [])
    assert "is not met: I read it." in replayed.text
    assert "Promises no refund" not in project.run("--digline-replay", "--digline-redact").text


def test_ten_criteria_take_one_call(project, models):
    add_setting(project, "samples = 1")
    project.edit("cases.yaml", "[Apologises once, Promises no refund]", str([f"Has {n}" for n in range(10)]))
    assert project.run().status == 0
    assert (len(models.asked), len(models.judged)) == (2, 1)
    assert "10. Has 9" in models.judged[0]
    models.unmet = {f"Has {n}" for n in range(10)}
    text = project.run("-vv").text
    assert all(f'"{statement}", is not met' in text for statement in models.unmet)


@pytest.mark.parametrize("setting", ["", "samples = 1"])
def test_an_accepted_miss_does_not_hide_another(project, models, setting):
    add_setting(project, setting)
    models.unmet = {"Apologises once"}
    assert project.promote().status == project.run().status == 0
    assert "Apologises" not in project.baseline().read_text()
    models.answer, models.unmet = "Sorry, here is a refund.", {"Promises no refund"}
    ran = project.run()
    assert ran.status == 1
    assert "statement 2" in ran.text


def test_a_suspended_case_may_wait_for_its_checks(project, models):
    project.write("cases.yaml", CASES + "    - {id: later, vars: {ticket: Hi}, suspended: not written yet}")
    assert project.promote().status == 0
    ran = project.run("--digline-strict")
    assert ran.status == 0
    assert "no row to be skipped: `later`" in ran.text
    assert project.run("--digline-replay").status == 0
    project.edit("cases.yaml", "suspended: not written yet", "criteria: Greets")
    assert project.promote().status == 0
    project.edit("cases.yaml", "criteria: Greets", "suspended: not written yet")
    assert project.run().red == ["@run::baseline"]


def test_the_judge_gets_the_tool_calls_masked(project):
    target = """
        def target(case):
            return Response("Done.", tool_calls=[{"tool": "mail", "arguments": {"to": "ada@acme.io"}}])
        async def grade(prompt):
            log(prompt.data[-1])
            numbers = range(1, prompt.reply_format.count + 1)
            return VerdictsReply([ItemVerdict(number, True, "It does.") for number in numbers])
    """
    project.suite("PiiAbsent()", "[Case('a', criteria=['Mails', 'Is brief'])]", "judge=grade", target)
    ran = project.run()
    assert ran.rows("passed") == ["a::criteria", "a::pii_absent"]
    [shown] = ran.calls
    assert '"mail"' in shown and "ada@" not in shown


JUDGED = """
    [env.big.target]
    provider = "ollama/llama3.3"
    [[assertions]]
    type = "pairwise"
    rubric = "Kind"
    #J
    [[assertions]]
    type = "faithfulness"
    threshold = 0.5
    tolerance = 0.1
    #J
    [[assertions]]
    type = "repeated"
    samples = 3
    min_agreement = "2/3"
    [assertions.inner]
    type = "llm_rubric"
    rubric = "Kind"
    threshold = 0.5
    tolerance = 0.1
    #J
"""


@pytest.mark.parametrize("environment", ["dev", "big"])
def test_a_check_with_the_suites_judge_is_the_one_that_names_it(project, models, environment):
    def describe():
        config = build_spec(load(project, environment=environment)).config
        [case] = config.cases.values()
        return case.digest, [(check.key, check.judge) for check in (*config.checks, *case.checks)]

    project.write("suite.toml", SUITE + JUDGED)
    add_setting(project, "keep_answers = true")
    short = describe()
    assert len(short[1]) == 4
    project.edit("suite.toml", JUDGE, 'judge = "openai/unused"')
    project.edit("suite.toml", "#J", JUDGE)
    own = "assertions: [{type: criteria, judge: gemini/gemini-2.5-flash, criteria: "
    project.edit("cases.yaml", "criteria: ", own)
    project.edit("cases.yaml", "refund]", "refund]}]")
    assert describe() == short


PYTHON = """
    from digline import *

    def make(score):
        return lambda prompt: JudgeReply(score, "So it is.")

    def target(case):
        return "Hello."

    kind = LlmRubric("Kind", threshold=0.5, tolerance=0.1)
    suite = Suite(
        "acme", "dev", "desk", samples=1,
        cases=[Case("a", assertions=[Repeated(kind, 2, 1)]), Case("b", assertions=[kind])],
        judge=make(0.9),
    )
"""


def test_a_python_suites_judge_is_watched_as_a_checks_own_is(project):
    project.write("suite.py", PYTHON)
    assert project.promote().status == project.run().status == 0
    assert load(project, "suite.py").module.kind.judge is None
    project.edit("suite.py", "make(0.9)", "make(0.95)")
    assert project.run().red == ["@run::baseline"]


def test_a_python_suite_may_name_a_model(project):
    project.write("suite.py", PYTHON.replace("make(0.9)", '"openai/gpt-4o"'))
    repeated, plain = own_checks(load(project, "suite.py"))
    assert repeated.inner.judge is plain.judge
    assert plain.judge.coordinate == "openai/gpt-4o"


@pytest.mark.parametrize(
    ("judge", "why"),
    [
        ("None", "no judge for `llm_rubric`. Pass one to `Suite(...)`, such as:\n"),
        ('"opnai/gpt-4o"', "Did you mean `openai`?"),
        ("7", '`judge` takes "provider/model", or a judge'),
    ],
)
def test_a_python_suite_with_no_usable_judge_is_refused(project, judge, why):
    project.write("suite.py", PYTHON.replace("make(0.9)", judge))
    with pytest.raises(Refusal, match=r"suite\.py:\d+") as refusal:
        load(project, "suite.py")
    assert why in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "old", "new", "why"),
    [
        ("suite.toml", JUDGE, "", "no judge for `criteria`. Put a line such as this under `[suite]`:\n"),
        ("suite.toml", "gemini/", "gemni/", "Did you mean `gemini`?"),
        ("suite.toml", JUDGE, 'judge = {model = "x"}', "write a suite.py"),
        ("suite.toml", "[target]", f"[env.ci]\n{JUDGE}\n[target]", "so that their scores can be compared"),
        ("cases.yaml", "Apologises once", "Says: sorry", "put each statement in quotes"),
        ("cases.yaml", "refund]", "refund]\n- {vars: {ticket: Hi}, criteria: []}", "no check applies"),
        ("cases.yaml", "criteria:", "critera:", "Did you mean `criteria`?"),
        ("cases.yaml", "vars: {ticket: I was charged twice.}", "ticket: Hi", 'criteria = "criteria"'),
    ],
)
def test_a_mistake_is_refused_once_with_its_fix(project, models, file, old, new, why):
    project.edit(file, old, new)
    with pytest.raises(Refusal) as refusal:
        load(project)
    assert why in str(refusal.value)
    assert len(re.findall(r"(?:suite\.toml|cases\.yaml):\d+", str(refusal.value))) == 1


def test_other_settings_may_name_the_check_that_criteria_stand_for(project):
    fixed = "Case('b', criteria='Kind', calibration=Calibration('Hi', %r, 0.1, 0.9))"
    cases = f"[Case('a', criteria='Kind'), {fixed}]"
    project.suite("", cases % "criteria", "judge=judge, never_noise=['criteria']")
    assert [check.criteria for check in own_checks(load(project, "suite.py"))] == [("Kind",)] * 2
    project.suite("", cases % "other", "judge=judge, never_noise=['criteria']")
    with pytest.raises(Refusal, match="`calibration` names `other`"):
        load(project, "suite.py")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("cases.csv", 'ticket,Criteria\nHi,"Is kind, and brief\nGreets"\n'),
        ("cases.csv", "ticket,criteria\nHi,\"['Is kind, and brief', 'Greets']\"\n"),
        ("cases.json", '[{"ticket": "Hi", "criteria": ["Is kind, and brief", "Greets"]}]'),
    ],
)
def test_a_column_is_a_variable_unless_it_is_mapped(project, models, file, text):
    project.write(file, text)
    project.edit("suite.toml", '"cases.yaml"', f'"{file}"\ncolumns = {{}}')
    with pytest.raises(Refusal, match=r'`criteria = "criteria"` under `\[suite.columns\]`'):
        load(project)

    project.edit("suite.toml", "[target]", '[[assertions]]\ntype = "is_json"\n[target]')
    unread = load(project)
    assert (list(unread.suite.cases[0].vars), own_checks(unread)) == (["ticket", "criteria"], [])
    assert "To have it judged" in unread.warnings[0].message

    project.edit("suite.toml", "{{ticket}}", "{{ticket}} {{criteria}}")
    assert load(project).warnings == ()

    project.edit("suite.toml", " {{criteria}}", "")
    project.edit("suite.toml", "columns = {}", 'columns = {criteria = "criteria"}')
    mapped = load(project)
    assert [check.criteria for check in own_checks(mapped)] == [("Is kind, and brief", "Greets")]
    assert (list(mapped.suite.cases[0].vars), mapped.warnings) == (["ticket"], ())


def test_criteria_indented_under_vars_are_questioned(project, models):
    project.write("cases.yaml", "- vars:\n    ticket: Hi\n    criteria: [Greets]\n")
    project.edit("suite.toml", "[target]", '[[assertions]]\ntype = "is_json"\n[target]')
    assert "put it beside `vars`" in load(project).warnings[0].message
    project.edit("suite.toml", "{{ticket}}", "{{ticket}} {{criteria}}")
    assert load(project).warnings == ()
