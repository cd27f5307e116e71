import html
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec import structs

from digline.gate.rows import Row
from digline.report import render
from digline.report.markdown import as_code, as_code_block, as_prose
from digline.report.text import to_one_line
from tests.support.comparisons import HOSTILE, comparison, ferry_desk, hostile, large, row, triage

as_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


def markdown(*comparisons):
    return render(comparisons, ".md", redact=False)


def outside_code(page):
    return html.unescape(re.sub(r"<code[^>]*>.*?</code>", " ", page, flags=re.S))


def tags(page):
    return set(re.findall(r"<([\w!]+)", page))


SUSPENDED = Row("a", "helpful", "skipped", "skipped")
WEAKENED = Row("@run", "baseline", "failed", "worse")


@pytest.mark.parametrize(
    ("rows", "title"),
    [
        ([row("a", 0.9, 0.9), row("b", 0.4, 0.4)], "✅ Passed: no regression in 2 rows"),
        ([row("a", None, 0.9)], "✅ Passed: 1 row held against thresholds only"),
        ([replace(row("a", 0.9, 0.1), outcome="passed", accepted=True)], "✅ Passed: 1 row accepted for"),
        ([row("a", 0.9, 0.9), row("b", 0.9, 0.1)], "❌ Failed: 1 of 2 rows got worse"),
        ([row("a", None, 0.1), row("b", 0.9, 0.1)], "❌ Failed: 2 of 2 rows failed"),
        ([row("a", 0.9, 0.1), replace(row("b", 0.9, 0.1), outcome="xfail")], "❌ Failed: 1 of 2 rows failed"),
        ([row("a", 0.9, 0.9), WEAKENED], "❌ Failed: the baseline needs attention"),
        ([row("a", 0.9, None), row("b", 0.9, 0.1)], "⚠️ Error: 1 of 2 rows could not be judged, and 1 got"),
        ([SUSPENDED], "⏭️ Not checked: every row was skipped"),
    ],
)
def test_the_verdict_comes_first(rows, title):
    assert markdown(comparison(*rows)).startswith(f"## {title}")


def test_a_run_without_suites_says_so():
    assert markdown() == "## ⏭️ Not checked: no suite ran\n"


def test_suites_and_rows_go_from_worst_to_best():
    text = markdown(comparison(row("a", 0.9, 0.9), name="green"), triage(), ferry_desk())
    assert re.findall(r"### `harbour/(\S+)`", text) == ["ferry-desk", "triage", "green"]
    assert re.findall(r"\| `(\w+)::helpful`", text) == ["storm", "dogs", "refund", "livestock", "bicycles"]


def test_a_failure_explains_itself():
    text = markdown(ferry_desk())
    assert "| **Worse** | `dogs::helpful` | 0.90 → 0.40 | scored 0.40, under the threshold of 0.70 |" in text
    assert "-Quote the tariff.\n+Guess the tariff." in text
    assert "**Answer in the baseline**\n\n```text\nDogs travel free on deck." in text
    assert "**Answer**\n\n```text\nDogs travel for £12 on deck." in text
    assert "**Retrieved passages**\n\n```text\n[pets-3] Pets on a lead travel at no charge." in text
    assert "Left out" not in text


def test_the_review_command_names_the_suite_the_environment_and_the_run():
    run = comparison(row("a", 0.9, 0.1), path="my evals/suite.toml", saved_to="ci-run")
    text = markdown(replace(run, info=structs.replace(run.info, environment="live", environments=("live",))))
    assert "```sh\ndigline review --suite 'my evals/suite.toml' --env live --run ci-run\n```" in text
    assert "promote" not in text


def test_findings_and_cases_that_changed_sides_are_listed():
    text = markdown(triage())
    assert "- `@run::baseline`: case `iceberg` was removed" in text
    assert "fire: true positive → false negative" in text


def test_scores_get_the_decimals_that_tell_them_apart():
    text = markdown(comparison(row("a", 0.7004, 0.6996), row("b", 1, 1 / 3)))
    assert "| 0.7004 → 0.6996 |" in text
    assert "| 1.00 → 0.33 |" in text


def test_users_text_makes_no_markup_and_mentions_nobody():
    page = as_html(markdown(hostile()))
    assert tags(page) == tags(as_html(markdown(hostile("plain"))))
    assert "@octocat" in page
    assert not re.search("[@#|`]", outside_code(page))
    assert page.count("<td>") == 6  # Four of the red row, and the first and last of its score.


AWKWARD = st.lists(st.sampled_from([*"`|\\@#*_~<>&[]()!$:. \nab", "www.a.b", "</code>", "&amp;"])).map(
    "".join
)


@settings(deadline=None, database=None)
@given(AWKWARD)
@example(HOSTILE)
def test_any_text_stays_in_its_cell(text):
    page = as_html(f"| a | b | c |\n|---|---|---|\n| {as_code(text, 999)} | {as_prose(text, 999)} | end |")
    coded, worded, last = re.findall(r"<td>(.*?)</td>", page, flags=re.S)
    assert last == "end"
    assert html.unescape(re.sub("</?code>", "", coded)).strip() == to_one_line(text).strip()
    assert tags(coded + worded) <= {"code"}
    assert not re.search(r"[@#$]|(?<![^\s*_~(])www\.", outside_code(worded))


@settings(deadline=None, database=None)
@given(AWKWARD)
@example("~~~\n```\n````\n</details>")
def test_any_text_stays_in_its_fence(text):
    assert outside_code(as_html(as_code_block(text) + "\n\nend")).split() == ["<pre>", "</pre>", "<p>end</p>"]


def test_a_long_report_counts_what_it_left_out():
    text = markdown(large(2_500))
    assert text.count("| **Worse** |") == 100
    assert "Left out for length: 100 red rows, 190 explanations." in text


@pytest.mark.parametrize(
    "text", ["|😀" * 50_000, "`" * 100_000, "\x00" * 100_000], ids=["wide", "ticks", "nul"]
)
@pytest.mark.parametrize("suites", [1, 10])
def test_it_fits_a_comment_whatever_the_input(text, suites):
    run = hostile(text)
    report = markdown(*[replace(run, rows=run.rows * (200 // suites))] * suites)
    assert len(report.encode()) < 60_000
    assert "Left out for length" in report.splitlines()[-1]
    assert report.count("<details>") == report.count("</details>")


def test_green_suites_never_crowd_out_a_red_one():
    green = [comparison(row("a", 0.9, 0.9), name=f"green-{number}") for number in range(1_000)]
    text = markdown(*green, ferry_desk())
    assert "It invents a fee." in text
    assert f"Left out for length: {1_000 - text.count('harbour/green-')} suites." in text


def test_regressions_never_crowd_out_a_weakened_gate():
    run = large(2_500)
    text = markdown(replace(run, rows=(*run.rows, replace(WEAKENED, details=("a check was removed",)))))
    assert "| **Failed** | `@run::baseline` |" in text
    assert "a check was removed" in text
