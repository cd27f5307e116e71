"""Turns a case, its answers and what it printed into text that is safe to show.

Every text of the user's passes through a `Masker` before it joins a result, so reports and baselines never
hold the original.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from digline.core.data import dump_models, to_json
from digline.core.files import IMAGE_TYPES, hide_files, list_files
from digline.gate.baseline import Baseline
from digline.run.case import Case
from digline.run.masking import Masker, describe_variables, map_metadata
from digline.run.results import (
    Answer,
    AnswerView,
    CaseResult,
    Evidence,
    PassageView,
    Place,
)
from digline.run.target import Target, select_read

_SHORTEST_VARIABLE = 4


def add_kept_answer(result: CaseResult, baseline: Baseline | None, masker: Masker) -> CaseResult:
    """Returns the result with the baseline's answers, under today's masks."""
    if baseline is None or result.case not in baseline.answers:
        return result

    def mask(kept: str) -> str:
        is_repeated = any(view.text == kept for view in result.evidence.answers)
        return kept if is_repeated else masker.mask_again(kept)

    entries = baseline.entries.get(result.case, {})
    own = {key: mask(entry.answer) for key, entry in entries.items() if entry.answer is not None}
    return structs.replace(result, kept_answer=mask(baseline.answers[result.case]), entry_answers=own)


def mask_stored_answers(result: CaseResult, masker: Masker) -> CaseResult:
    """Returns a stored run's result with its answers under today's masks."""
    views = []
    for view in result.evidence.answers:
        if view.text:
            view = structs.replace(view, text=masker.mask_again(view.text))
        if view.state:
            view = structs.replace(view, state=masker.mask_again(view.state))
        views.append(view)
    return structs.replace(result, evidence=structs.replace(result.evidence, answers=tuple(views)))


def gather_evidence(
    case: Case, answers: Sequence[Answer], captured: Mapping[str, str], masker: Masker, target: Target | None
) -> Evidence:
    """Returns what reports show of a case: its input, its answers and what it printed, all masked."""
    asked = None
    turns: object = case.turns or (case.user and case.user.goal)
    views = []
    files = list_files(case.vars)
    for answer in answers:
        if files:
            with suppress(RecursionError):  # Metadata that is circular.
                answer = map_metadata(answer, lambda text: hide_files(text, files))
        if asked is None:
            asked = answer.input
        if answer.conversation:
            turns = None  # They are in its transcript. A conversation that broke off has none.
        views.append(_view_answer(answer, masker))
    has_template = bool(asked) and asked != describe_variables(case.vars)
    if asked and masker.checks and not has_template:
        asked = None  # A bare output's input. Masked as data below, where JSON's escapes hide no match.
    images = [file for file in files if file.media_type in IMAGE_TYPES]
    variables = select_read(target, case) or case.vars
    shown_input = masker.optional(asked or variables or turns or None)
    return Evidence(
        input=shown_input,
        expected=masker.optional(dump_models(case.expected)),
        answers=tuple(views),
        captured={name: masker.text(text) for name, text in captured.items() if text},
        images={masker.text(file.name): file.digest for file in images},
        variables=_find_variables(variables, shown_input, masker) if has_template and shown_input else (),
    )


def _find_variables(variables: Mapping[str, Any], asked: str, masker: Masker) -> tuple[Place, ...]:
    """Finds the variables in a masked input. Places hold no text, so they can disclose nothing further."""
    texts = set()
    for value in variables.values():
        if isinstance(value, str | int | float | list | dict):
            texts.add(masker.value(value).strip())
    places: list[Place] = []
    for text in sorted(filter(None, texts), key=lambda text: (-len(text), text)):
        # A request's body has it with JSON's escapes. Instructions come first, and may use a short value too.
        form = text if text in asked else to_json(text)[1:-1]
        start = asked.rfind(form)
        end = start + len(form)
        if start < 0:
            continue  # Another message has it, such as the system prompt.
        if not places and (len(form) < _SHORTEST_VARIABLE or form == asked):
            return ()  # There is no template, or what was found may be there by chance.
        if not any(start < place.end and place.start < end for place in places):
            places.append(Place(start, end))
    return tuple(sorted(places, key=lambda place: place.start))


def _view_answer(answer: Answer, masker: Masker) -> AnswerView:
    trace = answer.trace.mask(masker.json_text) if answer.trace else None
    if answer.error is not None:
        return AnswerView(trace=trace)
    activity = answer.activity
    calls = activity.tool_names if activity.tool_calls is None else activity.tool_calls
    view = AnswerView(
        text=format_answer(answer, masker),
        tool_calls=masker.calls(calls),
        finish=masker.optional(answer.metadata.get("finish")),
        trace=trace,
        state=masker.optional(answer.state),
    )
    if activity.all_passages is not None:
        view.passages = tuple(_view_passage(passage, masker) for passage in activity.all_passages)
    return view


def format_answer(answer: Answer, masker: Masker) -> str:
    if not answer.conversation or isinstance(answer.output, str):
        return masker.value(answer.conversation or answer.output)
    # The last message has the output as JSON, whose escapes could hide what must be masked.
    return f"{masker.value(answer.conversation[:-1])}\nassistant: {masker.value(answer.output)}"


def _view_passage(passage: Mapping[str, Any], masker: Masker) -> PassageView:
    return PassageView(masker.optional(passage.get("id")), masker.optional(passage.get("text")))
