import pytest
import tomli

from digline.load.locations import Location
from digline.load.syntax import find_toml_key_lines, parse_toml
from tests.support.suite_files import refusal_of

TEXT = '''\
# [not.a.table]
top = """
[[nor.this]] \\""" = 1
"""
[ a . "b.c" ]  # note
when = 2031-01-05 07:30:00
x.'y z' = \'\'\'it's
\'\'\'\'
[[list]]
[[list]]
items = [
  1,  # ],
  { k = "}", deep = [
    2031-01-05 07:30:00, 3] },
]
[[list.sub]]
last = ""'''


def test_every_key_and_item_has_its_line_whatever_strings_and_comments_hold():
    assert tomli.loads(TEXT)["list"][1]["sub"] == [{"last": ""}]
    items = ("list", 1, "items")
    assert find_toml_key_lines(TEXT) == {
        ("top",): 2,
        ("a",): 5,
        ("a", "b.c"): 5,
        ("a", "b.c", "when"): 6,
        ("a", "b.c", "x"): 7,
        ("a", "b.c", "x", "y z"): 7,
        ("list",): 9,
        ("list", 0): 9,
        ("list", 1): 10,
        items: 11,
        (*items, 0): 12,
        (*items, 1): 13,
        (*items, 1, "k"): 13,
        (*items, 1, "deep"): 13,
        (*items, 1, "deep", 0): 14,
        (*items, 1, "deep", 1): 14,
        ("list", 1, "sub"): 16,
        ("list", 1, "sub", 0): 16,
        ("list", 1, "sub", 0, "last"): 17,
    }


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('[{"id": "a", "vars": {}\n ,\n"id": "b"}]', 3, "`id` is there twice"),
        ('[{"id": "a",\n"vars": {"q": 1,\n"\\u0071": 2}}]', 3, "`q` is there twice"),
        ('[{"id": "a",\n"vars": {"n": [1,\nNaN]}}]', 3, "`n` holds NaN"),
        ('[{"id": "a",\n"expected": 1e999}]', 2, "infinite"),
        ('[{"id": "a"},\n\n]', 1, "trailing comma"),
        ('[\n{"id": "a",}]', 2, "trailing comma"),
        ('[\n// first\n{"id": "a"}]', 2, "no comment"),
        ('```json\n[{"id": "a"}]\n```', 1, "code fence"),
        ("[\n{'id': 'a'}]", 2, "double quotes"),
        ('[{"id": "a",\n"canary": True}]', 2, "`true`"),
        ('[{"id": "a\nb"}]', 1, "line break"),
        ('[{"id": "a"}\n{"id": "b"}]', 2, "Expecting ','"),
        ('[{"id": "a"},\n{"id": "b"}', 2, "stops before"),
        ('{"id": "a"}\n{"id": "b"}', 2, "`.jsonl`"),
        ('[{"id": "a"}]\nThanks!', 2, "text follows the end"),
        ('[\n"a"]', 2, "a case is a table"),
    ],
)
def test_broken_json_is_refused_with_the_line_and_the_cause(project, text, line, words):
    [message] = project.cases_refusal("c.json", text).splitlines()
    assert message.startswith(f"c.json:{line}: ")
    assert words in message


@pytest.mark.parametrize("text", ["a = {\n  b = 1 }", "a = { b = 1, }", "a = { b = 1 # one\n}"])
def test_toml_1_1_is_read(tmp_path, text):
    assert parse_toml(text, Location(tmp_path / "suite.toml")) == {"a": {"b": 1}}


@pytest.mark.parametrize(("text", "line", "column"), [("a = 1\r\nb = ?", 2, 5), ("a = 1\nb = [1,", 2, 8)])
def test_broken_toml_is_refused_with_its_place(project, text, line, column):
    message = refusal_of(project.write("suite.toml", text))
    assert f"suite.toml:{line}: this is not TOML at column {column}: Invalid value." in message
