import datetime

import pytest

from digline.core.errors import Refusal
from digline.targets import PromptTemplate


@pytest.fixture
def template(prompt):
    def build(text, encoding="utf-8"):
        prompt.write_bytes(text.encode(encoding))
        return PromptTemplate(prompt)

    return build


def test_only_identifiers_are_replaced_and_only_once(template):
    made = template('{città}: {"a": {n}} {{ x }} {0} {} {b}')
    assert made.variables == {"città", "n", "b"}
    rendered = made.render({"città": r"{b} \1 ${DIGLINE_X}", "n": 2, "b": "B"})
    assert rendered == r'{b} \1 ${DIGLINE_X}: {"a": 2} {{ x }} {0} {} B'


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
