"""What was paid for: a target's answers and judges' replies, as a later run can reuse them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from digline.core.judges import ClaimReply, JudgeReply
from digline.core.values import Message, Usage, output_kind
from digline.run.secrets import any_secrets, scrub

EARLIER_CONTEXT = "earlier_context"


@dataclass(slots=True)
class Answer:
    """One sample of one case, or why there is none."""

    case: str
    sample: int
    output: Any = None
    input: str | None = None
    cost_usd: Any = None
    latency_ms: Any = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    conversation: tuple[Message, ...] = ()
    """Of a case with turns."""
    messages: tuple[Message, ...] = ()
    """In place of `output`, when that is a conversation: JSON could not tell it from a list."""
    in_flight: int = 1
    error: str | None = None
    run: str | None = None
    """The key of the run that got it, once another has carried it over."""
    stored_as: object = field(default=None, compare=False)
    """The data that it was read from, if that may hold keys of a newer digline to write back."""

    @property
    def value(self) -> Any:
        return self.messages or self.output

    @property
    def passages(self) -> list[Mapping[str, Any]] | None:
        """All that was retrieved, over every turn. None when the target did not say."""
        lists = [self.metadata.get(key) for key in (EARLIER_CONTEXT, "context")]
        said = [each for each in lists if isinstance(each, list | tuple)]
        passages = [passage for each in said for passage in each]
        return passages if said and all(isinstance(each, Mapping) for each in passages) else None


def held(output: Any) -> dict[str, Any]:
    """The argument of `Answer` that holds this output."""
    return {"messages": tuple(output)} if output_kind(output) == "conversation" else {"output": output}


def _holds_a_secret(value: object) -> bool:
    if isinstance(value, str):
        return scrub(value) != value
    if isinstance(value, Answer):
        value = [value.output, value.input, value.metadata, value.messages, value.conversation]
    elif isinstance(value, Message | Mapping):
        value = [value.content] if isinstance(value, Message) else list(value.items())
    return isinstance(value, list | tuple) and any(map(_holds_a_secret, value))


def unstorable(answer: Answer) -> str | None:
    """Why a stored copy would differ from the answer that was judged."""
    try:
        if not is_plain([answer.output, answer.metadata, answer.cost_usd, answer.latency_ms]):
            return "its output, cost or metadata is not plain JSON data"
        if any_secrets() and _holds_a_secret(answer):
            return "it holds a secret, such as the value of a `${DIGLINE_…}` header"
    except RecursionError:
        return "it is nested too deeply"
    return None


@dataclass(slots=True)
class Reply:
    """A judge's reply to one prompt."""

    case: str
    sample: int
    question: str
    """A digest of the check, the judge and the prompt."""
    scored: JudgeReply | None = None
    claims: ClaimReply | None = None
    provider: bool = False
    """From a provider judge, which unlike a function is known to be the same next time."""
    stored_as: object = field(default=None, compare=False)
    """As for an `Answer`."""


@dataclass(slots=True)
class Stored:
    """What earlier runs hold for one case."""

    answers: tuple[Answer, ...] = ()
    replies: tuple[Reply, ...] = ()
    instead_of_asking: str | None = None
    """In a replay: the error for a sample that is not here."""


def is_plain(value: object) -> bool:
    """Whether JSON would give this value back. May raise `RecursionError`."""
    if value is None or type(value) in (str, bool):
        return True
    if type(value) is int:
        return value.bit_length() < 10_000
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, dict | Mapping) and all(
        type(key) is str and is_plain(each) for key, each in value.items()
    )
