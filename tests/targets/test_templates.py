import datetime

import pytest

from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.core.values import Message
from digline.run import Calibration, Case
from digline.run.case import at_turn
from digline.targets import PromptTemplate


@pytest.fixture
def template(prompt):
    def build(text, encoding="utf-8"):
        prompt.write_bytes(text.encode(encoding))
        return PromptTemplate(prompt)

    return build


def test_only_identifiers_are_replaced_and_only_once(template):
    made = template('{città}: {"a": {n}} {{ b }} {0} {} {b}')
    assert made.variables == {"città", "n", "b"}
    rendered = made.render({"città": r"{b} \1 ${DIGLINE_X}", "n": 2, "b": "B"})
    assert rendered == r'{b} \1 ${DIGLINE_X}: {"a": 2} B {0} {} B'


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"z": ["λ", None], "a": (1,)}, '{"a": [1], "z": ["λ", null]}'),
        ({"b", "a"}, '["a", "b"]'),
        (True, "true"),
        (datetime.date(2031, 5, 4), "2031-05-04"),
    ],
)
def test_values_render_the_same_in_every_run(template, value, text):
    assert template("{v}").render({"v": value}) == text


@pytest.mark.parametrize("value", [object(), [print], float("nan"), {1: 1, "a": 2}])
def test_a_value_with_no_stable_text_is_refused(template, value):
    with pytest.raises(Refusal, match="cannot render `v`"):
        template("{v}").render({"v": value})


def test_missing_values_are_all_named(template):
    with pytest.raises(Refusal, match=r"prompt\.md needs a value for `a`, `b`"):
        template("{b}{a}{c}").render({"c": 1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_line_ends_change_neither_text_nor_digest(template, encoding):
    clean, saved = template("Olá\n{q}\n"), template("Olá\r\n{q}\r\n", encoding)
    assert (saved.text, saved.sha) == (clean.text, clean.sha)
    assert template("Olé\n{q}\n").sha != clean.sha


def test_the_file_is_read_at_construction_from_the_working_directory(prompt, monkeypatch):
    monkeypatch.chdir(prompt.parent)
    made = PromptTemplate("prompt.md")
    prompt.unlink()
    assert (made.path, made.render({"question": "Why?"})) == (prompt, "Answer briefly: Why?")
    with pytest.raises(Refusal, match="there is no file at"):
        PromptTemplate(prompt)


@pytest.mark.parametrize(("text", "words"), [("Olá", "not UTF-8"), (" \n", "is empty")])
def test_an_unusable_file_is_refused(template, text, words):
    with pytest.raises(Refusal, match=words):
        template(text, "cp1252")


def test_the_body_keeps_its_shape_and_reads_the_case_at_any_depth(app, target):
    body = {
        "ref": "case.id",
        "messages": [{"role": "user", "content": "case.vars.question"}, ["case.vars.seats"]],
        "hints": {"gold": "case.expected", "docs": "case.context", "tier": "case.metadata.tier"},
        "literals": ["a case.id", 2, 0.5, True, "${DIGLINE_KEPT}"],
    }
    case = Case("c1", {"question": "Πότε;", "seats": [1, 2]}, {"a": 1}, ["Timetable"], {"tier": None})
    response = target(body=body)(case)
    (request,) = app.requests
    assert (request.method, request.path) == ("POST", "/ask")
    assert request.headers["Content-Type"] == "application/json"
    assert request.json == {
        "ref": "c1",
        "messages": [{"role": "user", "content": "Πότε;"}, [[1, 2]]],
        "hints": {"gold": {"a": 1}, "docs": ["Timetable"], "tier": None},
        "literals": ["a case.id", 2, 0.5, True, "${DIGLINE_KEPT}"],
    }
    assert response.input == request.body.decode()
    assert "Πότε;" in response.input


@pytest.mark.parametrize("text", ["{name} {{ x }} {#", "${DIGLINE_X}", "case.id", "half \ud83d and \0"])
def test_case_data_arrives_unchanged(app, target, monkeypatch, text):
    monkeypatch.setenv("DIGLINE_X", "leaked")
    target()(Case("c", {"question": text}))
    assert app.requests[0].json == {"q": text}


@pytest.mark.parametrize("value", [object(), float("nan")])
def test_data_that_json_cannot_carry_is_not_sent(app, target, value):
    with pytest.raises(CallError, match="which JSON cannot carry"):
        target()(Case("c", {"question": value}))
    assert not app.requests


def test_a_conversation_is_read_by_history_earlier_and_turn(app, target):
    history = [Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Dogs allowed?")]
    body = {"all": "case.history", "before": "case.earlier", "now": "case.turn"}
    target(body=body)(at_turn(Case("c", turns=["Hi", "Dogs allowed?"]), history))
    messages = [{"role": each.role, "content": each.content} for each in history]
    assert app.requests[0].json == {"all": messages, "before": messages[:2], "now": "Dogs allowed?"}


def test_all_cases_lacking_a_variable_are_named_in_one_sentence(target):
    cases = [
        Case("fine", {"question": "?"}, expected="x"),
        Case("typo", {"qestion": "?"}, expected="x"),
        Case("bare"),
        Case("aside", suspended="being rewritten"),
        Case("fixed", calibration=Calibration("text", "llm_rubric", 0.2, 0.6)),
    ]
    declared = target(body={"q": "case.vars.question", "gold": "case.expected"})
    variable, expected = declared.case_problems(cases)
    assert "`question` is not in the `vars` of 2 cases (`typo`, `bare`). Did you mean `qestion`?" in variable
    assert "`case.expected`, which is missing from 1 case (`bare`)" in expected
    assert declared.variables == {"question"}


@pytest.mark.parametrize(
    ("reference", "turns", "words"),
    [
        ("case.id", ["Hi"], "would never send the `turns`"),
        ("case.earlier", ["Hi"], "would never send the `turns`"),
        ("case.history", [], "there are no `turns`"),
    ],
)
def test_a_body_and_its_cases_must_agree_on_conversations(target, reference, turns, words):
    (problem,) = target(body={"m": reference}).case_problems([Case("c", turns=turns)])
    assert words in problem


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("{{a}} {{ a }} {{\na\t}} {a}", "A A A A"),
        ('{"k": {{a}}} {"k": {"j": {a}}}', '{"k": A} {"k": {"j": A}}'),
        ('{{"k": "{a}", "j": {{ a }}}}', '{{"k": "A", "j": A}}'),
        ("{% raw %}{{b}} {b} {% if %}{% endraw %}{a}{%raw%}{%endraw%}", "{{b}} {b} {% if %}A"),
    ],
)
def test_double_braces_are_variables_too(template, text, sent):
    assert template(text).variables == {"a"}
    assert template(text).render({"a": "A"}) == sent
    assert template(text).version != template(text).sha


@pytest.mark.parametrize(
    "text",
    [
        '{{"a": 1}}',
        '{{\n  "a": {{"b": [1]}}\n}}',
        "{{'a': true}} {{a: 1}} {{}} {{ }} {{...}}",
        "x^{{2}} {{1, 2}, {3, 4}}",
        "function () {{ return a; }}",
        "# Title {#anchor}, 100%} {%",
    ],
)
def test_braces_of_json_and_code_are_sent_as_they_always_were(template, text):
    assert template(text).render({}) == text
    assert template(text).version == template(text).sha


@pytest.mark.parametrize(
    "logic",
    [
        "{% if a %}",
        "{%- for b in a -%}",
        "{% raw %}",
        "{# a note #}",
        "{{ a | upper }}",
        "{{ a|default({'b': 1}) }}",
        "{{ a.b }}",
        "{{a[0]}}",
        "{{ a + 1 }}",
        "{{ 1 + 1 }}",
        "{{- a -}}",
        "{{ 'a' }}",
        "{{ first name }}",
        "{{#each a}}",
    ],
)
def test_jinja_logic_is_refused_with_its_line_and_the_fix(template, logic):
    with pytest.raises(Refusal, match=r"line 2 of prompt\.md has Jinja logic.*between `{% raw %}`") as raised:
        template(f"Hello {{a}},\nsee {logic} here")
    assert logic in str(raised.value) and f": `{logic}" not in raised.value.redacted


@pytest.mark.parametrize("text", ["{{a} x", "{a}} x", '{{ a } x {"k": {a}}'])
def test_a_variable_with_an_odd_brace_is_refused(template, text):
    with pytest.raises(Refusal, match=r"line 2 of prompt\.md has a variable with two braces"):
        template(f"Hello\n{text}")


def test_an_odd_brace_with_a_partner_stays(template):
    made = template('{{a}: 1} {"k": {a}} {% raw %}{{a}{% endraw %}')
    assert made.render({"a": "A"}) == '{A: 1} {"k": A} {{a}'
