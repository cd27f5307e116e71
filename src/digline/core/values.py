"""The values that a check is given: an output, its context, and what it cost."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from digline.core.errors import refuse
from digline.core.fields import Count, Text, Validated, validate_fields

OutputKind = Literal["text", "structured", "conversation"]
CheckKind = Literal["deterministic", "judged", "budget", "aggregate", "wrapper"]
Label = Literal["positive", "negative"]

TEXT_ONLY: frozenset[OutputKind] = frozenset({"text"})
STRUCTURED_ONLY: frozenset[OutputKind] = frozenset({"structured"})
CONVERSATION_ONLY: frozenset[OutputKind] = frozenset({"conversation"})
TEXT_OR_STRUCTURED = TEXT_ONLY | STRUCTURED_ONLY
TEXT_OR_CONVERSATION = TEXT_ONLY | CONVERSATION_ONLY
ALL_KINDS = TEXT_OR_STRUCTURED | CONVERSATION_ONLY

SET_PARSE = 'set `parse = "json"` on the suite'
"""The fix that a message offers where text meets structure."""


@dataclass(frozen=True, slots=True)
class Message(Validated):
    role: Text
    content: str


class JsonList(list[Any]):
    """A list that counts as structured output, as it does in a suite with `parse`."""


def output_kind(output: object) -> OutputKind | None:
    """Returns which of the three shapes an output has, or None when it has none of them."""
    if isinstance(output, str):
        return "text"
    if isinstance(output, Mapping | JsonList):
        return "structured"
    if isinstance(output, list | tuple) and output and all(isinstance(item, Message) for item in output):
        return "conversation"
    return None


@dataclass(frozen=True, slots=True)
class Turn:
    """What the target reported with one of its replies in a conversation."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The response's, with that turn's tool calls and passages."""
    state: Any = None


@dataclass(frozen=True, slots=True)
class EvaluatorInputs:
    """One answer and what is known about it.

    Nothing is refused here: a bad output or cost is an `error` for the checks that read it.
    """

    output: Any
    input: str | None = None
    expected: Any = None
    context: Sequence[str] = ()
    cost_usd: float | None = None
    latency_ms: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """`case` holds the case's metadata, and `response` the response's."""
    _: KW_ONLY
    conversation: Sequence[Message] = ()
    """For a case with `turns`: every message, the last of which is `output`."""
    recorded: int = 0
    """How many of the first messages of `conversation` the case gave. The target wrote none of those."""
    first_token_ms: float | None = None
    """The time to the first piece of a streamed answer. In a conversation, that of the slowest turn."""
    approved: Any = None
    """The answer that the baseline approves. In a run, only a check that compares with it is given it."""
    state: Any = None
    """The world after the answer, if the target reported it."""
    turns: Sequence[Turn] = ()
    """One for each reply that the target wrote in `conversation`."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Cached tokens are not in `input_tokens`; thinking is in `output_tokens`."""

    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    thinking_tokens: Count | None = None

    def __post_init__(self) -> None:
        validate_fields(self)
        if (self.thinking_tokens or 0) > self.output_tokens:
            message = "`thinking_tokens` are part of `output_tokens`, so they cannot be more. Add them in."
            refuse(self, "thinking_tokens", message)

    def __add__(self, other: "Usage") -> "Usage":
        thinking = None
        if self.thinking_tokens is not None or other.thinking_tokens is not None:
            thinking = (self.thinking_tokens or 0) + (other.thinking_tokens or 0)
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            thinking,
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens


@dataclass(frozen=True, slots=True)
class Disclosure(Validated):
    """What may still be shown when output is redacted. Numbers always may."""

    score_metadata: frozenset[str] = frozenset()
    run_metadata: frozenset[str] = frozenset()
    artifacts: bool = False
