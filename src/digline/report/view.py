"""What a renderer is given: a `ReportView` of a suite's run, and a `RowView` of each row.

A row's evidence is chosen here, once for all outputs: which sample's answer explains it, whether its tool
calls matter, and how its passages and steps read. The terminal, `review`, Markdown and HTML only lay that
out, and cut it to their room.

Only `redaction.py` makes these views, from copies without what the output may not show. A view holds no
way back to the run, so a renderer cannot reach withheld text.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import Row
from digline.report.model import NO_CASE, ReportedCase, SuiteReport
from digline.report.text import to_one_line
from digline.run.results import AnswerView, PassageView, Step, ToolCallView

_OPENING_CHARACTERS = 80
_ORDINARY_FINISHES = ("stop", "tool_use")


@dataclass(frozen=True, slots=True)
class RowView:
    """One row with its evidence. None, or an empty tuple, is something that there is no call to show."""

    row: Row
    """Its outcome and scores."""
    case: ReportedCase
    """Its case, with every sample's answer and the captured output. Empty for a run-wide row."""
    other_cases: Mapping[str, ReportedCase]
    """The cases that a run-wide row names."""
    differences: tuple[Difference, ...]
    """What changed since the baseline, if that can explain the row."""
    reason: str | None
    input: str | None
    expected: str | None
    answer: str | None
    """Of the sample that explains the verdict best, as are the fields below."""
    kept_answer: str | None
    finish: str | None
    """Why the model stopped, unless that is ordinary."""
    passages: tuple[str, ...]
    expected_calls: tuple[ToolCallView, ...] | None
    calls: tuple[ToolCallView, ...] | None
    """Empty only where calls were expected and none was made."""
    steps: tuple[str, ...]
    """The trace as a tree, a line a step."""
    trace_gaps: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ReportView(SuiteReport):
    """A `SuiteReport` without what this output may not show."""

    @property
    def cases_with_text(self) -> Mapping[str, ReportedCase]:
        """The cases for an output that lists them all. Redaction leaves nothing to list."""
        return {} if self.redacted else self.cases

    def view_row(self, row: Row) -> RowView:
        """Returns one of its own rows with that row's evidence."""
        return choose_evidence(row, self.cases, self.differences)


def choose_evidence(
    row: Row, cases: Mapping[str, ReportedCase], differences: tuple[Difference, ...]
) -> RowView:
    """Builds a row's view from parts that are redacted already."""
    case, now = cases.get(row.case, NO_CASE), row.now
    answer = case.evidence.answer(now.shown_sample if now else 0)
    expected_calls = now.expected_calls if now else None
    was_judged = now is not None and row.outcome != "error"
    return RowView(
        row=row,
        case=case,
        other_cases={name: cases[name] for name in list_named_cases(row) if name in cases},
        differences=differences if was_judged else (),
        reason=now.reason if now and now.reason else None,
        input=case.evidence.input,
        expected=case.evidence.expected,
        answer=answer.text,
        kept_answer=case.kept_answer,
        finish=None if answer.finish in _ORDINARY_FINISHES else answer.finish,
        passages=tuple(map(_format_passage, answer.passages or ())),
        expected_calls=expected_calls,
        calls=_choose_calls(answer, are_expected=expected_calls is not None),
        steps=tuple(format_steps(answer.trace.steps)) if answer.trace else (),
        trace_gaps=tuple(answer.trace.gaps) if answer.trace else (),
    )


def list_named_cases(row: Row) -> list[str]:
    """Returns the cases that a run-wide row gives as examples of a confusion, or as having moved."""
    confusions = row.class_table.confusions if row.class_table else ()
    return [confusion.example for confusion in confusions] + [moved.case for moved in row.moved_cases]


def _choose_calls(answer: AnswerView, *, are_expected: bool) -> tuple[ToolCallView, ...] | None:
    return answer.tool_calls if answer.tool_calls or are_expected else None


def _format_passage(passage: PassageView) -> str:
    text = passage.text or ""
    return f"[{passage.id}] {text}" if passage.id else text


def find_opening(case: ReportedCase | None) -> str | None:
    """Returns the start of a case's input, if its id was derived and so may say little."""
    if case and case.has_derived_id and case.evidence.input:
        return to_one_line(shorten(case.evidence.input, _OPENING_CHARACTERS))
    return None


def format_opening(case: ReportedCase | None) -> str:
    """Returns what follows a case's id in a line that does not show its input."""
    opening = find_opening(case)
    return f" (input: {opening})" if opening else ""


def find_first_answer(case: ReportedCase) -> str | None:
    """Returns the answer that is set beside the kept one, for one of `changed_answers`."""
    return next((answer.text for answer in case.evidence.answers if answer.text is not None), None)


def format_steps(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a line for each step, drawn as a tree."""
    for branch, step in zip(draw_branches(steps), steps, strict=True):
        line = f"{step.kind} {step.name or '(unnamed)'}"
        if step.arguments is not None:
            line += f"({step.arguments})"
        if step.result is not None:
            line += f" -> {shorten(step.result, 200)}"
        yield to_one_line(f"{branch}{line} [{describe_step(step)}]")


def describe_step(step: Step) -> str:
    """`240 tokens, $0.0009, 31 ms`."""
    facts = [
        "failed" if step.failed else None,
        pluralize(step.usage.total_tokens, "token") if step.usage else None,
        None if step.cost_usd is None else format_dollars(step.cost_usd),
        None if step.documents is None else pluralize(step.documents, "document"),
        "not finished" if step.duration_ms is None else f"{step.duration_ms:,.0f} ms",
    ]
    return ", ".join(filter(None, facts))


def draw_branches(steps: Sequence[Step]) -> Iterator[str]:
    """Yields the lines of the tree that stand before each step."""
    continues: list[bool] = []
    for place, step in enumerate(steps):
        after = (steps[later].depth for later in range(place + 1, len(steps)))
        has_sibling = next((depth for depth in after if depth <= step.depth), None) == step.depth
        continues[step.depth :] = [has_sibling]
        trunk = "".join("│  " if goes_on else "   " for goes_on in continues[1:-1])
        yield f"{trunk}{'├─ ' if has_sibling else '└─ '}" if step.depth else ""
