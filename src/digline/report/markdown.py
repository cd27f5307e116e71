"""The Markdown report, for a pull request comment or a job summary.

It must fit the size limit of a comment, so its sections are ranked and the least needed items are left out.
Users' text must stay text. Backslashes do not stop a forge from turning `@name` into a mention or `#12` into
a link. Only code does, so whatever is not plainly a word is set as code.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from digline.compare import text as table_text
from digline.core.wording import pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import Row
from digline.report import text
from digline.report.breakdowns import (
    FieldAccuracy,
    SharedTable,
    find_class_tables,
    list_class_findings,
    measure_fields,
)
from digline.report.next_step import Step, is_in_ci, next_step
from digline.report.side_by_side import SideBySideView
from digline.report.text import make_printable, to_one_line
from digline.report.view import ReportView, RowView
from digline.run.results import ToolCallView

T = TypeVar("T")

# The whole stays under 60,000, since GitHub refuses much more. The rest is for the title and the notice.
_ROOM = 58_000
_MARKS = {"error": "⚠️", "failed": "❌", "passed": "✅", "skipped": "⏭️", "compared": "↔️"}
_TABLE = "| Result | Row | Score | Why |\n|---|---|---|---|\n"
_FIELDS_TABLE = "#### Accuracy by field\n\n| Check | Field | Accuracy | Matched |\n|---|---|--:|--:|\n"
_PASSAGE_CHARACTERS = 200  # So that the first passage does not take the room of the others.
_AFTER_RED_SUITES = 100
_SIDE_BY_SIDE_RANK = 1  # Only the headings of red suites get room before it.


_WORD = re.compile(r"""(?!\W*www\.)[("']?[-+±]?[^\W_]+(?:[-'.,/][^\W_]+)*%?[)",.:;]*|[,.:;()]+""", re.I)


_MARKUP = re.compile(r"[^\w :-]|_")


@dataclass(frozen=True, slots=True)
class Section:
    """A list of items, of which as many are written as there is room for."""

    noun: str
    """What one item is, for saying how many were left out."""
    items: Sequence[str]
    total: int
    """How many there are, counting those that were not written."""
    head: str = ""
    separator: str = "\n"
    tail: str = ""

    def text(self, kept: int) -> str:
        return f"{self.head}{self.separator.join(self.items[:kept])}{self.tail}\n\n" if kept else ""

    def cost(self, index: int) -> int:
        # In bytes, which are never fewer than characters, however a forge counts those.
        added = self.separator + self.items[index] if index else self.text(1)
        return len(added.encode())


def render_markdown(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> str:
    heading = text.build_heading(reports)
    title = f"## {_MARKS[heading.kind]} {heading.word}: {heading.description}\n\n"
    ranked = [
        (rank + (_AFTER_RED_SUITES if report.outcome == "passed" else 0), section)
        for report in text.sort_suites(reports)
        for rank, section in enumerate(_build_sections(report))
    ]
    tables = [(_SIDE_BY_SIDE_RANK, each) for table in side_by_side for each in _build_side_by_side(table)]
    return (title + fit_sections(tables + ranked, _ROOM)).rstrip("\n") + "\n"


def _build_sections(report: ReportView) -> Iterator[Section]:
    """Yields a suite's sections, the most needed first."""
    rows = text.sort_rows(report.rows)
    # A weakened gate casts doubt on every other row, so it is never the one left out.
    red = sorted((row for row in rows if row.is_red), key=lambda row: not row.is_baseline)
    details = [(row, detail) for row in red for detail in row.details]
    explained = [view for view in map(report.view_row, red) if any(_label_evidence(view).values())]
    notable = [row for row in rows if not row.is_red and _is_notable(row)]
    yield Section("suite", [_format_heading(report)], 1)
    yield _build_section("note", report.notes, 10, lambda note: f"- {as_prose(note)}")
    yield _build_section("cause", report.causes, 3, as_code_block, "**Every call met this:**\n\n")
    yield _build_section("red row", red, 100, _format_table_row, _TABLE)
    yield _build_section(
        "finding", details, 40, lambda each: f"- {as_code(each[0].label)}: {as_prose(each[1])}"
    )
    yield _build_section("note", next_step(report, report.rows, is_in_ci()), 1, _format_step)
    yield from _build_score_sections(report)
    yield _build_section(
        "difference", report.differences, 10, _format_difference, "#### What changed\n\n", "\n\n"
    )
    tables = [each for each in find_class_tables(report) if any(row.is_red for row in each.rows)]
    yield _build_section(
        "class table", tables, 5, partial(_format_classes, report), "#### Classes\n\n", "\n\n"
    )
    yield _build_section("explanation", explained, 10, _format_explanation, "#### Why\n\n", "\n\n")
    fields = [each for of_check in measure_fields(rows).values() for each in of_check]
    yield _build_section("field", fields, 60, _format_field, _FIELDS_TABLE)
    head = f"<details><summary>Other rows of note ({len(notable):,})</summary>\n\n{_TABLE}"
    yield _build_section("other row", notable, 40, _format_table_row, head, tail="\n\n</details>")


def _build_score_sections(report: ReportView) -> Iterator[Section]:
    summary = table_text.lay_out_summary(report.scores)
    head = f"| | {' | '.join(summary.headings)} | |\n|---|{'--:|' * len(summary.headings)}---|\n"
    yield _build_section("score", summary.lines, 40, _format_score_line, f"#### Scores\n\n{head}")
    folded = f"<details><summary>{summary.describe_folded()}</summary>\n\n{head}"
    yield _build_section("score", summary.folded, 40, _format_score_line, folded, tail="\n\n</details>")
    notes = [note.replace("$", "\\$") for note in table_text.list_summary_notes(report.scores)]
    if changed := text.describe_changed_answers(report):
        notes.append(as_prose(changed))
    yield _build_section("note", notes, len(notes), str, separator=" ")


def _format_score_line(shown: table_text.SummaryLine) -> str:
    return _join_cells(as_code(shown.line.label), *shown.figures, _format_finding(shown.finding))


def _format_finding(finding: table_text.FindingText) -> str:
    return f"**{finding.words}**" if finding.tone else finding.words


def _format_table_cell(cell: table_text.CellText) -> str:
    parts = (f"{cell.value} {cell.change}".rstrip(), _format_finding(cell.finding), *cell.details)
    return "<br>".join(filter(None, parts)).replace("$", "\\$")


def _join_cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _build_side_by_side(runs: SideBySideView) -> Iterator[Section]:
    table = runs.table
    rows = [_join_cells("model", *map(as_code, runs.models))] if runs.models else []
    for line in table.whole_lines:
        label = as_code(line.name) if line.is_score else table_text.label_line(line)
        rows.append(_join_cells(label, *map(_format_table_cell, table_text.describe_cells(line))))
    info = runs.reports[0].info
    head = (
        f"### {as_code(f'{info.tenant}/{info.name}')}, side by side\n\n"
        f"{as_prose(table_text.describe_table(table))}.\n\n"
        f"{_join_cells('', *(as_code(column.name) for column in table.columns))}\n"
        f"|{'---|' * (len(table.columns) + 1)}\n"
    )
    yield _build_section("side-by-side line", rows, 40, str, head)
    yield _build_section("note", (*runs.notes, table_text.METHOD), 10, lambda note: f"- {as_prose(note)}")


def _build_section(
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
    if row.is_baseline:
        return row.outcome == "skipped"
    return row.is_run_wide or text.get_status(row) not in ("passed", "new", "accepted")


def _format_heading(report: ReportView) -> str:
    info = report.info
    outcome = text.build_heading([report]).word.lower()
    # Two dollar signs on a line would open a formula.
    spent = text.format_spend(report.spend).replace("$", "\\$")
    redacted = " Inputs, answers and reasons are withheld." if report.redacted else ""
    return (
        f"### {as_code(f'{info.tenant}/{info.name}')} in {as_code(info.environment)}: {outcome}\n\n"
        f"{text.format_changes(report)}. Spend: {spent}.{redacted}"
    )


def _format_step(step: Step) -> str:
    command = f"\n\n{as_code_block(step.command, 'sh', most=len(step.command))}" if step.command else ""
    return as_prose(step.sentence) + command


def _format_table_row(row: Row) -> str:
    result = text.STATUS_WORDS[text.get_status(row)]
    result = f"**{result}**" if row.is_red else result
    return f"| {result} | {as_code(row.label)} | {text.format_movement(row)} | {as_prose(row.why)} |"


def _format_field(each: FieldAccuracy) -> str:
    return (
        f"| {as_code(each.check)} | {as_code(each.field)} | {each.format_accuracy()} | "
        f"{each.format_count()} |"
    )


def _format_difference(difference: Difference) -> str:
    headline, lines = as_prose(text.describe_difference(difference)), text.diff_lines(difference)
    return headline + (":\n\n" + as_code_block("\n".join(lines), "diff", most=4_000) if lines else ".")


def _format_classes(report: ReportView, shared: SharedTable) -> str:
    titles = {"fell": "Fell most", "weakest": "Weakest", "confused": "Confusions"}
    group = "" if shared.group is None else f" in {as_code(shared.group)}"
    findings = list_class_findings(shared.table, report.cases, full=False)
    parts = [f"**{titles[label]}**\n\n{as_code_block(lines, most=3_000)}" for label, lines in findings]
    return "\n\n".join([f"By class, for {as_code(shared.check)}{group}:", *parts])


def _format_explanation(view: RowView) -> str:
    parts = [f"<details><summary>{as_html_code(view.row.label)}</summary>"]
    for label, value in _label_evidence(view).items():
        if value is not None:
            parts.append(f"**{label}**\n\n{as_code_block(value)}")
    return "\n\n".join([*parts, "</details>"])


def _label_evidence(view: RowView) -> dict[str, str | None]:
    moves = [f"{moved.case}: {moved.before} → {moved.now}" for moved in view.row.moved_cases]
    passages = [_clip(passage, _PASSAGE_CHARACTERS) for passage in view.passages]
    return {
        "Reason": view.reason,
        "Input": view.input,
        "Expected": view.expected,
        "Answer in the baseline": view.kept_answer,
        "Answer": view.answer,
        "Retrieved passages": "\n".join(passages) or None,
        "Expected tool calls": _format_tools(view.expected_calls),
        "Tool calls": _format_tools(view.calls),
        "Steps": "\n".join(view.steps) or None,
        "Gaps in the trace": "\n".join(view.trace_gaps) or None,
        "Cases that moved": "\n".join(moves) or None,
    }


def _format_tools(calls: Sequence[ToolCallView] | None) -> str | None:
    return None if calls is None else ", ".join(call.tool or "(unnamed)" for call in calls) or "(none)"


def fit_sections(ranked: Sequence[tuple[int, Section]], room: int) -> str:
    """Joins the sections in their order. The lowest ranks get room first, and equal ranks share it."""
    queue = sorted(
        (rank, index, place) for place, (rank, each) in enumerate(ranked) for index in range(len(each.items))
    )
    kept: Counter[int] = Counter()
    for _, index, place in queue:
        room -= ranked[place][1].cost(index)
        if room < 0:
            break
        kept[place] += 1
    left_out: Counter[str] = Counter()
    for place, (_, section) in enumerate(ranked):
        left_out[section.noun] += section.total - kept[place]
    body = "".join(section.text(kept[place]) for place, (_, section) in enumerate(ranked))
    return body + _describe_omissions(left_out)


def _describe_omissions(left_out: Counter[str]) -> str:
    if not (parts := [pluralize(number, noun) for noun, number in left_out.items() if number]):
        return ""
    return f"_Left out for length: {', '.join(parts)}. The HTML and JSON reports hold everything._\n"


def as_code(content: str, most: int = 200) -> str:
    """One line of code, safe in a table's cell too."""
    # Parsers disagree on backslashes before a bar in a table; all of them read entities.
    if "|" in content:
        return as_html_code(content, most)
    line = _clip(content, most) or " "
    ticks = _make_fence(line, least=1)
    padding = " " if "`" in line or line != line.strip() else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def as_html_code(content: str, most: int = 200) -> str:
    """One line of code, safe inside an HTML element too."""
    return "<code>" + _MARKUP.sub(lambda found: f"&#{ord(found[0])};", _clip(content, most)) + "</code>"


def _clip(content: str, most: int) -> str:
    return shorten(to_one_line(content[: most + 1]), most)


def as_prose(sentence: str, most: int = 400) -> str:
    """One line of digline's own words, which may quote a user's."""
    pieces = text.split_at_quotes(to_one_line(shorten(sentence, most)))
    return "".join(
        as_code(piece, most) if odd % 2 else _escape_words(piece, most) for odd, piece in enumerate(pieces)
    )


def _escape_words(content: str, most: int) -> str:
    # The spaces keep a span's backticks from running into those of a quoted name beside it.
    return re.sub(
        r"\S+", lambda word: word[0] if _WORD.fullmatch(word[0]) else f" {as_code(word[0], most)} ", content
    )


def as_code_block(content: str, language: str = "text", most: int = 1_000) -> str:
    shown = make_printable(content[:most])
    fence = _make_fence(shown, least=3)
    cut = f"\n\n_Cut after {most:,} of {len(content):,} characters._" if len(content) > most else ""
    return f"{fence}{language}\n{shown}\n{fence}{cut}"


def _make_fence(content: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", content)), default=0))
