"""What a renderer is given: a `ReportView` of a suite's run, and a `RowView` of each row.

A row's evidence is chosen here, once for all outputs: which sample's answer explains it, whether its tool
calls matter, and how its passages and steps read. The terminal, `review`, Markdown and HTML only lay that
out, and cut it to their room.

Only `redaction.py` makes these views, from copies without what the output may not show. All else that a view
gives is names and numbers, so a renderer cannot reach withheld text.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from digline.checks.retrieval import MissingIds
from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import Row
from digline.report.model import NO_CASE, NO_RESULT, ReportedCase, SuiteReport
from digline.report.text import to_one_line
from digline.run.results import CheckResult, Evidence, PassageView, Step, ToolCallView, Trace

_OPENING_CHARACTERS = 80
_PREVIEW_CHARACTERS = 360
_ORDINARY_FINISHES = ("stop", "tool_use")
_MISSING_LABELS = {
    "relevant": "Relevant, and not retrieved",
    "required": "Required, and not chosen",
    "offered": "Chosen, and not on offer",
}


class RowView:
    """One row with its evidence. An attribute is None, or empty, where there is nothing to show.

    It is made of parts that are redacted already. The answer, and all that goes with it, is of the sample
    that explains the verdict best.
    """

    def __init__(self, row: Row, cases: Mapping[str, ReportedCase], differences: tuple[Difference, ...]):
        self.row = row
        self.case = case = cases.get(row.case, NO_CASE)
        """With every sample's answer and the captured output. Empty for a run-wide row."""
        self.other_cases = {name: cases[name] for name in list_named_cases(row) if name in cases}
        self.differences = differences if row.now and row.outcome != "error" else ()
        """What changed since the baseline, if that can explain the row."""
        self.kept_answer = case.entry_answers.get(row.check.key if row.check else "", case.kept_answer)
        """The answer that the row's entry was measured on."""

        result = row.now or NO_RESULT
        self.reason = result.reason or None
        self.expected = result.expected
        if result.expected is None and not result.ignores_expected:
            self.expected = case.evidence.expected
        self.expected_calls = result.expected_calls
        self.missing = None
        """The ids that a `Retrieval` or a `Selection` missed, after what they are."""
        if result.missing and result.missing.ids:
            self.missing = f"{label_missing(result.missing)}: {', '.join(result.missing.ids)}"

        answer = case.evidence.answer(result.shown_sample)
        self.answer = answer.text
        self.state = answer.state
        self.finish = None if answer.finish in _ORDINARY_FINISHES else answer.finish
        self.calls = answer.tool_calls if answer.tool_calls or result.expected_calls is not None else None
        """Empty only where calls were expected and none was made."""
        self.passages = list(map(_format_passage, answer.passages or ()))
        if (cut := find_cut(result)) and cut < len(self.passages):
            self.passages.insert(cut, f"--- cut at k = {cut:,}: those below do not count ---")
        trace = answer.trace or Trace()
        self.steps = list(_format_steps(trace.steps))
        self.trace_gaps = trace.gaps


@dataclass(frozen=True, slots=True)
class ReportView(SuiteReport):
    """A `SuiteReport` without what this output may not show."""

    @property
    def cases_with_text(self) -> Mapping[str, ReportedCase]:
        """The cases for an output that lists them all. Redaction leaves nothing to list."""
        return {} if self.redacted else self.cases

    def view_row(self, row: Row) -> RowView:
        """Returns one of its own rows with that row's evidence."""
        return RowView(row, self.cases, self.differences)


def list_named_cases(row: Row) -> list[str]:
    """Returns the cases that a run-wide row gives as examples of a confusion, or as having moved."""
    examples = []
    if row.class_table:
        examples = [confusion.example for confusion in row.class_table.confusions]
    return examples + [moved.case for moved in row.moved_cases]


def _format_passage(passage: PassageView) -> str:
    text = passage.text or ""
    return f"[{passage.id}] {text}" if passage.id else text


def label_missing(missing: MissingIds) -> str:
    label = _MISSING_LABELS[missing.kind]
    if missing.k:
        label += f" in the top {missing.k:,}"
    if missing.one_turn:
        label += " in the turn that was checked"
    return label


def find_cut(result: CheckResult) -> int | None:
    """Returns how many of the listed passages count, if the check has a `k`."""
    if result.missing and not result.missing.one_turn:
        return result.missing.k
    return None


def find_missing_calls(expected: Sequence[ToolCallView], made: Sequence[ToolCallView]) -> list[int]:
    """Returns the places of the expected calls for which no call of that tool is left, in any order."""
    completed = [(call.tool, call.arguments) for call in made if call.status != "error"]
    left = Counter(tool for tool, _ in completed)
    if None in left:
        return []  # An unnamed call may be any of them.
    places = []
    # Of two calls of a tool, the one that was made just as expected is not the missing one.
    is_inexact = [(call.tool, call.arguments) not in completed for call in expected]
    for place, call in sorted(enumerate(expected), key=lambda pair: is_inexact[pair[0]]):
        left[call.tool] -= 1
        if left[call.tool] < 0:
            places.append(place)
    return places


def preview_input(evidence: Evidence, most: int) -> str | None:
    """Returns one line of what sets a case's input apart: its variables, without any template around them."""
    asked = evidence.input
    if not asked:
        # A conversation has no input of its own: its turns are in the transcript.
        first_turn = re.search(r"^user: (.*)", evidence.answer(0).text or "", re.MULTILINE)
        if not first_turn:
            return None
        asked = first_turn[1]
    parts = [asked[place.start : place.end] for place in evidence.variables] or [asked]
    # The shortest come first and leave their room to the rest, so that a document cannot hide a question.
    parts = sorted((" ".join(part.split()) for part in parts), key=len)
    shown: list[str] = []
    for part in parts:
        room = (most - sum(len(text) + 3 for text in shown)) // (len(parts) - len(shown))
        shown.append(shorten(part, max(room, 20)))
    return to_one_line(shorten(" · ".join(shown), most))


def abridge_input(evidence: Evidence, most: int) -> str | None:
    """Returns the input, or its preview if a cut after `most` characters would take off a variable."""
    if evidence.variables and evidence.variables[-1].end > most:
        return f"(without its template) {preview_input(evidence, _PREVIEW_CHARACTERS)}"
    return evidence.input


def find_opening(case: ReportedCase | None) -> str | None:
    """Returns a preview of a case's input, if its id was derived and so may say little."""
    if case and case.has_derived_id and case.evidence.input:
        return preview_input(case.evidence, _OPENING_CHARACTERS)
    return None


def format_opening(case: ReportedCase | None) -> str:
    """Returns what follows a case's id in a line that does not show its input."""
    if opening := find_opening(case):
        return f" (input: {opening})"
    return ""


def find_first_answer(case: ReportedCase) -> str | None:
    """Returns the answer that is set beside the kept one, for one of `changed_answers`."""
    for answer in case.evidence.answers:
        if answer.text is not None:
            return answer.text
    return None


def _format_steps(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a line for each step, drawn as a tree."""
    for branch, step in zip(draw_branches(steps), steps, strict=True):
        line = f"{step.kind} {step.name or '(unnamed)'}"
        if step.arguments is not None:
            line += f"({step.arguments})"
        if step.result is not None:
            line += f" -> {shorten(step.result, 200)}"
        yield to_one_line(f"{branch}{line} [{describe_step(step)}]")


def describe_step(step: Step) -> str:
    """Returns what a step took, such as `240 tokens, $0.0009, 31 ms`."""
    facts = []
    if step.failed:
        facts.append("failed")
    if step.usage:
        facts.append(pluralize(step.usage.total_tokens, "token"))
    if step.cost_usd is not None:
        facts.append(format_dollars(step.cost_usd))
    if step.documents is not None:
        facts.append(pluralize(step.documents, "document"))
    if step.duration_ms is None:
        facts.append("not finished")
    else:
        facts.append(f"{step.duration_ms:,.0f} ms")
    return ", ".join(facts)


def draw_branches(steps: Sequence[Step]) -> Iterator[str]:
    """Yields the lines of the tree that stand before each step."""
    trunks: list[str] = []  # What each ancestor draws beside the steps below it. The root draws nothing.
    for place, step in enumerate(steps):
        next_depth = next((later.depth for later in steps[place + 1 :] if later.depth <= step.depth), None)
        branch, trunk = "└─ ", "   "
        if next_depth == step.depth:  # A sibling follows.
            branch, trunk = "├─ ", "│  "
        del trunks[step.depth :]
        yield "".join(trunks[1:]) + branch if step.depth else ""
        trunks.append(trunk)
