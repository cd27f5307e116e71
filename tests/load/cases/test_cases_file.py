import json
import os

import pytest

from digline.core import Contains, Message
from digline.run import Calibration, Case
from tests.support.suite_files import CASES, CHECK, refusal_of

CLEAN = tuple(Case(**case) for case in CASES)
AS_JSON = json.dumps(CASES, indent=1)
AS_LINES = "".join(json.dumps(case) + "\n" for case in CASES)
JUDGED = """
[[assertions]]
type = "faithfulness"
judge = "anthropic/claude-haiku-4-5"
threshold = 0.8
tolerance = 0.1
"""
SAMPLED = 'samples = 2\nmin_agreement = "2/2"'


def case(**fields):
    return {"id": "a", "vars": {"question": "?"}, **fields}


@pytest.mark.parametrize(
    ("name", "text"), [("c.json", AS_JSON), ("c.jsonl", AS_LINES), ("c.ndjson", AS_LINES)]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_how_a_file_was_saved_changes_nothing(project, name, text, encoding):
    saved = ("\n" + text).replace("\n", "\r\n\r\n").encode(encoding)
    assert project.cases(name.upper(), saved) == CLEAN


def test_every_field_of_a_case_can_be_written(project):
    band = {"output": "Boats run hourly.", "check": "faithfulness", "low": 0.2, "high": 0.6, "input": "When?"}
    plain = case(expected="x", label="positive", group="g", context=["c"], metadata={"k": [1]})
    written = [plain, case(id="b", suspended="pier closed"), case(id="c", canary=True)]
    cases = project.cases(
        "c.json",
        [*written, {"id": "d", "context": ["c"], "calibration": band}],
        checks=JUDGED,
        settings=SAMPLED,
    )
    assert cases == (
        *(Case(**each) for each in written),
        Case("d", context=["c"], calibration=Calibration(**band)),
    )


def test_an_unknown_key_is_refused_with_the_keys_that_exist(project):
    message = project.cases_refusal("c.json", [case(), case(id="b", expeted="x")])
    assert message.startswith("c.json:13: case `b`: a case has no key `expeted`. Did you mean `expected`?")
    assert all(f"`{key}`" in message for key in ("id", "vars", "label", "canary", "calibration", "turns"))


def test_the_keys_of_a_calibration_are_refused_by_name(project):
    band = {"output": "x", "check": "faithfulness", "low": 0.2, "hihg": 0.6}
    [line] = project.cases_refusal("c.json", [case(calibration=band)]).splitlines()
    assert line.startswith("c.json:11: case `a`: `calibration` has no key `hihg`. Did you mean `high`?")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"suspended": "false"}, "`suspended` takes the reason"),
        ({"label": "postive"}, "did you mean `positive`?"),
        ({"context": "one passage"}, "`context` takes a list"),
        ({"canary": "true"}, "`canary` takes true or false"),
        ({"id": 1.5}, "`id` takes text or a whole number"),
        ({"calibration": "x"}, "`calibration` is a table"),
        ({"assertions": {"type": "equals"}}, "`assertions` takes a list"),
        ({"history": []}, "has no key `history`"),
    ],
)
def test_a_wrong_value_is_refused_with_what_the_key_takes(project, fields, words):
    assert words in project.cases_refusal("c.json", [case(**fields)])


def test_a_case_without_an_id_is_named_by_its_position(project):
    assert "c.json:2: case #2: `canary`" in project.cases_refusal("c.json", '[{"id": 1},\n{"canary": 1}]')


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.json", {"cases": CASES}, "is one list"),
        ("c.jsonl", CASES, "extension `.json`"),
        ("c.json", " \n", "is empty"),
        ("c.json", [], "`cases` is empty"),
        ("c.xml", CASES, "`.json`, `.jsonl`"),
        ("c.json", '[{"id": "caf\xe9"}]'.encode("cp1252"), "line 1 of `c.json` is not UTF-8"),
        ("c.json", '[{"id": ' + "9" * 5000 + "}]", "digits"),
    ],
)
def test_a_file_of_another_shape_is_refused(project, name, content, words):
    assert words in project.cases_refusal(name, content)


def test_each_bad_line_of_json_lines_is_reported(project):
    text = AS_LINES + '\n{"id": "c",}\n{"id": "d", "id": "e"}\n{"id": "f", "label": "yes"}\n'
    lines = project.cases_refusal("c.jsonl", text).splitlines()
    assert [line.split(": ")[0] for line in lines] == ["c.jsonl:4", "c.jsonl:5", "c.jsonl:6"]


def test_a_line_separator_inside_a_string_ends_no_record(project):
    [only] = project.cases("c.jsonl", '{"id": "a", "vars": {"question": "x\u2028y\x85z"}}')
    assert only.vars == {"question": "x\u2028y\x85z"}


@pytest.mark.parametrize(
    ("written", "read"), [(7, "7"), *[(t, t) for t in ("πλοίο", "a::b[c", "a\nb", "\x1b[0m")]]
)
def test_any_text_or_whole_number_is_an_id(project, written, read):
    assert project.cases("c.json", [case(id=written)])[0].id == read


def test_an_id_prints_safely_in_a_refusal(project):
    message = project.cases_refusal("c.json", [case(id="a\n\x1b[31m\ud800", label="\x1b[2J")])
    assert "case `a\\n\\x1b[31m\\ud800`" in message
    assert message.isprintable()


def test_case_data_is_never_read_as_a_template(project, monkeypatch):
    monkeypatch.setenv("DIGLINE_X", "expanded")
    text = "{name} {{ x }} {# ${DIGLINE_X} case.id \ud800 \0"
    [only] = project.cases("c.json", [case(vars={"question": text}, context=[text])])
    assert (only.vars["question"], only.context) == (text, (text,))


def test_messages_become_a_conversation_and_other_lists_stay(project):
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]
    band = {"output": said, "check": "llm_rubric", "low": 0.2, "high": 0.6}
    rubric = JUDGED.replace('"faithfulness"', '"llm_rubric"\nrubric = "Is it kind?"')
    written = [case(expected=said), case(id="b", expected=[{"role": "cook"}]), case(id="c", calibration=band)]
    first, second, third = project.cases("c.json", written, checks=rubric, settings=SAMPLED)
    assert first.expected == third.calibration.output == (Message("user", "Hi"), Message("assistant", "Ahoy"))
    assert second.expected == [{"role": "cook"}]


def test_a_case_has_checks_of_its_own_written_as_in_toml(project):
    own = {"type": "contains", "needle": "deck", "name": "deck"}
    first, _ = project.cases("c.json", [case(assertions=[own], without=["contains"]), case(id="b")])
    assert (first.assertions, first.without) == ((Contains("deck", name="deck"),), ("contains",))


def test_a_mistake_in_a_cases_own_check_names_the_case_and_the_check(project):
    message = project.cases_refusal("c.json", [case(assertions=[{"type": "contains", "nedle": "deck"}])])
    assert message.startswith("c.json:10: case `a`, assertions #1: `contains` has no key `nedle`.")


def test_a_case_may_be_a_conversation(project):
    target = '[target]\ntype="http"\nurl="http://127.0.0.1:9"\noutput_path="r"\nbody={m="case.history"}'
    assert project.cases("c.json", [{"id": "a", "turns": ["Hi", "Bye"]}], target=target)[0].turns == (
        "Hi",
        "Bye",
    )


def test_all_cases_that_lack_a_variable_are_refused_at_once(project):
    [line] = project.cases_refusal("c.json", [{"id": "x"}, case(), {"id": "y"}], checks=CHECK).splitlines()
    assert all(words in line for words in ("`question`", "`x`", "`y`"))


@pytest.mark.parametrize("depth", [201, 100_000])
def test_nesting_over_the_limit_is_refused(project, depth):
    inner = depth - 2
    text = '[{"id": "a", "expected": ' + "[" * inner + "]" * inner + "}]"
    assert "limit of 200 levels" in project.cases_refusal("c.json", text)


def test_nesting_at_the_limit_is_read(project):
    text = '[{"id": "a", "vars": {"question": 1}, "expected": ' + "[" * 198 + "]" * 198 + "}]"
    assert len(project.cases("c.json", text)) == 1


def test_a_file_over_the_limit_is_refused(project):
    path = project.toml()
    os.truncate(project.folder / "cases.json", 256 * 2**20 + 1)
    assert "limit of 256 MB" in refusal_of(path)


def test_one_mistake_in_every_case_does_not_hide_another(project):
    cases = [case(id=number, label="postive") for number in range(300)] + [case(canary="no")]
    lines = project.cases_refusal("c.json", cases).splitlines()
    assert len(lines) == 7
    assert "`canary`" in lines[-2]
    assert lines[-1] == "… and 295 more problems."
