import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from digline.cli import main
from digline.gate.baseline import Difference
from digline.report import render
from digline.report.charts import build_matrices, build_plots
from digline.report.diff import find_wrong_arguments, prompt_diff, word_diff
from digline.run.results import AnswerView, CheckResult, Evidence, ToolCallView
from tests.support.comparisons import comparison, ferry_desk, large, row, triage


def changes(before, now):
    return [tuple(each) for each in word_diff(before, now) if each.before != each.now]


@settings(deadline=None, database=None)
@given(st.text("ab 船\n."), st.text("ab 船\n."))
def test_a_word_diff_loses_no_character(before, now):
    stretches = word_diff(before, now)
    assert "".join(each.before for each in stretches) == before
    assert "".join(each.now for each in stretches) == now


def test_a_rewritten_phrase_is_one_change():
    assert changes("It sails at high tide, daily.", "It sails at low water, daily.") == [
        ("high tide", "low water")
    ]


def test_text_without_spaces_is_compared_by_character():
    assert changes("船は九時に出ます", "船は十時に出ます") == [("九", "十")]


def test_huge_texts_are_compared_by_line():
    same = "wave " * 40_000 + "\n"
    assert changes(same + "the end", same + "the start") == [("the end", "the start")]


def test_a_prompt_diff_marks_the_words_of_each_replaced_line():
    lines = prompt_diff(Difference("artifact", "p", "Hi.\nBe brief.\nBe kind.", "Hi.\nBe long.\nBe curt.\n"))
    marked = [(sign, [text for text, changed in pieces if changed and text]) for sign, pieces in lines]
    assert marked == [
        (" ", []),
        ("-", ["brief"]),
        ("-", ["kind"]),
        ("+", ["long"]),
        ("+", ["curt"]),
        ("+", []),
    ]


def test_aggregates_over_one_check_share_a_matrix():
    (matrix,) = build_matrices(triage())
    assert matrix.counts == {"true positive": 3, "false negative": 2, "false positive": 1, "true negative": 1}
    assert matrix.gains == {
        "true positive": -2,
        "false negative": 2,
        "false positive": -1,
        "true negative": 1,
    }


def test_a_plot_compares_means_over_the_same_cases():
    helpful, _ = build_plots(ferry_desk().rows)
    assert (round(helpful.mean_before, 6), round(helpful.mean_now, 6)) == (0.78, 0.69)
    assert [(dot.before, dot.now) for dot in helpful.dots if dot.kind == "worse"] == [(0.95, 0.8), (0.9, 0.4)]
    assert [dot.now for dot in helpful.dots if dot.before is None] == [0.8]


def test_equal_scores_share_a_dot():
    (plot,) = build_plots(large(500, checks=1).rows)
    assert [(dot.kind, dot.rows) for dot in plot.dots] == [("same", 490), ("worse", 10)]


@pytest.mark.parametrize(
    ("made", "matched", "place", "marked"),
    [
        (['{"a": 0, "b": 0}', '{"a": 1, "b": 3}'], 1, 1, (['"b": 2'], ['"b": 3'])),
        (['{"a": 1, "c": 4}'], 1, 0, (['"b": 2'], [])),
        (["not JSON", '{"a": 1, "b": 2, "c": 4}'], 2, 1, ([], ['"c": 4'])),
    ],
)
def test_the_wrong_arguments_are_those_of_the_closest_call(made, matched, place, marked):
    expected = (ToolCallView("book", '{"a": 1, "b": 2}'),)
    result = CheckResult("fail", 0.0, metadata={"arguments_matched": matched}, expected_calls=expected)
    wrong = find_wrong_arguments(result, AnswerView("", tuple(ToolCallView("book", each) for each in made)))
    assert (wrong.place, wrong.expected[1::2], wrong.made[1::2]) == (place, *marked)
    assert "".join(wrong.made) == made[place]


def test_the_missing_ids_of_a_stored_run_reach_its_page_unless_redacted(project):
    known = {"relevant": ["tides", "id-fares"], "offered": ["oban", "id-mull"], "required": ["id-mull"]}
    project.suite(
        'Retrieval(threshold=1.0), Selection(rule="within", name="w"), Selection(rule="includes", name="c")',
        f"[Case('a', metadata={known})]",
        target="""
            def target(case):
                return Response({"selected": ["oban", "id-skye"]}, context=[{"id": "tides", "text": "High."}])
        """,
    )
    project.run("--digline-report=redacted.html", "--digline-redact")
    assert main(["report", "-o", "report.html"]) == 0
    page, redacted = ((project.path / f"{name}.html").read_text("utf-8") for name in ("report", "redacted"))
    assert sorted(re.findall(r'"missing":{"label":"(.*?)","ids":\[\["(.*?)"]', page)) == [
        ("Chosen, and not on offer", "id-skye"),
        ("Relevant, and not retrieved", "id-fares"),
        ("Required, and not chosen", "id-mull"),
    ]
    assert not re.search("id-(skye|fares|mull)", redacted)


def test_a_run_that_records_no_responses_holds_no_id_that_was_chosen(project):
    cases = "[Case('a', metadata={'offered': ['oban'], 'required': ['oban']})]"
    project.suite('Selection("within"), Selection("includes", name="all")', cases, "record_responses=False,")
    project.answer(a='{"selected": ["oban", "id-skye"]}')
    assert project.run().red == ["a::selection"]
    assert "id-skye" not in project.runs()[0].read_text("utf-8")


def test_a_conversations_line_starts_with_its_first_turn():
    evidence = {"a": Evidence(answers=(AnswerView("system: Be kind.\nuser: When?\nassistant: At nine."),))}
    page = render([comparison(row("a", 0.9, 0.1), evidence=evidence)], ".html", redact=False)
    assert re.findall('class="start".*?>(.*?)<', page) == ["When?"]


def run_with_reports(project):
    ran = project.run("--digline-report=r.md", "--digline-report=r.html")
    return ran.text, *((project.path / name).read_text("utf-8") for name in ("r.md", "r.html"))


def test_a_worse_retrieval_above_its_threshold_names_what_fell_below_the_cut(project):
    cases = "[Case('a', expected='UNRELATED', metadata={'relevant': ['tides', 'fares']})]"
    project.suite("Retrieval(k=2, threshold=0.3)", cases)
    project.answer(a={"output": "x", "context": [{"id": name} for name in ("tides", "fares", "dogs")]})
    project.run("--digline-promote")
    project.answer(a={"output": "x", "context": [{"id": name} for name in ("tides", "dogs", "fares")]})
    for text in run_with_reports(project)[:2]:
        assert "Relevant, and not retrieved in the top 2: fares" in text
        assert re.search(r"\[dogs]\s+--- cut at k = 2: .*\s+\[fares]", text)
        assert "UNRELATED" not in text


def test_calls_outside_only_shift_no_line_and_a_missing_call_is_marked(project):
    check = 'ToolsCalled(["book", "pay"], only=["book", "pay"])'
    project.suite(check, "[Case('a', expected='UNRELATED')]")
    project.answer(a={"output": "x", "tool_calls": [{"tool": "find"}, {"tool": "book"}]})
    terminal, markdown, page = run_with_reports(project)
    assert re.search(r"expected   actual\n +find\n +book       book\n +pay        \(missing\)", terminal)
    assert "**Missing tool calls**\n\n```text\npay\n" in markdown
    assert "UNRELATED" not in terminal + markdown
    assert '"expected":false' in page


@pytest.mark.parametrize("settings", ["", "false_alarms='1/20',"])
def test_the_class_table_outlasts_a_failed_call_and_says_what_it_lacks(project, settings):
    project.suite(
        "Equals()",
        "[Case(name, expected=name[0]) for name in ('a1', 'a2', 'b1', 'b2')]",
        f"run_assertions=[Classification('equals', 'macro_f1', threshold=0.5, tolerance=0)], {settings}",
    )
    project.answer(a1="a", a2="a", b1="b", b2="b")
    project.run("--digline-promote")
    project.answer(a1="a", a2="b", b1="b", b2="RAISE")
    terminal, markdown, page = run_with_reports(project)
    for text in (terminal, markdown, page):
        assert "lack 1 of 4 cases, which could not be judged" in text
    assert "a: F1 1.000 -> 0.667" in terminal


def test_an_input_is_previewed_by_its_variables_and_not_by_its_template(project):
    project.suite(
        "Contains('yes')",
        "[Case('a', {'s': 'X' * 999, 'policy': 'No dogs. ' * 50, 'question': 'May I bring a cat?'})]",
        target="""
            def target(case):
                prompt = "Be brief. " * 120 + "{policy} Question: {question}".format(**case.vars)
                return Response("no", input=prompt)
        """,
    )
    terminal, markdown, page = run_with_reports(project)
    for text in (terminal, markdown):
        assert "(without its template) May I bring a cat? · No dogs." in text
    assert re.search('class="start".*?>May I bring a cat[?] · No dogs', page)
