"""What `turn`, `on`, `at` and a check's own `expected` do: they change what it is given, and nothing else.

No class has a field for them. `AssertionBase.__new__` takes them out of any check's arguments, and returns
the check inside a `Reading`. Another wrapper hands them down to its leaves, so that a `Reading` always
holds a check that does the work, and can give it the part in a form that it reads.
"""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from digline.checks.context import CHECK_CONTEXT
from digline.checks.custom import FunctionCheck
from digline.checks.expected import Equals, is_structure, starts_like_json
from digline.checks.parsing import fail_unparsed, mark_list, parse_json_answer, read_expected
from digline.checks.part_names import name_path
from digline.checks.pii import PiiAbsent
from digline.checks.short_answers import Number
from digline.checks.structure import JsonSchema, NotJson
from digline.checks.text import Affix, Length
from digline.checks.turns import SPANS_TURNS, NoPart, list_messages, read_state, read_turn
from digline.checks.wrappers import Wrapper, mark_unread, reads_approved, walk
from digline.core.base import (
    IN_PART,
    AssertionBase,
    BuiltInCheck,
    CannotJudge,
    declaration_problems,
    is_built_in,
)
from digline.core.data import dump_expected, dump_models, to_json
from digline.core.errors import Refusal, refuse, refuse_any
from digline.core.fields import WHOLE, set_fields, validate_fields
from digline.core.judges import as_text
from digline.core.values import ALL_KINDS, EvaluatorInputs, Message, output_kind
from digline.core.verdict import Verdict
from digline.core.wording import join_names, pluralize

_MOST_SHOWN = 200
_MOST_IN_KEY = 40
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


@dataclass(frozen=True, slots=True)
class Reading(Wrapper):
    """A check with the part of the answer that it reads, and the `expected` that it compares with."""

    accepts = ALL_KINDS

    inner: AssertionBase
    name: str = ""
    """Left empty, it becomes the check's and then the path, as in `equals.category`."""
    expected: Any = field(default=..., hash=False, kw_only=True)
    """Unset is not None, which is an `expected` for a part that must be null."""
    threshold: float = field(init=False, repr=False)
    tolerance: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        inner = self.inner
        try:
            validate_fields(self)
        except Refusal as refusal:
            raise Refusal(*refusal.problems, subject=type(inner).__name__) from None
        refuse_any(declaration_problems(inner), type(inner).__name__)
        for key in self.place:
            if key != "turn" and not inner.READS_ANSWER:
                refuse(inner, key, f"`{inner.name}` reads no answer, so it takes no `{key}`. Remove it.")
            if key == "turn" and inner.KIND in SPANS_TURNS:
                refuse(inner, key, f"`{inner.name}` is of the whole conversation. Remove its `turn`.")
            if key != "at" and reads_approved(inner):
                refuse(inner, key, f"a baseline keeps only the whole answer to compare. Remove `{key}`.")
        if self.has_expected and isinstance(inner, Wrapper):
            refuse(inner, "expected", "it has no `expected`. Give that to the check inside it.")
        if self.has_expected and is_built_in(inner):
            if not _reads_expected(inner):
                fix = "Set `reference`, or remove it" if hasattr(inner, "reference") else "Remove it"
                refuse(inner, "expected", f"`{inner.name}` compares with no `expected`. {fix}.")
            if self.expected is None and not isinstance(inner, Equals):
                refuse(inner, "expected", "`expected` is null. Give it a value, or leave it out.")
        set_fields(self, name=self.name or name_at(inner.name, self.place))
        self._take_limits(inner)

    @property
    def has_expected(self) -> bool:
        return self.expected is not ...

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are set. They count in the check's identity."""
        settings = self.place
        if self.has_expected:
            settings["expected"] = dump_models(self.expected)
        return settings

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        context = CHECK_CONTEXT.get()
        try:
            inputs = self.narrow(inputs)
        except NoPart as gap:
            return self._present(self._fail_unread(self._set_expected(inputs, None), gap))
        except CannotJudge as gap:
            return self._present(self.inner._error(str(gap)), self._turn_words)
        # A state that is data is read as a part is, since it may be a list or a number.
        if not self.at and (not self.on or isinstance(inputs.output, str)):
            verdict = context.run_inner(self.inner, self._set_expected(inputs, inputs.output))
            return self._present(verdict, self._turn_words + ("in the state: " if self.on else ""))
        inputs = replace(inputs, expected=self._find_expected(inputs.expected, context.parses_json))
        try:
            part = self.find_part(inputs.output)
            given = self._give(part, inputs, context.parses_json)
        except NoPart as gap:
            return self._present(self._fail_unread(inputs, gap), self._turn_words)
        token = IN_PART.set(True)
        try:
            verdict = context.run_inner(self.inner, given)
        finally:
            IN_PART.reset(token)
        if verdict.status == "fail" and not isinstance(self.inner, PiiAbsent) and (shown := _show(part)):
            return self._present(verdict, f"{self._turn_words}{self._part_words} is {shown}: ")
        return self._present(verdict, f"{self._turn_words}at {self._part_words}: ")

    @property
    def _turn_words(self) -> str:
        if self.turn is None:
            return ""
        return "in the last turn, " if self.turn == -1 else f"in turn {self.turn}, "

    @property
    def _part_words(self) -> str:
        if not self.on:
            return f"`{self.at}`"
        return "the state" if self.at in (None, WHOLE) else f"the state's `{self.at}`"

    def narrow(self, inputs: EvaluatorInputs) -> EvaluatorInputs:
        """Applies `turn` and then `on`. Raises `NoPart` or `CannotJudge`."""
        if self.turn:
            inputs = read_turn(inputs, self.turn)
        return read_state(inputs) if self.on else inputs

    def _fail_unread(self, inputs: EvaluatorInputs, gap: NoPart) -> Verdict:
        verdict = fail_unparsed(self.inner, inputs, str(gap))
        if self.inner.NAMES_PARTS and verdict.wrong_parts is None:
            name = name_path(self.at.split(".")) if self.at else self.on or "turn"
            verdict = self._with_wrong_parts(verdict, [name])
        return mark_unread(verdict)

    def _present(self, verdict: Verdict, place: str = "") -> Verdict:
        return replace(verdict, score=replace(verdict.score, name=self.name), reason=place + verdict.reason)

    def find_part(self, output: object) -> Any:
        """Returns the part of an answer. Raises `NoPart`."""
        if isinstance(output, Sequence) and output_kind(output) == "conversation":
            replies = [message.content for message in output if message.role == "assistant"]
            output = replies[-1] if replies else ""
        if isinstance(output, str):
            try:
                output = parse_json_answer(output)
            except NotJson as error:
                raise NoPart(f"there is no `{self.at}`, since {error}") from None
        return _follow(output, self.at or WHOLE, self.on or "output")

    def _find_expected(self, expected: Any, parses_json: bool) -> Any:
        """Returns what the part is compared with. A case's `expected` may be of the whole answer."""
        if self.has_expected:
            expected = self.expected
        if not _reads_expected(self.inner):
            return expected
        data = dump_models(read_expected(expected) if parses_json else expected)
        if not self.has_expected and isinstance(data, Mapping):
            with suppress(NoPart):
                return _follow(data, self.at or WHOLE)
        return data if "structured" in self.inner.accepts else expected

    def _set_expected(self, inputs: EvaluatorInputs, output: object) -> EvaluatorInputs:
        expected = self.expected if self.has_expected and not self.at else inputs.expected
        if is_structure(output):
            expected = dump_expected(expected, output)
        return replace(inputs, expected=expected)

    def _give(self, part: Any, inputs: EvaluatorInputs, parses_json: bool) -> EvaluatorInputs:
        """Returns the inputs with the part in the place of the answer."""
        inputs = self._set_expected(inputs, part)
        output, expected = self._fit(part, parses_json), inputs.expected
        if isinstance(self.inner, Equals):
            expected = mark_list(expected)
            if (expected is not None or self.has_expected) and _differ_in_type(part, expected):
                # Of a whole answer, `Equals` takes that for the suite's mistake. Here it is the answer's.
                key = self.at or self.on
                output, expected = {key: part}, {key: expected}
        approved = inputs.approved
        if approved is not None:
            try:
                approved = self.find_part(approved)
            except NoPart as gap:
                raise CannotJudge(f"in the approved answer, {gap}. Promote today's answer.") from None
            approved = as_text(approved)
        conversation = self._narrow_conversation(inputs, as_text(output))
        return replace(inputs, output=output, expected=expected, approved=approved, conversation=conversation)

    def _fit(self, part: Any, parses_json: bool) -> Any:
        """Returns the part as the inner check reads it: as data if it can, or else as text."""
        inner = self.inner
        if isinstance(inner, JsonSchema) and isinstance(part, str):
            return to_json(part)  # It parses any text, and this one is a value already.
        has_structure = is_structure(part) or (parses_json and starts_like_json(part))
        if "text" not in inner.accepts and not has_structure:
            raise NoPart(f"{self._part_words} is {_name_type(part)}, where a table or a list is needed")
        if "structured" in inner.accepts:
            return mark_list(part)
        if is_structure(part) and isinstance(inner, Length | Number):
            raise NoPart(f"{self._part_words} is {_name_type(part)}, where text or a number is needed")
        if inner._accept(part) is None:
            return part
        return "" if part is None else self._write(part)

    def _write(self, part: Any) -> str:
        """Returns a part as text. Escapes would hide words from a search, so a built-in one gets none."""
        text = as_text(part)
        if not is_structure(part) or not is_built_in(self.inner) or self.inner.KIND == "judged":
            return text
        return _JSON_STRING.sub(lambda match: f'"{json.loads(match[0])}"', text)

    def _narrow_conversation(self, inputs: EvaluatorInputs, answer: str) -> Sequence[Message]:
        """A ban reads the part of every reply, and all of one that lacks it. Others read the last."""
        messages = list_messages(inputs)
        places = [place for place, message in enumerate(messages) if message.role == "assistant"]
        if self.inner.BAN:
            for place in places:
                with suppress(NoPart):
                    part = self.find_part(messages[place].content)
                    messages[place] = Message("assistant", self._write(part))
        if places and places[-1] >= inputs.recorded:
            messages[places[-1] :] = [Message("assistant", answer)]
        return tuple(messages)


def read_with(check: AssertionBase, **settings: Any) -> Reading:
    """Returns a check that has just been made, with those of the `READING_KEYS` that it was given."""
    return Reading(check, name=check.name if _has_own_name(check) else "", **settings)


def _has_own_name(check: AssertionBase) -> bool:
    """Tells whether the user chose a check's name, which then stands as it is."""
    if isinstance(check, Affix):
        return check.name != f"{check.at}s_with"
    if isinstance(check, FunctionCheck):
        return check.name != getattr(check.function, "__name__", None)
    declared = inspect.signature(type(check).__init__).parameters.get("name")
    return declared is not None and check.name != declared.default


def name_at(name: str, place: Mapping[str, Any]) -> str:
    """Returns a check's name with what it reads, as in `equals.turn1.state.status`."""
    steps = [name]
    for key, value in place.items():
        if key == "turn":
            steps.append(f"turn{value}")
        elif value != WHOLE:
            steps.append(value)
    return ".".join(steps)


def hand_down(wrapper: Wrapper) -> None:
    """Moves the `turn`, `on` and `at` of a wrapper that is being made to the checks inside it."""
    if place := wrapper.place:
        held = wrapper._convert_inner(lambda inner: _read_at(inner, place))
        set_fields(wrapper, **held, **dict.fromkeys(place))


def _read_at(check: AssertionBase, place: Mapping[str, Any]) -> AssertionBase:
    if isinstance(check, Reading):
        if check.turn and place.get("turn", check.turn) != check.turn:
            refuse(check.inner, "turn", "it has another `turn` than the check around it. Keep one.")
        joined = dict(place)
        if "at" in place:
            steps = [step for step in (place["at"], check.at) if step and step != WHOLE]
            joined["at"] = ".".join(steps) or WHOLE
        is_named = check.name != name_at(check.inner.name, check.place)
        return replace(check, name=check.name if is_named else "", **joined)
    if isinstance(check, Wrapper):
        return replace(check, **place)
    return read_with(check, **place)


def _reads_expected(check: AssertionBase) -> bool:
    """Tells whether a built-in check compares with `expected`. One with a `reference` does if that is set."""
    return isinstance(check, BuiltInCheck) and check.READS_EXPECTED and getattr(check, "reference", True)


def list_readers_of_expected(check: AssertionBase) -> list[AssertionBase]:
    """Returns the leaves that compare with the case's `expected`, and not with one of their own."""
    if isinstance(check, Reading) and check.has_expected:
        return []
    if not isinstance(check, Wrapper):
        return [check] if _reads_expected(check) else []
    return [leaf for inner in check.inner_checks for leaf in list_readers_of_expected(inner)]


def find_inputs(check: AssertionBase, inputs: EvaluatorInputs) -> EvaluatorInputs:
    """Returns the inputs with what a check reads as their output, or None. Of several parts, the first."""
    for inner in walk(check):
        if isinstance(inner, Reading) and inner.place:
            try:
                inputs = inner.narrow(inputs)
                output = inner.find_part(inputs.output) if inner.at else inputs.output
            except (NoPart, CannotJudge, RecursionError):
                output = None
            return replace(inputs, output=mark_list(output))
    return inputs


def _follow(data: Any, path: str, whole: str = "output") -> Any:
    steps = [] if path == WHOLE else path.split(".")
    for depth, step in enumerate(steps):
        with suppress(IndexError, ValueError):
            key = step if isinstance(data, Mapping) and step in data else int(step)
            # A table is asked first, since a `defaultdict` would make the part up.
            if isinstance(data, list | tuple) or (isinstance(data, Mapping) and key in data):
                data = data[key]  # type: ignore[index]
                continue
        place = f"`{'.'.join(steps[:depth])}`" if depth else "it"
        raise NoPart(f"the {whole} has no `{path}`: {place} {_describe_content(data)}")
    return data


def _describe_content(data: Any) -> str:
    if isinstance(data, Mapping):
        keys = [str(key) for key in data if len(str(key)) <= _MOST_IN_KEY]
        return f"has {join_names(keys) if keys else pluralize(len(data), 'key')}"
    if isinstance(data, list | tuple):
        return f"is a list of {len(data):,}"
    return f"is {_name_type(data)}"


def _name_type(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float):
        return "a number"
    if is_structure(value):
        return "a table" if isinstance(value, Mapping) else "a list"
    return "text"


def _differ_in_type(part: object, expected: object) -> bool:
    """Text that spells the part, as a table's cell does, is left for `Equals` to explain."""
    if is_structure(part) and starts_like_json(expected):
        return False
    if isinstance(expected, str) and not isinstance(part, str) and expected.strip().lower() == as_text(part):
        return False
    if _name_type(part) == "text" and not (isinstance(part, str) and isinstance(expected, str)):
        return True  # Such as a date, which is compared as JSON writes it.
    return part is None or _name_type(part) != _name_type(expected)


def _show(part: object) -> str | None:
    """Returns a part for a reason, unless it would need cutting or escapes, which could defeat masking."""
    shown = f'"{part}"' if isinstance(part, str) else as_text(part)
    return None if len(shown) > _MOST_SHOWN or "\\" in shown else shown
