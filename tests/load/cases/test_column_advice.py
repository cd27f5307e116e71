"""What is said of a file whose cells or columns do not fit the suite."""

import pytest

from digline import load_cases
from digline.core.errors import Refusal
from digline.run.warnings import find_warnings

READS_EXPECTED = '[[assertions]]\ntype = "contains_expected"'


@pytest.mark.parametrize("cell", ['["a", "b"]', "['a', 'b']", "['a' 'b']"])
def test_a_list_in_expected_is_warned_of_until_parse_reads_it(project, cell):
    parts = {"cases_file": "c.tsv", "cases": f"question\texpected\n?\t{cell}\n", "checks": READS_EXPECTED}
    suite = project.load(**parts).suite
    [warning] = find_warnings(suite)
    assert (suite.cases[0].expected, 'add `parse = "json"`' in warning) == (cell, True)
    suite = project.load(**parts, settings='parse = "json"').suite
    assert (suite.cases[0].expected, list(find_warnings(suite))) == ('["a", "b"]', [])
    assert tuple(load_cases("c.tsv", parse="json")) == suite.cases


def test_tags_are_split_at_any_usual_separator(project):
    [case] = load_cases(project.write("c.csv", 'q,labels\n?,"a; b\nc, d|e;"\n'), {"tags": "labels"})
    assert case.tags == tuple("abcde")


@pytest.mark.parametrize(
    ("mapping", "cell", "words"),
    [
        ('context = "docs"', "['a', 'b", "`context` takes a list of text, and this cell starts like one"),
        ('context = "docs.text"', '{"text": ', "stops before"),
        ('vars = "docs"', "plain", "map the column to `vars.NAME`"),
    ],
)
def test_a_bad_cell_is_named_by_its_own_column(project, mapping, cell, words):
    settings = f'columns = {{ expected = "answer", {mapping} }}'
    message = project.cases_refusal("c.tsv", f"question\tdocs\tanswer\n?\t{cell}\tx\n", settings=settings)
    assert message.startswith("c.tsv:2: column `docs`: ")
    assert words in message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "input,actual_output,expected_output\n?,,x\n"),
        ("c.json", [{"input": "?", "actual_output": "y", "expected_output": "x"}]),
    ],
)
def test_the_printed_table_keeps_an_old_answer_out_of_the_variables(project, name, content):
    message = project.cases_refusal(name, content, checks=READS_EXPECTED)
    assert 'metadata.actual_output = "actual_output"' in message.splitlines()


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("c.csv", "question,__expected,__description\n?,icontains:pier,x\n", "__expected"),
        ("c.yaml", "- vars: {question: Hi}\n  assert: [{type: contains, value: pier}]\n", "assert"),
    ],
)
def test_promptfoos_assertions_are_neither_run_nor_an_expected(project, name, content, key):
    parts, words = (
        {"cases_file": name, "cases": content, "settings": "columns = {}"},
        f"`{key}` holds promptfoo's",
    )
    [warning] = project.load(**parts).warnings
    assert words in warning.message
    message = project.refusal(**parts, checks=READS_EXPECTED)
    assert "no case has an `expected`" in message
    assert words in message


def test_a_promptfoo_config_is_led_to_its_tests_and_warned_of_its_defaults(project):
    text = "defaultTest: {assert: [{type: is-json}]}\ntests:\n- vars: {question: Hi}\n"
    assert 'under `[suite]` in the suite file:\ncases_path = "tests"' in project.cases_refusal("c.yaml", text)
    [warning] = project.load(cases_file="c.yaml", cases=text, settings='cases_path = "tests"').warnings
    assert "`defaultTest.assert` holds" in warning.message
    with pytest.raises(Refusal, match="pass this to `load_cases`:\ncases_path"):
        load_cases("c.yaml")


def test_a_wrong_argument_is_refused_in_the_name_of_load_cases():
    with pytest.raises(Refusal, match=r"^load_cases: `columns` takes"):
        load_cases("c.csv", {"expeted": "a"})


@pytest.mark.parametrize("line", ["tags: [2024]", "group: 2024", "context: [true]"])
def test_a_number_for_a_text_gets_the_hint_to_quote_it(project, line):
    assert "(put it in quotes)" in project.cases_refusal("c.yaml", f"- id: a\n  {line}\n")
