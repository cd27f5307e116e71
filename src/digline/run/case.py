"""A case: one question or conversation for the target, with what its checks need to know.

A suite's cases never change. For each call, `at_turn` gives the target a copy that holds the conversation so
far. The copies for the turns of one sample share one `ConversationState`.
"""

import contextlib
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Protocol, TypeVar

from digline.core.base import COMMON_FIELDS, AssertionBase
from digline.core.digest import ADDED
from digline.core.errors import Problem, Refusal, refuse_any
from digline.core.fields import (
    TEXT,
    FieldType,
    Mismatch,
    PositiveCount,
    Share,
    Text,
    Validated,
    constrain,
    field_type_of,
    is_number,
    non_blank_text,
    validate_fields,
)
from digline.core.judges import STATEMENTS
from digline.core.values import Label, Message, output_kind
from digline.core.wording import describe, join_names

RUN = "@run"
"""Takes the place of a case id for the rows of the whole run. No case may have it."""

SYSTEM_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", *SYSTEM_ROLES)
_TEXT_PARTS = ("text", "input_text", "output_text")
_CALL_KEYS = ("tool_calls", "function_call")
_LIST = field_type_of(Sequence[Any])

# What people and spreadsheets write in a cell for "yes", "no" or "nothing".
_NOT_A_REASON = re.compile(
    r"true|false|yes|no|on|off|none|null|nil|nan|n/?a|vero|falso|wahr|falsch|vrai|faux|.?|[\W\d]+"
)

# Every conversation id holds these digits, so that it can be found in any text. It stays a valid UUID.
_ID_MARK = "-d191-411e-"
_CONVERSATION_ID = re.compile(f"[0-9a-f]{{8}}{_ID_MARK}[0-9a-f]{{4}}-[0-9a-f]{{12}}")


def _read_turns(value: object) -> tuple[str, ...] | tuple[Message, ...]:
    """Reads the user's texts, or else a recorded conversation."""
    turns = _LIST.convert(value)
    if any(isinstance(turn, Mapping | Message) for turn in turns):
        return _read_recording(turns)
    for turn in turns:
        if not isinstance(turn, str) or not turn:
            raise Mismatch(f"a list holding {describe(turn)}")
    return tuple(turns)


def _read_recording(turns: Sequence[object]) -> tuple[Message, ...]:
    messages = []
    for number, turn in enumerate(turns, 1):
        messages.append(_read_message(turn, f"a list whose item {number}"))
    last = messages[-1]
    if last.role == "assistant":
        raise Mismatch("messages whose last has the role `assistant` (remove it, or make it the `expected`)")
    if last.role != "user":
        raise Mismatch(f"messages whose last has the role `{last.role}` (put a `user` message last)")
    if not last.content.strip():
        raise Mismatch("messages of which the last is empty")
    return tuple(messages)


def _read_message(value: object, place: str) -> Message:
    """Reads a message's role and content. Other keys, such as the ids and times in a log, are ignored."""
    if isinstance(value, Message):
        value = {"role": value.role, "content": value.content}
    if not isinstance(value, Mapping):
        raise Mismatch(f"{place} is {describe(value)} among messages (give each a `role` and a `content`)")
    role = value.get("role")
    if role in ("tool", "function") or any(value.get(key) for key in _CALL_KEYS):
        raise Mismatch(f"{place} is a tool's call or result (only text can be sent, so leave it out)")
    if missing := [key for key in ("role", "content") if key not in value]:
        raise Mismatch(f"{place} lacks {join_names(missing)}")
    if not isinstance(role, str) or role not in _ROLES:
        raise Mismatch(f"{place} has {describe(role)} as its `role` (the roles are {join_names(_ROLES)})")
    return Message(role, _read_content(value["content"], place))


def _read_content(content: object, place: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise Mismatch(
            f"{place} has {describe(content)} as its `content` (write text or a list of text parts)"
        )
    if not all(map(_is_text_part, content)):
        raise Mismatch(
            f'{place} has a part other than `{{"type": "text", "text": …}}` (only text can be sent)'
        )
    return "\n".join(part["text"] for part in content)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


_PART_SCHEMA = {
    "type": "object",
    "required": ["type", "text"],
    "properties": {"type": {"enum": list(_TEXT_PARTS)}, "text": {"type": "string"}},
}
_MESSAGE_SCHEMA = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {
        "role": {"enum": list(_ROLES)},
        "content": {"type": ["string", "array"], "items": _PART_SCHEMA},
    },
}
_TURNS = FieldType(
    "a list of texts that are not empty, or of messages of which the last is from the user",
    _read_turns,
    {"type": "array", "anyOf": [{"items": TEXT.schema}, {"items": _MESSAGE_SCHEMA}]},
)
Turns = Annotated[Sequence[str] | Sequence[Message | Mapping[str, Any]], _TURNS]


def _read_id(value: object) -> str:
    if isinstance(value, int) and is_number(value):
        return str(value)
    if not isinstance(value, str) or not value.strip():
        raise Mismatch
    return value


def _is_reason(value: object) -> bool:
    # "false" would read as a reason and silently set the case aside.
    return isinstance(value, str) and not _NOT_A_REASON.fullmatch(value.strip().lower())


def _read_check(value: object) -> AssertionBase:
    if isinstance(value, type):
        raise Mismatch(f"{describe(value)} (call it to make a check)")
    if not isinstance(value, AssertionBase):
        if callable(value):
            raise Mismatch(f"{describe(value)} (put `@check` on a function, or subclass `AssertionBase`)")
        raise Mismatch(describe(value))
    # A custom check may have left a fraction as text. Whatever else is amiss, the suite refuses.
    with contextlib.suppress(Refusal, AttributeError):
        validate_fields(value, COMMON_FIELDS)
    return value


def _advise_quotes(text: FieldType) -> FieldType:
    """Returns the type with a hint for `2024` or `true`, which YAML reads as text only in quotes."""

    def convert(value: object) -> Any:
        if isinstance(value, int | float):
            raise Mismatch(f"{describe(value)} (put it in quotes)")
        return text.convert(value)

    return FieldType(text.words, convert, text.schema)


def _read_criteria(value: object) -> Any:
    return () if value == [] else STATEMENTS.convert(value)


_CRITERIA = FieldType(STATEMENTS.words, _read_criteria, {**STATEMENTS.schema, "minItems": 0})
Name = Annotated[str, _advise_quotes(TEXT)]
ContextText = Annotated[str, _advise_quotes(field_type_of(str))]
CaseId = Annotated[str, FieldType("text or a whole number", _read_id, {"type": ["string", "integer"]})]
Suspension = Annotated[
    str,
    constrain("the reason for setting the case aside (leave it out to run it)", _is_reason, type="string"),
]
Output = Annotated[Any, constrain("text, a table or a conversation", output_kind, type=["string", "object"])]
Check = Annotated[AssertionBase, FieldType("a check", _read_check)]


@dataclass(frozen=True, slots=True)
class Calibration:
    """A fixed answer that the judge of `check` must score between `low` and `high`."""

    output: Output
    check: Text
    low: Share
    high: Share
    input: str | None = None

    def __post_init__(self) -> None:
        validate_fields(self)
        if not 0 < float(self.low) <= float(self.high) < 1:
            message = (
                f"`low` and `high` need 0 < low <= high < 1, not {self.low} and {self.high}: "
                "a range that touches 0 or 1 cannot catch a judge that has drifted to that end."
            )
            raise Refusal(Problem(message, "low"), subject="Calibration")


@dataclass(frozen=True, slots=True)
class SimulatedUser(Validated):
    """A person whom the suite's `simulator` plays, after the case's fixed `turns`."""

    goal: Annotated[str, non_blank_text("text that says what the user wants, and knows")]
    max_turns: PositiveCount = 10
    """The most messages that the simulator may send."""


def _read_user(value: object) -> SimulatedUser:
    if isinstance(value, SimulatedUser):
        return value
    if not isinstance(value, Mapping):
        raise Mismatch
    if unknown := [str(key) for key in value if key not in ("goal", "max_turns")]:
        raise Mismatch(f"a table with {join_names(unknown)}")
    try:
        return SimulatedUser(**{"goal": "", **value})
    except Refusal as refusal:
        raise Mismatch(f"this table ({refusal.problems[0].message.rstrip('.')})") from None


_USER = FieldType("a table with `goal`, and perhaps `max_turns`", _read_user, {"type": "object"})


def _make_conversation_id() -> str:
    random = str(uuid.uuid4())
    return random[:8] + _ID_MARK + random[19:]


def hide_conversation_ids(text: str) -> str:
    """Writes `case.conversation_id` in place of each such id, so that the text is the same in every run."""
    return _CONVERSATION_ID.sub("case.conversation_id", text)


@dataclass(slots=True, repr=False, eq=False)
class ConversationState:
    """The state of one sample of one case. It is shared by that sample's turns alone, and is never stored."""

    id: str = field(default_factory=_make_conversation_id)
    carried: dict[str, Any] = field(default_factory=dict)
    replies: dict[int, dict[str, Any]] = field(default_factory=dict)
    """What a protocol sends back of each reply beside its text, by the reply's place in the history."""
    cookies: Any = None
    """An `http.cookiejar.CookieJar`, once a reply has set a cookie."""
    is_in_use: bool = False
    """The target has read the id or the carried values, or relies on the application for earlier turns."""

    def is_stateful(self) -> bool:
        """Tells whether the application may keep a session, in which a turn must not be taken twice."""
        return self.is_in_use or bool(self.cookies)

    def use(self) -> "ConversationState":
        self.is_in_use = True
        return self


class _InConversation:
    """Holds a case's `ConversationState` outside its fields, so that no digest or `asdict` meets it."""

    __slots__ = ("_state",)

    @property
    def conversation_id(self) -> str:
        """A UUID that is the same for every turn, and new for each sample of each run."""
        return get_conversation_state(self).use().id

    @property
    def carried(self) -> dict[str, Any]:
        """Values kept from the earlier turns of this sample. A target may add to them."""
        return get_conversation_state(self).use().carried


def get_conversation_state(case: _InConversation) -> ConversationState:
    """Returns the state that `at_turn` gave a case. Any other case has a new one each time."""
    return getattr(case, "_state", None) or ConversationState()


@dataclass(frozen=True, slots=True)
class Case(_InConversation):
    id: CaseId
    vars: Mapping[str, Any] = field(default_factory=dict)
    expected: Any = None
    context: Sequence[ContextText] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    suspended: Suspension | None = None
    label: Label | None = None
    group: Name | None = None
    canary: bool = False
    calibration: Calibration | None = None
    _: KW_ONLY
    assertions: Sequence[Check] = ()
    """Checks for this case alone."""
    without: Sequence[Name] = ()
    """Names of suite checks that do not apply to it."""
    turns: Turns = ()
    """The user's texts, sent one at a time, or recorded messages, of which only the last is asked."""
    user: Annotated[Any, _USER] | None = field(default=None, metadata=ADDED)
    """A `SimulatedUser`, or a table of its fields, who goes on after the `turns`."""
    tags: Sequence[Name] = ()
    """Names to select it by, with `pytest -m`. They are no part of its content."""
    criteria: Annotated[Sequence[str], _CRITERIA] = ()
    """Short for a `Criteria` among `assertions`, which is what loading a suite makes of it."""
    derived_id: str | None = field(default=None, compare=False, repr=False)
    """The id that a loader made for a case with none. Ask `has_derived_id`, since `id` may be replaced."""
    history: tuple[Message, ...] = field(default=(), init=False)
    """While a turn is being answered: every message so far, ending with that turn."""

    def __post_init__(self) -> None:
        validate_fields(self)
        refuse_any(self._conflicts(), f"Case `{self.id}`")

    def _conflicts(self) -> Iterator[Problem]:
        if self.canary and self.calibration:
            yield Problem("a case is a `canary` or a `calibration`, never both. Split it in two.", "canary")
        if self.canary and self.group:
            yield Problem("a canary is in no aggregate, so it takes no `group`. Remove one.", "group")
        if self.calibration and self.is_conversation:
            key = "turns" if self.turns else "user"
            yield Problem(f"a `calibration` case never calls the target. Remove its `{key}`.", key)
        if any(check.KIND == "aggregate" for check in self.assertions):
            yield Problem("an aggregate spans cases. Move it to the suite's `assertions`.", "assertions")

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.user)

    @property
    def has_derived_id(self) -> bool:
        """Tells whether the id was made from the case's variables, and so quotes them."""
        return self.id == self.derived_id

    @property
    def turn(self) -> str | None:
        """The message being answered, in a conversation."""
        return self.history[-1].content if self.history else None

    @property
    def earlier(self) -> tuple[Message, ...]:
        """The messages before `turn`."""
        return self.history[:-1]


def list_recorded(case: Case) -> tuple[Message, ...]:
    """Returns the messages of a recorded conversation. For any other case there are none."""
    return tuple(turn for turn in case.turns if isinstance(turn, Message))


def count_calls(case: Case) -> tuple[int, int]:
    """Returns how often one sample calls the target: for certain, and at most for a simulated user."""
    fixed = 1 if list_recorded(case) else len(case.turns)
    if case.user:
        return fixed, case.user.max_turns
    return max(1, fixed), 0


def at_turn(case: Case, history: Sequence[Message]) -> Case:
    """Returns the case as the target sees it for one call: a copy, so that it cannot change the question.

    The copy of a suite's case starts a conversation, and a copy of that copy continues it.
    """
    copy = object.__new__(Case)  # The values are valid already, and `history` is no parameter.
    for name in Case.__slots__:
        value = getattr(case, name)
        if name in ("vars", "expected", "metadata"):
            value = copy_containers(value)
        object.__setattr__(copy, name, value)
    object.__setattr__(copy, "history", tuple(history))
    object.__setattr__(copy, "_state", get_conversation_state(case))
    return copy


T = TypeVar("T")


def copy_containers(value: T) -> T:
    """Copies a value's lists, dicts and sets. Other objects may hold clients or locks, and are shared."""
    try:
        copy: T = _copy(value)
    except RecursionError:
        return value
    return copy


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copy(item) for key, item in value.items()}
    if kind in (list, tuple, set):
        return kind(map(_copy, value))
    return value


class _Named(Protocol):
    @property
    def name(self) -> str: ...


CheckT = TypeVar("CheckT", bound=_Named)


def select_checks(
    suite_checks: Sequence[CheckT], own: Sequence[CheckT], without: Sequence[str], calibrated: str | None
) -> Sequence[CheckT]:
    """Returns the checks that run on a case: the suite's but for `without`, then the case's own.

    A calibration case runs only the check named `calibrated`.
    """
    if not (own or without or calibrated):
        return suite_checks
    checks = [check for check in suite_checks if check.name not in without] + list(own)
    if calibrated is not None:
        return tuple(check for check in checks if check.name == calibrated)
    return tuple(checks)


def list_checks_of(case: Case, suite_checks: Sequence[AssertionBase]) -> Sequence[AssertionBase]:
    calibrated = case.calibration.check if case.calibration else None
    return select_checks(suite_checks, case.assertions, case.without, calibrated)


def list_all_checks(suite_checks: Iterable[AssertionBase], cases: Iterable[Case]) -> list[AssertionBase]:
    """Returns the suite's checks, and then those that the cases declare for themselves."""
    checks = list(suite_checks)
    for case in cases:
        checks += case.assertions
    return checks
