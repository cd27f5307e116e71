"""The Markdown report, for a pull request comment or a job summary.

It must fit the size limit of a comment, so its sections are ranked and the least needed items are left out.
Users' text must stay text. Backslashes do not stop a forge from turning `@name` into a mention or `#12` into
a link. Only code does, so whatever is not plainly a word is set as code.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import TypeVar

from digline.compare import text as table_text
from digline.core.wording import pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import Row
from digline.report import text
from digline.report.breakdowns import (
    FieldAccuracy,
    SharedFigure,
    find_class_tables,
    list_class_findings,
    measure_fields,
)
from digline.report.next_step import NextStep, is_in_ci, next_step
from digline.report.side_by_side import SideBySideView
from digline.report.text import make_printable, to_one_line
from digline.report.view import ReportView, RowView, abridge_input, find_missing_calls
from digline.run.results import ToolCallView

T = TypeVar("T")

# The whole stays under 60,000, since GitHub refuses much more. The rest is for the title and the notice.
_ROOM = 58_000
_MARKS = {"error": "⚠️", "failed": "❌", "passed": "✅", "skipped": "⏭️", "compared": "↔️"}
_TABLE = "| Result | Row | Score | Why |\n|---|---|---|---|\n"
_FIELDS_TABLE = "#### Accuracy by field\n\n| Check | Field | Accuracy | Matched |\n|---|---|--:|--:|\n"
_BLOCK_CHARACTERS = 1_000
_PASSAGE_CHARACTERS = 200  # So that the first passage does not take the room of the others.
_AFTER_RED_SUITES = 100
_SIDE_BY_SIDE_RANK = 1  # Only the headings of red suites get room before it.

# A word or a number, with its punctuation, in which a forge sees neither markup nor a link.
_DOLLARS = re.compile(r"\(?\$\d[\d,.]*[),:;]*")
_WORD = re.compile(r"""(?!\W*www\.)[("']?[-+±]?[^\W_]+(?:[-'.,/][^\W_]+)*%?[)",.:;]*|[,.:;()]+""", re.I)
_MARKUP = re.compile(r"[^\w :-]|_")


class Section:
    """At most `most` things, each written as an item, of which as many are shown as there is room for."""

    def __init__(
        self,
        noun: str,
        things: Sequence[T],
        most: int,
        write: Callable[[T], str],
        head: str = "",
        gap: str = "\n",
    ) -> None:
        self.noun = noun
        """What one item is, for saying how many were left out."""
        self.total = len(things)
        self.items = list(map(write, things[:most]))
        self._head = head
        self._gap = gap

    def write(self, kept: int) -> str:
        """Returns the section with its first `kept` items. A head that folds it away is closed."""
        if not kept:
            return ""
        body = f"{self._head}{self._gap.join(self.items[:kept])}\n\n"
        if self._head.startswith("<details>"):
            body += "</details>\n\n"
        return body

    def measure_item(self, index: int) -> int:
        """Returns how many bytes an item adds. However a forge counts characters, they are never more."""
        if index == 0:
            return len(self.write(1).encode())
        return len((self._gap + self.items[index]).encode())


def render_markdown(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> str:
    ranked = []
    for runs in side_by_side:
        for section in _build_side_by_side(runs):
            ranked.append((_SIDE_BY_SIDE_RANK, section))
    for report in text.sort_suites(reports):
        first_rank = _AFTER_RED_SUITES if report.outcome == "passed" else 0
        ranked += enumerate(_build_sections(report), start=first_rank)
    heading = text.build_heading(reports)
    title = f"## {_MARKS[heading.kind]} {heading.word}: {heading.description}\n\n"
    return (title + _fit_sections(ranked, _ROOM)).rstrip("\n") + "\n"


def _build_sections(report: ReportView) -> Iterator[Section]:
    """Yields a suite's sections, the most needed first."""
    rows = text.sort_rows(report.rows)
    red = [row for row in rows if row.is_red]
    # A weakened gate casts doubt on every other row, so it is never the one left out.
    red.sort(key=lambda row: not row.is_baseline)
    details: list[tuple[Row, str]] = []
    explained = []
    for row in red:
        details += zip(repeat(row), row.details)
        view = report.view_row(row)
        if any(_label_evidence(view).values()):
            explained.append(view)
    tables = [shared for shared in find_class_tables(report) if shared.row.is_red]
    fields = list(chain(*measure_fields(rows).values()))
    notable = [row for row in rows if not row.is_red and _is_notable(row)]

    yield Section("suite", [report], 1, _format_heading)
    yield Section("note", (*report.notes, *report.power), 10, _format_note)
    yield Section("cause", report.causes, 3, as_code_block, "**Every call met this:**\n\n")
    yield Section("red row", red, 100, _format_table_row, _TABLE)
    yield Section("finding", details, 40, _format_detail)
    yield Section("note", next_step(report, report.rows, is_in_ci()), 1, _format_step)
    yield from _build_score_sections(report)
    yield Section("difference", report.differences, 10, _format_difference, "#### What changed\n\n", "\n\n")
    yield Section("class table", tables, 5, partial(_format_classes, report), "#### Classes\n\n", "\n\n")
    yield Section("explanation", explained, 10, _format_explanation, "#### Why\n\n", "\n\n")
    yield Section("field", fields, 60, _format_field, _FIELDS_TABLE)
    head = f"<details><summary>Other rows of note ({len(notable):,})</summary>\n\n{_TABLE}"
    yield Section("other row", notable, 40, _format_table_row, head)


def _build_score_sections(report: ReportView) -> Iterator[Section]:
    summary = table_text.Summary(report.scores)
    head = f"| | {' | '.join(summary.headings)} | |\n|---|{'--:|' * len(summary.headings)}---|\n"
    yield Section("score", summary.lines, 40, _format_score_line, f"#### Scores\n\n{head}")
    folded = f"<details><summary>{summary.describe_folded()}</summary>\n\n{head}"
    yield Section("score", summary.folded, 40, _format_score_line, folded)
    notes = list(map(_escape_dollars, table_text.list_summary_notes(report.scores)))
    if changed := text.describe_changed_answers(report):
        notes.append(as_prose(changed))
    yield Section("note", notes, len(notes), str, gap=" ")


def _format_score_line(shown: table_text.SummaryLine) -> str:
    return _join_cells(as_code(shown.line.label), *shown.figures, _format_finding(shown.finding))


def _format_finding(finding: table_text.FindingText) -> str:
    return f"**{finding.words}**" if finding.tone else finding.words


def _format_table_cell(cell: table_text.CellText) -> str:
    parts = (f"{cell.value} {cell.change}".rstrip(), _format_finding(cell.finding), *cell.details)
    return _escape_dollars("<br>".join(filter(None, parts)))


def _join_cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _build_side_by_side(runs: SideBySideView) -> Iterator[Section]:
    table = runs.table
    rows = []
    if runs.models:
        rows.append(_join_cells("model", *map(as_code, runs.models)))
    for line in table.whole_lines:
        label = as_code(line.name) if line.is_score else table_text.label_line(line)
        rows.append(_join_cells(label, *map(_format_table_cell, table_text.describe_cells(line))))
    info = runs.reports[0].info
    names = [as_code(column.name) for column in table.columns]
    headlines = "".join(f"{_format_note(headline)}\n" for headline in table_text.list_headlines(table))
    head = (
        f"### {as_code(f'{info.tenant}/{info.name}')}, side by side\n\n"
        f"{as_prose(table_text.describe_table(table))}.\n\n{headlines}\n"
        f"{_join_cells('', *names)}\n"
        f"|{'---|' * (len(names) + 1)}\n"
    )
    yield Section("side-by-side line", rows, 40, str, head)
    yield Section("note", (*runs.notes, table_text.METHOD), 10, _format_note)


def _is_notable(row: Row) -> bool:
    if row.is_baseline:
        return row.outcome == "skipped"
    return row.is_run_wide or text.get_status(row) not in ("passed", "new", "accepted")


def _format_heading(report: ReportView) -> str:
    info = report.info
    outcome = text.build_heading([report]).word.lower()
    heading = (
        f"### {as_code(f'{info.tenant}/{info.name}')} in {as_code(info.environment)}: {outcome}\n\n"
        f"{text.format_changes(report)}. Spend: {_escape_dollars(text.format_spend(report.spend))}."
    )
    if report.redacted:
        heading += " Inputs, answers and reasons are withheld."
    return heading


def _format_note(note: str) -> str:
    return f"- {as_prose(note)}"


def _format_detail(row_detail: tuple[Row, str]) -> str:
    row, detail = row_detail
    return f"- {as_code(row.label)}: {as_prose(detail)}"


def _format_step(step: NextStep) -> str:
    words = as_prose(step.sentence)
    if step.command:
        words += "\n\n" + as_code_block(step.command, "sh", most=len(step.command))
    return words


def _format_table_row(row: Row) -> str:
    result = text.STATUS_WORDS[text.get_status(row)]
    if row.is_red:
        result = f"**{result}**"
    movement = _escape_dollars(text.format_movement(row))
    return _join_cells(result, as_code(row.label), movement, as_prose(row.why))


def _format_field(field: FieldAccuracy) -> str:
    names = as_code(field.check), as_code(field.field)
    return _join_cells(*names, field.format_accuracy(), field.format_count())


def _format_difference(difference: Difference) -> str:
    headline = as_prose(text.describe_difference(difference))
    if lines := text.diff_lines(difference):
        return f"{headline}:\n\n" + as_code_block("\n".join(lines), "diff", most=4_000)
    return f"{headline}."


def _format_classes(report: ReportView, shared: SharedFigure) -> str:
    titles = {"left out": "Left out", "fell": "Fell most", "weakest": "Weakest", "confused": "Confusions"}
    subject = as_code(shared.check)
    if shared.group is not None:
        subject += f" in {as_code(shared.group)}"
    parts = [f"By class, for {subject}:"]
    for label, lines in list_class_findings(shared.table, report.cases, full=False):
        parts.append(f"**{titles[label]}**\n\n{as_code_block(lines, most=3_000)}")
    return "\n\n".join(parts)


def _format_explanation(view: RowView) -> str:
    parts = [f"<details><summary>{as_html_code(view.row.label)}</summary>"]
    for label, value in _label_evidence(view).items():
        if value is not None:
            parts.append(f"**{label}**\n\n{as_code_block(value)}")
    return "\n\n".join([*parts, "</details>"])


def _label_evidence(view: RowView) -> dict[str, str | None]:
    moves = [f"{moved.case}: {moved.before} → {moved.now}" for moved in view.row.moved_cases]
    passages = [_clip(passage, _PASSAGE_CHARACTERS) for passage in view.passages]
    expected = view.expected_calls or ()
    missing = []
    if view.calls is not None:
        missing = [expected[place] for place in find_missing_calls(expected, view.calls)]
    return {
        "Reason": view.reason,
        "Input": abridge_input(view.case.evidence, _BLOCK_CHARACTERS),
        "Expected": view.expected,
        "Answer in the baseline": view.kept_answer,
        "Answer": view.answer,
        "Missing": view.missing,
        "Retrieved passages": "\n".join(passages) or None,
        "Expected tool calls": _format_tools(view.expected_calls),
        "Tool calls": _format_tools(view.calls),
        "Missing tool calls": _format_tools(missing or None),
        "Steps": "\n".join(view.steps) or None,
        "Gaps in the trace": "\n".join(view.trace_gaps) or None,
        "Cases that moved": "\n".join(moves) or None,
    }


def _format_tools(calls: Sequence[ToolCallView] | None) -> str | None:
    if calls is None:
        return None
    return ", ".join(call.tool or "(unnamed)" for call in calls) or "(none)"


def _fit_sections(ranked: Sequence[tuple[int, Section]], room: int) -> str:
    """Joins the sections in their order. The lowest ranks get room first, and equal ranks share it."""
    queue = []
    for place, (rank, section) in enumerate(ranked):
        for index in range(len(section.items)):
            queue.append((rank, index, place, section.measure_item(index)))
    kept: Counter[int] = Counter()
    for _, _, place, size in sorted(queue):
        room -= size
        if room < 0:
            break
        kept[place] += 1

    body = ""
    left_out: Counter[str] = Counter()
    for place, (_, section) in enumerate(ranked):
        body += section.write(kept[place])
        left_out[section.noun] += section.total - kept[place]
    if counts := [pluralize(number, noun) for noun, number in left_out.items() if number]:
        body += f"_Left out for length: {', '.join(counts)}. The HTML and JSON reports hold everything._\n"
    return body


def as_code(content: str, most: int = 200) -> str:
    """Returns one line of code, safe in a table's cell too."""
    # Parsers disagree on backslashes before a bar in a table; all of them read entities.
    if "|" in content:
        return as_html_code(content, most)
    line = _clip(content, most) or " "
    ticks = _make_fence(line, least=1)
    if "`" in line or line != line.strip():
        line = f" {line} "  # A parser takes one space off each end.
    return f"{ticks}{line}{ticks}"


def as_html_code(content: str, most: int = 200) -> str:
    """Returns one line of code, safe inside an HTML element too."""
    escaped = _MARKUP.sub(lambda match: f"&#{ord(match[0])};", _clip(content, most))
    return f"<code>{escaped}</code>"


def _clip(content: str, most: int) -> str:
    return shorten(to_one_line(content[: most + 1]), most)


def as_prose(sentence: str, most: int = 400) -> str:
    """Returns one line of digline's own words, which may quote a user's."""

    def escape_word(match: re.Match[str]) -> str:
        if _WORD.fullmatch(match[0]):
            return match[0]
        if _DOLLARS.fullmatch(match[0]):
            return _escape_dollars(match[0])
        # The spaces keep a span's backticks from running into those of a quoted name beside it.
        return f" {as_code(match[0], most)} "

    line = ""
    for place, piece in enumerate(text.split_at_quotes(to_one_line(shorten(sentence, most)))):
        if place % 2:
            line += as_code(piece, most)
        else:
            line += re.sub(r"\S+", escape_word, piece)
    return line


def _escape_dollars(words: str) -> str:
    """Escapes dollar signs, since two on a line would open a formula."""
    return words.replace("$", "\\$")


def as_code_block(content: str, language: str = "text", most: int = _BLOCK_CHARACTERS) -> str:
    shown = make_printable(content[:most])
    fence = _make_fence(shown, least=3)
    block = f"{fence}{language}\n{shown}\n{fence}"
    if len(content) > most:
        block += f"\n\n_Cut after {most:,} of {len(content):,} characters._"
    return block


def _make_fence(content: str, least: int) -> str:
    """Returns a run of backticks that is longer than any in the content."""
    longest = max(re.findall("`+", content), key=len, default="")
    return "`" * max(least, len(longest) + 1)
