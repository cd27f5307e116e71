"""`digline add --from LOG`."""

import json

import pytest

from digline.cli import main
from digline.load.loader import load_suite

SUITE = """
[suite]
tenant = "t"
environment = "dev"
name = "s"
cases = "{name}"
{settings}

[target]
type = "http"
url = "http://127.0.0.1:9/never-called"
output_path = "reply"
body = {{ message = "case.vars.question" }}
"""
CONTAINS = '[[assertions]]\ntype = "contains"\nneedle = "Pier"\n'
EXPECTED = '[[assertions]]\ntype = "contains_expected"\n'
ODD = 'Caffè, "now": #1\n\U0001f600'
RECORDS = [
    {"id": 1, "question": "  old ", "expected": "From production", "user": "ann"},
    {"id": 1, "question": "Mail ann@ferries.it", "answer": "Done"},
    {"id": 1, "question": "Mail bob@ferries.it"},
    {"event": "started"},
    {"question": {"odd": 1}},
    {"question": "Half \ud83d"},
    7,
    {"question": ODD},
]
LOG = "\n".join(map(json.dumps, RECORDS)) + '\n{"question": "cut'
ADD = ["add", "--suite", "suite.toml", "--from", "log.jsonl"]
OLD = '{"vars": {"question": "Old"}}'
# The name, the settings, the encoding, and the text before and after the new cases.
FILES = [
    ("c.jsonl", "", "utf-8", OLD, ""),
    ("c.jsonl", 'columns = { vars = "inputs" }', "utf-8-sig", '{"inputs": {"question": "Old"}}\r\n', ""),
    ("c.jsonl", 'columns = { "vars.question" = "a.b" }', "utf-8", '{"a": {"b": "Old"}}\n', ""),
    ("c.json", "", "utf-16", f"[{OLD}", "]"),
    ("c.json", 'cases_path = "a.b"', "utf-8", f'{{"x": ["]"], "a": {{"b": [\n\t{OLD}', '\n], "z": [1]}}\n'),
    ("c.yaml", "", "utf-8-sig", "# Mine\r\n  - vars:\r\n      question: Old  # Kept", ""),
    ("c.yaml", 'cases_path = "cases"', "utf-8", f"cases:\n- {OLD}\n", "\n# Theirs\nother:\n- 1\n"),
    ("c.csv", "", "utf-8-sig", "Title\r\nid;Question;note\r\na;Old;x\r\n", ""),
    ("c.tsv", 'columns = { "vars.question" = "Ask" }', "utf-16", "Ask\tgroup\nOld\tg", ""),
]


def set_up(project, name="c.jsonl", text=OLD, settings="", checks=CONTAINS, log=LOG):
    (project.path / "suite.toml").write_text(SUITE.format(name=name, settings=settings) + checks)
    (project.path / "log.jsonl").write_text(log)
    (project.path / name).write_text(text)
    return project.path / name


def load(project):
    return list(load_suite(project.path / "suite.toml").suite.cases)


@pytest.mark.parametrize(("name", "settings", "encoding", "head", "tail"), FILES)
def test_new_questions_are_masked_and_appended_once(project, capsys, name, settings, encoding, head, tail):
    file = set_up(project, name, settings=settings)
    file.write_bytes((head + tail).encode(encoding))
    [old] = load(project)
    assert main(ADD) == 0
    shown = capsys.readouterr().out
    assert "# 2 new, 1 in the suite already, 1 repeated, 4 with no usable question." in shown
    assert "Could not read line 9" in shown
    assert "Mail [email]" in shown
    first, *new = load(project)
    assert first == old
    assert [(case.vars["question"], case.expected) for case in new] == [("Mail [email]", None), (ODD, None)]
    after = file.read_bytes()
    assert after.startswith(head.encode(encoding))
    assert after.decode(encoding).endswith(tail)
    assert after.decode(encoding).endswith("\n") == (head + tail).endswith("\n")

    assert main(ADD) == 0
    assert "Nothing to add" in capsys.readouterr().out
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("pasted", "kept"),
    [
        ("sk-proj-" + "Zq7Lm2Xv9RtB4nWc8KdY_1pHs6JfG3aUe5", "[secret]"),
        ("acme_" + "r8TnQ2vLx0PzK7mWb4YcJ9dF", "[secret]"),
        ("k3j9x0q2m8v7z1w5" * 2, "[secret]"),
        ("(415) 555-2671", "[phone]"),
        ("415-555-2671", "[phone]"),
        ("+49 30/901820", "[phone]"),
        ("123e4567-e89b-12d3-a456-426614174000", None),
        ("ORD-2026-000123456-EU-7A", None),
        ("1Z999AA10123456784", None),
        ("order 415-555-2671", None),
        ("getCustomerOrderHistoryV2", None),
        ("da39a3ee5e6b4b0d3255bfef95601890afd80709", None),
        ("01/02/2026", None),
        ("api_key=" + "9f8e7d6c" * 4, "api_key=[secret]"),
        ("OPENAI_API_KEY=" + "9f8e7d6c" * 4, "OPENAI_API_KEY=[secret]"),
        ("my password is hunter2", "my password is [secret]"),
        ("phone 4155550136", "phone [phone]"),
        ("my password is wrong", None),
        ("max_tokens=4096", None),
        ("order 4155550136", None),
    ],
)
def test_keys_and_phone_numbers_are_masked_and_ids_are_not(project, capsys, pasted, kept):
    set_up(project, log=f'{{"question": "See {pasted} now"}}\n')
    assert main(ADD) == 0
    assert load(project)[-1].vars["question"] == f"See {kept or pasted} now"
    assert (pasted in capsys.readouterr().out) == (kept is None)


def test_a_value_is_masked_by_the_name_of_its_field(project):
    set_up(project, log=json.dumps({"question": "Hi", "phone": 4155550136, "token": "9f8e" * 8}))
    assert main([*ADD, "--keep", "phone,token"]) == 0
    assert load(project)[-1].vars == {"question": "Hi", "phone": "[phone]", "token": "[secret]"}


def test_indented_json_stays_so(project):
    file = set_up(project, "c.json", json.dumps([json.loads(OLD)], indent=4))
    assert main(ADD) == 0
    text = file.read_text(encoding="utf-8")
    assert text == json.dumps(json.loads(text), indent=4, ensure_ascii=False)
    assert len(json.loads(text)) == 3


def test_a_sample_is_seeded_and_tagged(project, capsys):
    file = set_up(project, log="\n".join(json.dumps({"question": f"Q{number}"}) for number in range(99)))
    sample = [*ADD, "--sample", "3", "--tag", "live"]
    assert main([*sample, "--dry-run"]) == 0
    shown = [line for line in capsys.readouterr().out.splitlines() if line.startswith("{")]
    assert file.read_text() == OLD
    assert main([*sample, "--redact"]) == 0
    assert "Q" not in capsys.readouterr().out
    assert file.read_text().splitlines()[1:] == shown
    assert [list(case.tags) for case in load(project)] == [[], ["live"], ["live"], ["live"]]


@pytest.mark.parametrize(
    ("checks", "options", "wanted"),
    [
        (CONTAINS + EXPECTED, [], (None, ["contains_expected"], None)),
        (EXPECTED, [], (None, ["contains_expected"], "needs `expected`")),
        (EXPECTED, ["--column", "expected=answer"], ("Done", [], None)),
    ],
)
def test_a_case_that_lacks_expected_is_set_aside(project, checks, options, wanted):
    set_up(project, text='{"vars": {"question": "Old"}, "expected": "x"}', checks=checks)
    assert main([*ADD, *options]) == 0
    case = load(project)[1]
    assert (case.expected, list(case.without), case.suspended) == wanted


@pytest.mark.parametrize(
    ("name", "text", "checks", "why"),
    [
        ("c.csv", "question,expected\nOld,x\n", CONTAINS, "no column for `tags`"),
        ("c.yaml", "- id: a\n  vars:\n    question: |\n      Old", CONTAINS, "would change another case"),
    ],
)
def test_what_cannot_be_appended_is_printed(project, capsys, name, text, checks, why):
    file = set_up(project, name, text, checks=checks)
    assert main([*ADD, "--tag", "live"]) == 0
    shown = capsys.readouterr().out
    assert why in shown
    assert "Mail [email]" in shown
    assert file.read_text() == text


def test_a_table_gets_an_empty_cell_to_fill_in(project, capsys):
    file = set_up(project, "c.csv", "question,expected\nOld,x\n", checks=EXPECTED)
    assert main(ADD) == 0
    assert "without `expected`. Write it before the next run." in capsys.readouterr().out
    assert file.read_text(encoding="utf-8").splitlines()[2] == "Mail [email],"


def test_a_file_is_known_by_its_path(project, capsys):
    log = '{"question": "old.txt"}\n{"question": "new.txt"}'
    set_up(project, text='{"vars": {"question": "old.txt"}}', settings='files = ["question"]', log=log)
    project.write("old.txt", "Old")
    project.write("new.txt", "New")
    assert main(ADD) == 0
    assert [str(case.vars["question"]).strip() for case in load(project)] == ["Old", "New"]


def test_a_label_that_an_aggregate_needs_is_not_made_up(project):
    checks = (
        CONTAINS + '[[assertions]]\ntype = "accuracy"\nover = "contains"\nthreshold = 0.5\ntolerance = 0.1\n'
    )
    set_up(project, text='{"vars": {"question": "Old"}, "label": "positive"}', checks=checks)
    assert main(ADD) == 0
    assert [case.suspended for case in load(project)] == [None, "needs `label`", "needs `label`"]


def test_another_name_is_suggested_and_never_guessed(project, capsys):
    roles = ("system", "user", "assistant")
    messages = [{"role": role, "content": [{"type": "text", "text": role}]} for role in roles]
    set_up(project, log=json.dumps({"message": "handled", "request": {"messages": messages}}))
    assert main(ADD) == 64
    assert "--column vars.question=request.messages" in capsys.readouterr().err
    assert main([*ADD, "--column", "vars.question=request.messages"]) == 0
    assert load(project)[1].vars == {"question": "user"}


def test_a_function_needs_keep_and_its_cases_are_printed(project, capsys):
    project.suite("Contains('a')", "[Case('a', {'question': 'Old'})]", "", "def target(case): return 'a'")
    project.write("log.csv", "Question,answer\nNew,x\nOld,y\n")
    assert main(["add", "--from", "log.csv"]) == 64
    assert "--keep question" in capsys.readouterr().err
    assert main(["add", "--from", "log.csv", "--keep", "question"]) == 0
    assert capsys.readouterr().out.endswith("', vars={'question': 'New'}),\n")


def test_a_conversation_ends_with_the_users_last_message(project):
    file = project.write("c.jsonl", '{"turns": ["hi"]}\n')
    target = "from digline import load_cases\ndef target(case): return 'a'"
    project.suite("Contains('a')", "[Case('b', turns=['b']), *load_cases('c.jsonl')]", "", target)
    messages = [{"role": role, "content": role, "at": 1} for role in ("system", "user", "assistant")]
    project.write("log.json", json.dumps({"data": [{"messages": messages}]}))
    assert main(["add", "--from", "log.json", "--path", "data"]) == 0
    assert json.loads(file.read_text().splitlines()[1]) == {"turns": [{"role": "user", "content": "user"}]}
