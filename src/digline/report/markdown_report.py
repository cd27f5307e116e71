"""The Markdown report, for a pull request comment or a job summary."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from digline.gate.comparison import Comparison, Difference
from digline.gate.rows import Row
from digline.report import overview
from digline.report.markdown_fit import Section, fitted
from digline.report.markdown_text import code, fenced, html_code, prose
from digline.report.wording import diff_lines, difference_headline, spending, tally
from digline.run.results import Evidence, ShownCall

T = TypeVar("T")

# The whole stays under 60,000, since GitHub refuses much more. The rest is for the title and the notice.
_ROOM = 58_000
_MARKS = {"error": "⚠️", "failed": "❌", "passed": "✅", "skipped": "⏭️"}
_TABLE = "| Result | Row | Score | Why |\n|---|---|---|---|\n"
_AFTER_RED_SUITES = 100


def document(comparisons: Sequence[Comparison]) -> str:
    """From comparisons that have been through `disclosed`."""
    verdict = overview.verdict_of(comparisons)
    title = f"## {_MARKS[verdict]} {overview.VERDICT_WORDS[verdict]}: {overview.summary(comparisons)}\n\n"
    ranked = [
        (rank + (_AFTER_RED_SUITES if comparison.verdict == "passed" else 0), section)
        for comparison in overview.suites_worst_first(comparisons)
        for rank, section in enumerate(_sections(comparison))
    ]
    return (title + fitted(ranked, _ROOM)).rstrip("\n") + "\n"


def _sections(comparison: Comparison) -> Iterator[Section]:
    """Most needed first."""
    rows = overview.rows_worst_first(comparison.rows)
    # A weakened gate casts doubt on every other row, so it is never the one left out.
    red = sorted((row for row in rows if row.is_red), key=lambda row: not overview.is_baseline_row(row))
    findings = [(row, detail) for row in red for detail in row.details]
    explained = [row for row in red if any(text for _, text in _facts(comparison, row))]
    notable = [row for row in rows if not row.is_red and _is_notable(row)]
    yield Section("suite", [_heading(comparison)], 1)
    yield _section("note", comparison.notes, 10, lambda note: f"- {prose(note)}")
    yield _section("cause", comparison.causes, 3, fenced, "**Every call met this:**\n\n")
    yield _section("red row", red, 100, _table_row, _TABLE)
    yield _section("finding", findings, 40, lambda each: f"- {code(each[0].label)}: {prose(each[1])}")
    yield _section("note", [step] if (step := overview.next_step(comparison)) else [], 1, prose)
    yield _section("difference", comparison.differences, 10, _difference, "#### What changed\n\n", "\n\n")
    yield _section("explanation", explained, 10, partial(_explanation, comparison), "#### Why\n\n", "\n\n")
    head = f"<details><summary>Other rows of note ({len(notable):,})</summary>\n\n{_TABLE}"
    yield _section("other row", notable, 40, _table_row, head, tail="\n\n</details>")


def _section(
    noun: str,
    things: Sequence[T],
    most: int,
    write: Callable[[T], str],
    head: str = "",
    separator: str = "\n",
    tail: str = "",
) -> Section:
    return Section(noun, [write(thing) for thing in things[:most]], len(things), head, separator, tail)


def _is_notable(row: Row) -> bool:
    if overview.is_baseline_row(row):
        return row.outcome == "skipped"
    return row.case is None or overview.standing(row) not in ("passed", "new", "accepted")


def _heading(comparison: Comparison) -> str:
    heading = comparison.heading
    verdict = overview.VERDICT_WORDS[overview.verdict_of([comparison])].lower()
    # Two dollar signs on a line would open a formula.
    spent = spending(comparison.spend).replace("$", "\\$")
    redacted = " Inputs, answers and reasons are withheld." if comparison.redacted else ""
    return (
        f"### {code(f'{heading.tenant}/{heading.name}')} in {code(heading.environment)}: {verdict}\n\n"
        f"{tally(comparison)}. Spend: {spent}.{redacted}"
    )


def _table_row(row: Row) -> str:
    result = overview.STANDING_WORDS[overview.standing(row)]
    cells = (
        f"**{result}**" if row.is_red else result,
        code(row.label),
        overview.movement(row),
        prose(row.why),
    )
    return f"| {' | '.join(cells)} |"


def _difference(difference: Difference) -> str:
    headline, lines = prose(difference_headline(difference)), diff_lines(difference)
    return headline + (":\n\n" + fenced("\n".join(lines), "diff", most=4_000) if lines else ".")


def _explanation(comparison: Comparison, row: Row) -> str:
    parts = [f"**{name}**\n\n{fenced(text)}" for name, text in _facts(comparison, row) if text is not None]
    return "\n\n".join([f"<details><summary>{html_code(row.label)}</summary>", *parts, "</details>"])


def _facts(comparison: Comparison, row: Row) -> Iterator[tuple[str, str | None]]:
    evidence = comparison.evidence.get(row.case or "", Evidence())
    shown = row.now.shown if row.now else 0
    answer = evidence.answer(shown)
    yield "Reason", (row.now.reason or None) if row.now else None
    yield "Input", evidence.input
    yield "Expected", evidence.expected
    yield "Answer in the baseline", comparison.kept_answers.get(row.case or "")
    yield "Answer", answer.text
    if row.now and row.now.expected_calls is not None:
        yield "Expected tool calls", _tools(row.now.expected_calls)
    if answer.tool_calls or (row.now and row.now.expected_calls is not None):
        yield "Tool calls", _tools(answer.tool_calls)
    yield "Cases that moved", "\n".join(f"{m.case}: {m.before} → {m.now}" for m in row.movers) or None


def _tools(calls: Sequence[ShownCall] | None) -> str | None:
    return None if calls is None else ", ".join(call.tool or "(unnamed)" for call in calls) or "(none)"
