"""What `digline review` shows of each change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from digline.core.wording import pluralize
from digline.gate.rows import Row
from digline.report import text
from digline.report.diff import word_diff
from digline.report.failures import Field, format_fields, indent_field, limit_input, list_row_fields
from digline.report.model import NO_CASE
from digline.report.text import make_printable, to_one_line
from digline.report.view import ReportView, find_first_answer

# ANSI styles. Not red and green, which would paint a worse answer's words as good.
_REMOVED = "35;9"
_ADDED = "36;1"
_BOLD = "1"
_CONTEXT_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class ReviewText:
    """Words a report's changes one at a time. Without `full`, long text is shortened."""

    report: ReportView
    colour: bool
    full: bool

    def format_differences(self) -> Iterator[str]:
        """Yields the lines on what changed in the prompts and the target, which all rows share."""
        for difference in self.report.differences:
            yield to_one_line(text.describe_difference(difference))
            for line in text.diff_lines(difference):
                style = {"-": _REMOVED, "+": _ADDED}.get(line[:1])
                yield f"  {self._paint(make_printable(line), style)}".rstrip()

    def format_row(self, row: Row) -> str:
        if row.is_baseline:
            return self._format_suite_changes(row)
        status = text.STATUS_WORDS[text.get_status(row)]
        headline = f"{status}: {row.label}"
        if row.why:
            headline += f": {row.why}"
        view = self.report.view_row(row)
        return self._format(headline, list_row_fields(view, self.full), view.kept_answer, view.answer)

    def format_answer(self, label: str, name: str) -> str:
        """Shows how the answer changed, for one of `changed_answers`."""
        case = self.report.cases.get(name, NO_CASE)
        answer = find_first_answer(case)
        headline = f"Changed: {label}: the scores stayed within tolerance or noise"
        fields = [("input", limit_input(case.evidence, self.full)), ("answer", answer)]
        return self._format(headline, fields, case.kept_answer, answer)

    def _format_suite_changes(self, row: Row) -> str:
        # All of them, since one key accepts them all.
        changes = [*row.details, *map(text.describe_difference, self.report.differences)]
        headline = f"Changed: {row.label}: the suite has {pluralize(len(changes), 'change')}"
        return self._format(headline, [("changes", "\n".join(map(to_one_line, changes)))], None, None)

    def _format(self, headline: str, fields: Iterable[Field], kept: str | None, answer: str | None) -> str:
        """Lays out the fields, with a word diff in place of two answers that differ."""
        diff = None
        if kept is not None and answer is not None and kept != answer:
            diff = self._format_diff(kept, answer)
        lines = [self._paint(to_one_line(headline), _BOLD)]
        for label, value in fields:
            if diff and label == "answer":
                lines += indent_field(label, diff)
            elif not (diff and label == "before"):
                lines += format_fields([(label, value)])
        return "\n".join(lines)

    def _format_diff(self, before: str, now: str) -> str:
        """Marks the words as `git diff --word-diff` does. Only unchanged text is ever shortened."""
        parts = []
        for span in word_diff(before, now):
            if span.before == span.now:
                parts.append(make_printable(self._shorten(span.now)))
                continue
            if span.before:
                parts.append(self._paint(f"[-{make_printable(span.before)}-]", _REMOVED))
            if span.now:
                parts.append(self._paint(f"{{+{make_printable(span.now)}+}}", _ADDED))
        return "".join(parts)

    def _shorten(self, same: str) -> str:
        if self.full or len(same) <= 3 * _CONTEXT_CHARACTERS:
            return same
        left_out = f"({len(same) - 2 * _CONTEXT_CHARACTERS:,} unchanged characters)"
        return f"{same[:_CONTEXT_CHARACTERS]}… {left_out} …{same[-_CONTEXT_CHARACTERS:]}"

    def _paint(self, words: str, style: str | None) -> str:
        if not (self.colour and style):
            return words
        # Line by line, so that the indentation between them stays plain.
        return "\n".join(f"\x1b[{style}m{line}\x1b[0m" for line in words.split("\n"))
