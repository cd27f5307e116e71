"""`digline add --from-run`."""

import json

import pytest
import yaml

from digline.cli import main

TARGET = """
    from digline import load_cases

    def target(case):
        log(case.turn)
        return "no" if case.turn.startswith("Now") else "ok"

    said = iter(["Please.", 'Now: "é" #1, ann@ferries.it or bob@ferries.it', "Please."] * 9)

    def play(prompt):
        return UserReply(next(said), True)
"""
FROZEN = 'Now: "é" #1, ann@ferries.it or [email]'
CASE = {
    "id": "a",
    "turns": ["hi"],
    "user": {"goal": "You are ann@ferries.it."},
    "assertions": [{"type": "contains", "needle": "ok"}],
}
LINE = json.dumps(CASE)
FILES = {
    "cases.json": f"[\n  {LINE}\n]\n",
    "cases.jsonl": LINE,
    "cases.yaml": f"# Mine.\r\n  - {LINE}  # Kept.\r\n",
}
ADD = ["add", "--from-run", "latest", "--case", "a"]


def fail_once(project, cases):
    settings = "simulator=play, samples=3, min_agreement='2/3'"
    project.suite("PiiAbsent(EMAIL_PII)", f"[Case('b', turns=['hi']), {cases}]", settings, TARGET)
    assert project.run().red == ["a::contains"]


@pytest.mark.parametrize("name", FILES)
def test_the_worst_conversation_is_appended_with_the_same_checks(project, name, capsys):
    file = project.path / name
    file.write_bytes(FILES[name].encode())
    fail_once(project, f"*load_cases({name!r})")
    assert main(ADD) == 0
    assert f"Added 1 case to {name}: `a-frozen`." in capsys.readouterr().out
    assert file.read_bytes().startswith(FILES[name].removesuffix("\n]\n").encode())

    ran = project.run("suite.py::a-frozen")
    assert (ran.red, ran.calls[:2]) == (["a-frozen::contains"], ["hi", FROZEN])
    assert main(["add", "--from-run", str(project.runs()[0]), "--case", "a"]) == 64
    assert "holds this conversation already" in capsys.readouterr().err


def test_a_file_that_cannot_be_extended_is_left_as_it_was(project, capsys):
    file = project.write("cases.yaml", f"[{LINE}]\n")
    fail_once(project, "*load_cases('cases.yaml')")
    capsys.readouterr()
    assert main(ADD) == 0
    [printed] = yaml.safe_load(capsys.readouterr().out)
    assert printed == {"id": "a-frozen", "turns": ["hi", FROZEN], "assertions": CASE["assertions"]}
    assert file.read_text() == f"[{LINE}]\n"


def test_a_case_in_python_is_printed_to_paste(project, capsys):
    fail_once(project, f"Case('a', turns=['hi'], user={CASE['user']}, assertions=[Contains('ok')])")
    assert main([*ADD, "--redact"]) == 64
    capsys.readouterr()
    assert main(ADD) == 0
    project.edit("suite.py", "[Case('b'", f"[{capsys.readouterr().out}Case('b'")
    assert project.run("suite.py::a-frozen").red == ["a-frozen::contains"]

    for case, refusal in (("b", "has no `user`"), ("c", "has no case `c`")):
        assert main([*ADD[:-1], case]) == 64
        assert refusal in capsys.readouterr().err
    assert main(ADD) == 64
    assert "holds no conversation of case `a`" in capsys.readouterr().err
