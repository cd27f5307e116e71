"""Turns a case and its answers into text that is safe to show."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Self

from digline.core.checks.pii import PiiAbsent
from digline.core.checks.repeated import unwrapped
from digline.core.fields import is_number
from digline.core.values import Message, output_kind
from digline.run.answers import Answer, is_plain
from digline.run.case import Case
from digline.run.results import Evidence, Passage, Shown, ShownCall
from digline.run.secrets import scrub
from digline.run.suite import Suite

_MOST_CHARACTERS = 200_000


def _unusual(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else repr(value)


_as_json = json.JSONEncoder(ensure_ascii=False, default=_unusual).encode


def _transcript(messages: Iterable[Message]) -> str:
    return "\n".join(f"{message.role}: {message.content}" for message in messages)


class Masker:
    """Takes secrets, and whatever the suite's `PiiAbsent` checks match, out of text."""

    def __init__(self, masks: Sequence[Callable[[str], str]]) -> None:
        self._masks = masks

    @classmethod
    def for_suite(cls, suite: Suite) -> Self:
        """Masks for every `PiiAbsent` of the suite, whether or not its rows are selected."""
        distinct: list[PiiAbsent] = []
        for check in map(unwrapped, chain(suite.assertions, *(case.assertions for case in suite.cases))):
            if isinstance(check, PiiAbsent) and check not in distinct:
                distinct.append(check)
        return cls([check.mask for check in distinct])

    def text(self, text: str) -> str:
        text = scrub(text)
        for mask in self._masks:
            text = mask(text)
        if len(text) > _MOST_CHARACTERS:
            return f"{text[:_MOST_CHARACTERS]}… ({len(text):,} characters in all)"
        return text

    def data(self, value: Any) -> Any:
        """Plain data with each text masked, before JSON's escapes can hide a match."""
        if isinstance(value, str):
            return self.text(value)
        if is_number(value):
            return value
        if isinstance(value, dict | Mapping):
            return {self.text(str(key)): self.data(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(each) for each in value]
        return value if is_plain(value) else self.text(repr(value))

    def metadata(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return {str(key): self.data(each) for key, each in metadata.items()}
        except Exception:  # A custom check's metadata must not cost it its verdict.
            return {}

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return self.text(value)
        if output_kind(value) == "conversation":
            return self.text(_transcript(value))
        try:
            return self.text(_as_json(self.data(value) if self._masks else value))
        except Exception:  # Too deep, circular, or with a `repr` that raises.
            return f"(a `{type(value).__name__}` that cannot be shown)"

    def optional(self, value: Any) -> str | None:
        return None if value is None else self.value(value)

    def calls(self, calls: object) -> tuple[ShownCall, ...] | None:
        if not isinstance(calls, list | tuple):
            return None
        tables = [call if isinstance(call, Mapping) else {"tool": call} for call in calls]
        keys = ("tool", "arguments", "status", "result")
        return tuple(ShownCall(*(self.optional(table.get(key)) for key in keys)) for table in tables)


def gather_evidence(
    case: Case, answers: Sequence[Answer], captured: Mapping[str, str], masker: Masker
) -> Evidence:
    asked = next((answer.input for answer in answers if answer.input is not None), None)
    # A conversation's turns are in its transcript, unless it broke off.
    turns = None if any(answer.conversation for answer in answers) else case.turns
    return Evidence(
        input=masker.optional(asked or case.vars or turns or None),
        expected=masker.optional(case.expected),
        answers=tuple(_shown(answer, masker) for answer in answers),
        captured={name: masker.text(text) for name, text in captured.items() if text},
    )


def _shown(answer: Answer, masker: Masker) -> Shown:
    if answer.error is not None:
        return Shown()
    said, passages = answer.metadata, answer.passages
    return Shown(
        text=masker.value(answer.conversation or answer.value),
        tool_calls=masker.calls(said.get("tool_calls", said.get("tools"))),
        passages=None if passages is None else tuple(_passage(each, masker) for each in passages),
        finish=masker.optional(said.get("finish")),
    )


def _passage(passage: Mapping[str, Any], masker: Masker) -> Passage:
    return Passage(masker.optional(passage.get("id")), masker.optional(passage.get("text")))
