"""The one door through which the user's text leaves: to a result, a message, a stored file or a judge.

A `Masker` always takes out secrets and payment cards' numbers, and besides them whatever the suite's
`PiiAbsent` checks match. Checks read the original. Data is masked before it is written as JSON, whose escapes
could hide a match. Masking a text twice changes nothing, so text of unknown origin is simply masked again.

Two readers need more than a name in brackets. A judge must tell one value from another, so it gets them
numbered. A replay must judge the very answer that came, so an answer is stored only if it can be restored:
a card's number or a file's content from the case that holds it, and a secret never.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self, TypeVar, cast

from msgspec import structs

from digline._util.secrets import is_key_shaped, keep_environment_secrets, locate_named_secrets, scrub
from digline.checks.pii import LIKELY_CARD, LOOSE_PHONE, UNSCANNED, PiiAbsent, PiiPattern
from digline.checks.wrappers import list_leaves
from digline.core.base import AssertionBase, CannotJudge
from digline.core.data import is_plain, to_data, to_json
from digline.core.fields import is_number
from digline.core.files import File, list_files, list_forms, replace_all
from digline.core.judges import JudgePrompt, format_variables
from digline.core.values import Message, Turn, output_kind
from digline.run.case import Case, list_all_checks
from digline.run.results import Answer, ToolCallView, conceal_part
from digline.run.suite import Suite

T = TypeVar("T")
MOST_CHARACTERS = 200_000
_MANY_DIGITS = re.compile(r"\d(?:\D{0,3}\d){8}")
_CUT_CARD = re.compile(
    r"(?<![\w.])[2-6]\d{3}(?:[ -]?\d){5,14}[ -]?(?=…|\.\.\.)|(?<=\.\.\.)(?:[ -]?\d){9,18}(?!\d)"
)
_CUT_WORD = re.compile(r"(?<![^\s'\"])[^\s'\"]{0,200}?\.\.\.[^\s'\"]*")
_TOKEN = r"(?a)[\w+-]{20,}+(?:[./][\w+-]{16,}+)*+={0,2}"
_LEAST_CARD = 10**12
_NO_METADATA: Mapping[str, Any] = {}
"""Shared, since most results have none and a session keeps them all."""


class _KeyPattern(PiiPattern):
    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        yield from super().spans(text)
        yield from locate_named_secrets(text)


@dataclass(frozen=True)
class Masker:
    checks: Sequence[PiiAbsent] = ()
    is_exact: bool = False
    """It shortens nothing, and raises `CannotJudge` where it would give a notice in place of the text."""
    label: Callable[[str, str], str] = field(default=lambda kind, value: f"[{kind}]")
    """Gives what stands for a match, from its pattern's name and its text."""

    @classmethod
    def for_suite(cls, suite: Suite) -> Self:
        """Masks for every `PiiAbsent` of the suite, whether or not its rows are selected."""
        return cls.for_checks(list_all_checks(suite.assertions, suite.cases))

    @classmethod
    def for_strangers(cls, suite: Suite) -> Self:
        """Masks a log's text, which will be committed: also keys by shape or name, and every usual pattern.

        Answers are not masked so widely, since a baseline's kept answers would then seem to have changed.
        """
        keys = PiiAbsent([_KeyPattern("secret", _TOKEN, is_key_shaped)])  # First, so that none cuts a key.
        usual = PiiAbsent([*(PiiAbsent().patterns or ()), LOOSE_PHONE])
        return cls([keys, *cls.for_suite(suite).checks, usual])

    @classmethod
    def for_checks(cls, checks: Iterable[AssertionBase]) -> Self:
        keep_environment_secrets()
        distinct: list[PiiAbsent] = []
        for check in list_leaves(*checks):
            if isinstance(check, PiiAbsent) and check not in distinct:
                distinct.append(check)
        return cls(distinct)

    @cached_property
    def patterns(self) -> list[str]:
        """The names of the PII patterns."""
        return sorted({pattern.name for check in self.checks for pattern in check.patterns or ()})

    @cached_property
    def exact(self) -> Self:
        return replace(self, is_exact=True)

    def text(self, text: str) -> str:
        text = self.whole_text(text)
        if len(text) > MOST_CHARACTERS and not self.is_exact:
            return f"{text[:MOST_CHARACTERS]}… ({len(text):,} characters in all)"
        return text

    def whole_text(self, text: str) -> str:
        text = scrub(text)
        try:
            for check in self.checks:
                # A pattern could match the name that stands for an earlier match. Those are at odd places.
                pieces = re.split(rf"(\[(?:{'|'.join(map(re.escape, self.patterns))})(?: \d+)?\])", text)
                pieces[::2] = [check.replace_matches(piece, self.label) for piece in pieces[::2]]
                text = "".join(pieces)
            if _MANY_DIGITS.search(text):
                text = _CUT_CARD.sub("[digits]", mask_cards(text))
        except CannotJudge:
            if self.is_exact:
                raise
            return UNSCANNED
        return text

    def traceback(self, text: str) -> str:
        """Masks what pytest says of a failure. It cuts values in the middle, where no pattern finds them."""
        text = self.whole_text(scrub(scrub(text), pieces=True))
        return _CUT_WORD.sub("...", text) if self.checks else text

    def json_text(self, text: str) -> str:
        """Masks text that may be JSON, whose escapes could hide a match."""
        try:
            parsed = json.loads(text)
            masked = self.data(parsed)
        except (ValueError, RecursionError):
            return self.text(text)
        if masked is parsed or masked == parsed:  # NaN is not equal to itself.
            return self.text(text)
        return self.text(to_json(masked))

    def parts(self, names: Iterable[str]) -> tuple[str, ...]:
        """Conceals the parts that it would mask. Masked, a new part could get the name of an accepted one."""
        return tuple(name if self.text(name) == name else conceal_part(name) for name in names)

    def find_patterns(self, masked: str) -> tuple[str, ...]:
        """Returns the names of the patterns that have masked part of a text."""
        return tuple(name for name in self.patterns if f"[{name}]" in masked)

    def mask_again(self, stored: str, *, is_json: bool = True) -> str:
        """Masks an answer that was masked and shortened when it was stored, perhaps by fewer patterns."""
        try:
            return self.exact.json_text(stored) if is_json else self.exact.text(stored)
        except CannotJudge:
            return UNSCANNED

    def data(self, value: Any) -> Any:
        """Returns plain data with each text masked, before JSON's escapes can hide a match."""
        return to_data(value, self._mask_value, lambda key: self.text(str(key)))

    def record(self, value: Any, name: str = "") -> Any:
        """Masks plain data as `data` does, but reads each value after its key, which may say what it is."""
        if isinstance(value, dict):
            return {self.text(str(key)): self.record(held, str(key)) for key, held in value.items()}
        if isinstance(value, list):
            return [self.record(held, name) for held in value]
        masked = self.data(value)
        if isinstance(masked, str | int):
            named = self.text(f"{name}: {masked}")
            if named.startswith(f"{name}: ") and named != f"{name}: {masked}":
                return named.removeprefix(f"{name}: ")
        return masked

    def _mask_value(self, value: object) -> object:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, int) and _LEAST_CARD <= value < _LEAST_CARD**2:
            masked = self.text(str(value))
            return value if masked == str(value) else masked
        if is_number(value) or is_plain(value):
            return value
        return self.text(repr(value))

    def metadata(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return self.data(metadata) or _NO_METADATA
        except Exception:  # A custom check's metadata must not cost it its verdict.
            return {}

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return self.text(value)
        if output_kind(value) == "conversation":
            return self.text("\n".join(f"{message.role}: {message.content}" for message in value))
        try:
            masked = self.data(value) if self.checks else value
            return self.text(to_json(masked, fallback=repr))
        except CannotJudge:
            raise
        except Exception:  # Too deep, circular, or with a `repr` that raises.
            notice = f"(a `{type(value).__name__}` that cannot be shown)"
            if self.is_exact:
                raise CannotJudge(notice) from None
            return notice

    def optional(self, value: Any) -> str | None:
        return None if value is None else self.value(value)

    def calls(self, calls: Sequence[Any] | None) -> tuple[ToolCallView, ...] | None:
        if calls is None:
            return None
        views = []
        for call in calls:
            table = call if isinstance(call, Mapping) else {"tool": call}
            texts = [self.optional(table.get(key)) for key in ("tool", "arguments", "status", "result")]
            views.append(ToolCallView(*texts))
        return tuple(views)

    def request(self, prompt: T) -> T:
        """Returns what a judge or an embedder is sent. Raises `CannotJudge` if it cannot be scanned."""
        task = ""
        values: dict[str, list[str]] = {}

        def number(kind: str, value: str) -> str:
            if value in task:  # The rubric names it, so the judge is to look for it.
                return value
            seen = values.setdefault(kind, [])
            if value not in seen:
                seen.append(value)
            return f"[{kind}]" if value == seen[0] else f"[{kind} {seen.index(value) + 1}]"

        masker = replace(self, is_exact=True, label=number)
        if not isinstance(prompt, JudgePrompt):
            return cast(T, masker.data(prompt))
        task = text = str(prompt)
        for block in prompt.data:
            task = task.replace(f">\n{block}\n</", "")
        blocks = [masker.json_text(block) for block in prompt.data]
        for block, masked in zip(prompt.data, blocks, strict=True):
            text = text.replace(f">\n{block}\n</", f">\n{masked}\n</")
        masked_prompt = JudgePrompt(MASKER.exact.text(text), prompt.reply_format, blocks)
        return cast(T, masked_prompt.with_files(prompt.files))


MASKER = Masker()
"""For text that belongs to no suite, or to one that could not be loaded."""


@cache
def _get_cards() -> PiiAbsent:
    return PiiAbsent([LIKELY_CARD])


def mask_cards(text: str) -> str:
    return _get_cards().replace_matches(text, _label_card) if _MANY_DIGITS.search(text) else text


def _label_card(kind: str, number: str) -> str:
    """No check fails such an answer, so the last digits stay, for readers and judges to tell cards apart."""
    return f"[card ending {''.join(filter(str.isdigit, number))[-4:]}]"


def describe_variables(variables: Mapping[str, Any]) -> str:
    """Returns a case's variables as an answer's input. It has no secret, which would bar it from a replay."""
    return format_variables(variables, scrub)


def prepare_to_store(answer: Answer, case: Case) -> Answer:
    """Returns an answer with no secret or card, for a run to keep, or else why it cannot be replayed."""
    keep_environment_secrets()  # A fixture or the target may have set one.
    measurements = (answer.cost_usd, answer.latency_ms, answer.first_token_ms)
    changes = []

    def mask(value: Any) -> Any:
        masked = MASKER.exact.data(value)
        if masked != value:
            changes.append(masked)
        return masked

    try:
        if is_plain([answer.plain_output, *_list_reported(answer), *measurements]):
            masked = _map_texts(answer, mask)
            if not changes:
                return _label_files(answer, case)
            original = _map_texts(answer, lambda value: value)
            if _get_content(restore(masked, case)) == _get_content(original):
                return _label_files(masked, case)
            why = "it holds a secret, such as a `${DIGLINE_…}` header's value, or a card that its case lacks"
        else:
            why = "its output, cost or metadata is not plain JSON data"
    except RecursionError:
        why = "it is nested too deeply"
    except CannotJudge:
        why = "it could not be scanned for a card's number"
    return Answer(answer.case, answer.sample, error=why)


def _list_contents(case: Case) -> dict[str, str]:
    """Returns each form of the case's files, as a masked answer holds it, by a label that names the form."""
    contents = {}
    for file in list_files(case.vars):
        for name, form in list_forms(file).items():
            contents[f"{file.label[:-1]} as {name}]"] = form if file.text is None else mask_cards(form)
    return contents


def _label_files(masked: Answer, case: Case) -> Answer:
    """Comes after masking, since a label in the middle of a secret would keep that from being found."""
    labels = {form: label for label, form in _list_contents(case).items()}
    return _replace_in_metadata(masked, labels)


def _replace_in_metadata(answer: Answer, replacements: Mapping[str, str]) -> Answer:
    if not replacements:
        return answer
    return map_metadata(answer, lambda text: replace_all(text, replacements))


def map_metadata(answer: Answer, change: Callable[[str], str]) -> Answer:
    """Changes each text that the target reported beside its output: its context, tool calls and the like."""

    def change_text(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    return _map_reported(answer, lambda data: to_data(data, change_text))


def _map_reported(answer: Answer, change: Callable[[Any], Any]) -> Answer:
    turns = tuple(Turn(change(turn.metadata), change(turn.state)) for turn in answer.turns)
    return structs.replace(answer, metadata=change(answer.metadata), state=change(answer.state), turns=turns)


def _list_reported(answer: Answer) -> list[Any]:
    return [answer.metadata, answer.state, *([turn.metadata, turn.state] for turn in answer.turns)]


def restore(stored: Answer, case: Case) -> Answer:
    """Returns a stored answer with the files' content and the cards' numbers that it had from its case."""
    stored = _replace_in_metadata(stored, _list_contents(case))
    cards: dict[str, str] = {}

    def note(kind: str, number: str) -> str:
        return cards.setdefault(_label_card(kind, number), number)

    def put_back(value: object) -> object:
        if isinstance(value, str):
            for label, number in cards.items():
                value = value.replace(label, number)
        return value

    held = "\n".join(list_texts([case.vars, case.turns, case.context, case.expected, case.metadata]))
    if _MANY_DIGITS.search(held):
        _get_cards().replace_matches(held, note)
    return _map_texts(stored, put_back) if cards else stored


def list_texts(value: object) -> list[str]:
    """Returns every text and number in a part of a case."""
    lines = []

    def note(item: object) -> None:
        if isinstance(item, Message):
            lines.append(item.content)
        elif isinstance(item, str | File) or (isinstance(item, int) and item < _LEAST_CARD**2):
            lines.append(str(item))

    to_data(value, note)
    return lines


def _map_texts(answer: Answer, change: Callable[[Any], Any]) -> Answer:
    def change_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
        return tuple(Message(message.role, change(message.content)) for message in messages)

    return structs.replace(
        _map_reported(answer, lambda data: to_data(data, change, change)),
        plain_output=to_data(answer.plain_output, change, change),
        input=change(answer.input),
        models=tuple(map(change, answer.models)),
        conversation=change_messages(answer.conversation),
        messages=change_messages(answer.messages),
    )


def _get_content(answer: Answer) -> list[Any]:
    return [answer.output, answer.input, answer.models, answer.conversation, *_list_reported(answer)]
