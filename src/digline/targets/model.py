"""Calls a model: the request and the completion that every provider maps to, and the base of its callers.

A provider implements `complete`, which turns a `ModelRequest` into a `Completion`. `ModelCaller` adds the
rest: it holds the settings, times the call and prices it. Targets, judges and embedders derive from it, and
each builds its own request in `_ask_once`. The functions here help to read a vendor's JSON, and need no SDK.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal

from digline.calls.endpoint import DEFAULT_RETRIES, Seconds
from digline.calls.policy import call_directly
from digline.core.calls import CallError
from digline.core.digest import digest
from digline.core.errors import Problem, Refusal, refuse_any
from digline.core.fields import Count, NotNegative, PositiveCount, Probability, Text, Validated, parameters
from digline.core.files import File, split_at_labels
from digline.core.judges import Embeddings
from digline.core.values import Message, Usage
from digline.run.response import ToolCall
from digline.run.target import Scalar
from digline.run.usage import ModelPrice, Pricing, UnknownPrice, find_cost
from digline.targets.endpoint import Url, get_host_and_port, resolve_url, strip_url_secrets
from digline.targets.events import Event
from digline.targets.http_errors import HttpReply, excerpt
from digline.targets.templates import JsonTable

Finish = Literal["stop", "length", "tool_use", "filtered", "other"]
ToolChoice = Literal["auto", "required"]

# The stop reasons of every protocol that are known, since gateways pass on those of the model behind them.
_STOP_REASONS: dict[Finish, tuple[str, ...]] = {
    "stop": ("stop", "end_turn", "stop_sequence", "completed", "complete", "done", "eos", "eos_token"),
    "tool_use": ("tool_use", "tool_calls", "tool_call", "function_call"),
    "length": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "filtered": ("refusal", "content_filter", "content_filtered", "guardrail_intervened", "safety"),
}

# A block that is never closed was cut off, and runs to the end.
_THINKING = re.compile(r"\s*<(?P<tag>think|thinking|thought|reasoning)>.*?(?:</(?P=tag)>\s*|\Z)", re.I | re.S)
# A lone closing tag ends thinking only between sentences. Within one, the answer is speaking of it.
_THINKING_END = re.compile(r"""(?:^|(?<=[.!?。]))</think>(?![ \t]+\S|[`"'.,])\s*""", re.I | re.M)

_ATTACHED = "(the attached file)"
# These affect how a call is made or billed but not its result, so fingerprints leave them out.
_UNHASHED_PARAMETERS = frozenset({"pricing", "retries", "timeout", "client", "api_key"})
_RESERVED_BODY_KEYS = frozenset({"messages", "input", "instructions", "stream", "system", "tools"})


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What a provider's `complete` is asked to send."""

    messages: Sequence[Message]
    """From the user and the assistant in turn, ending with the user."""
    _: KW_ONLY
    system: str | None = None
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: ToolChoice | None = None
    response_schema: Mapping[str, Any] | None = None
    files: Sequence[File] = ()
    """Images and PDFs. `parts` says where in the messages each one goes."""

    def parts(self) -> list[list[str | File]]:
        """Returns the parts of each message.

        A file goes where a user's message first has its label, or else before the user's last message. No
        label is sent, since a file's name may give the answer away.
        """
        unplaced = list(self.files)
        placed = []
        for message in self.messages:
            parts: list[str | File] = []
            for piece in split_at_labels(message.content, self.files):
                if isinstance(piece, File) and piece in unplaced and message.role == "user":
                    unplaced.remove(piece)
                    parts.append(piece)
                    continue
                text = _ATTACHED if isinstance(piece, File) else piece
                if parts and isinstance(parts[-1], str):
                    parts[-1] += text
                else:
                    parts.append(text)
            placed.append(parts)
        for message, parts in zip(reversed(self.messages), reversed(placed), strict=True):
            if message.role == "user":
                parts[:0] = unplaced
                unplaced = []
            if len(parts) > 1:  # Some APIs reject a blank part.
                parts[:] = [part for part in parts if isinstance(part, File) or part.strip()]
        return placed


@dataclass(frozen=True, slots=True)
class Completion(Validated):
    """What a provider's `complete` returns. None means that the provider did not report it."""

    text: str
    usage: Usage | None = None
    """None when the provider gave no counts. The call then has no cost, rather than a cost of zero."""
    _: KW_ONLY
    finish: Finish | None = None
    finish_reason: str | None = None
    """The provider's own word for it, which errors quote."""
    tool_calls: Sequence[ToolCall] | None = None
    model: str | None = None
    """The model that the provider says answered."""
    fault: str | None = None
    """Why the provider says that this reply is unusable, though it was billed."""
    thinking: str = ""
    """What `drop_thinking` took from the start of the text."""

    def __post_init__(self) -> None:
        Validated.__post_init__(self)
        if self.finish == "other" and not self.fault:
            fault = "no finish reason was given, so it may have broken off"
            if self.finish_reason:
                fault = f"it stopped with `{excerpt(self.finish_reason)}`, which is no known end of an answer"
            object.__setattr__(self, "fault", fault)

    def describe_finish(self) -> str:
        reason = self.finish_reason or self.finish
        return f"the finish reason is `{excerpt(reason)}`" if reason else "no finish reason was given"

    def describe_silence(self) -> str | None:
        """Returns the fault of an empty answer, which would pass every ban, unless the model chose it."""
        if self.text.strip() or self.tool_calls or (self.finish == "stop" and not self.thinking):
            return None
        what = "holds nothing but thinking" if self.thinking else "is empty"
        return f"it {what}, and {self.describe_finish()}"


SEVERAL_REPLIES = "the stream holds several replies, and `format` reads one"


class StreamJoiner(ABC):
    """Builds, from a stream's events, the reply that its protocol would have sent whole."""

    END: ClassVar[str]
    """The protocol's end marker, as a message names it."""
    has_ended = False
    first_ms: float | None = None
    """When the first piece of the output came."""
    fault: str | None = None
    """Why the events are not one whole reply."""

    @abstractmethod
    def add(self, event: Mapping[str, Any]) -> bool:
        """Takes the next event, and tells whether it holds a piece of the output."""

    @abstractmethod
    def build_reply(self) -> Mapping[str, Any]: ...

    def join(self, events: Sequence[Event]) -> Mapping[str, Any]:
        for event in events:
            has_piece = isinstance(event.data, dict) and not self.fault and self.add(event.data)
            if has_piece and self.first_ms is None:
                self.first_ms = event.ms
        if not (self.fault or self.has_ended):
            self.fault = f"the stream ended without {self.END}, so it broke off or is in another format"
        return self.build_reply()


CompletionReader = Callable[[Mapping[str, Any]], Completion]


@contextmanager
def expecting_model_reply(reply: HttpReply) -> Iterator[None]:
    """Turns a vendor's reader's failure on JSON of another shape into a `CallError` that quotes `reply`.

    SDKs validate nothing in a reply with status 200, and a gateway may have put anything there.
    """
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, Refusal):
        raise CallError(reply.describe("something that is not a model's reply")) from None


def read_finish(reason: str | None) -> Finish:
    """Returns our word for a stop reason. One that is missing or unknown is `other`, and so a fault."""
    code = str(reason).partition(":")[0]  # Gemini adds a detail, as in `content_filter: RECITATION`.
    for finish, reasons in _STOP_REASONS.items():
        if re.sub("[_-]", "", code.lower()) in [known.replace("_", "") for known in reasons]:
            return finish
    return "other"


def drop_thinking(
    completion: Completion, is_asked_for: Callable[[str], bool] = lambda tag: True
) -> Completion:
    """Moves the thinking that some servers leave at the start of the text to `thinking`.

    A tag other than `<think>` is part of the answer's format if it `is_asked_for`, as an application's
    own prompt may do.
    """
    text = completion.text
    start = 0
    if end := _THINKING_END.search(text):
        before = text[: end.start()].lower()
        if "<think>" not in before and before.count("```") % 2 == 0:
            start = end.end()  # The opening tag was part of the server's own chat template.
    while block := _THINKING.match(text, start):
        tag = block["tag"].lower()
        if tag != "think" and is_asked_for(f"<{tag}>"):
            break
        start = block.end()
    return replace(completion, text=text[start:], thinking=text[:start])


def fill_in_blanks(messages: Sequence[Message]) -> list[Message]:
    """Gives text to each earlier message that has none, such as a turn that was only a tool call."""
    filled = []
    for message in messages[:-1]:
        filled.append(message if message.content.strip() else Message(message.role, "(no text)"))
    return [*filled, *messages[-1:]]


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A finished call to a model, with its latency and price."""

    completion: Completion
    latency_ms: float
    price: ModelPrice | None

    @property
    def cost_usd(self) -> float | None:
        return find_cost(self.completion.usage, self.price)

    def to_error(self, message: str) -> CallError:
        """Returns an error that still counts what the call cost."""
        return CallError(message, cost_usd=self.cost_usd, usage=self.completion.usage)


@dataclass(frozen=True, eq=False, repr=False)
class ModelCaller(Validated, ABC):
    """Calls one model. A provider's subclass implements `complete`, and this class adds the rest."""

    PROVIDER: ClassVar[str] = "custom"
    PRICING: ClassVar[Pricing] = Pricing()
    BASE_URL_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The environment variables from which the SDK takes its base URL, in order of precedence."""
    FILE_LIMITS: ClassVar[Mapping[str, float]] = {}
    """The media types that `complete` sends, each with the most megabytes that a file may have."""

    model: Text = ""
    """Required. It has a default only because a target's optional `prompt_file` comes before it."""
    _: KW_ONLY
    pricing: Pricing | None = None
    max_tokens: PositiveCount | None = None
    temperature: NotNegative | None = None
    top_p: Probability | None = None
    extra_body: JsonTable = field(default_factory=dict)
    base_url: Url | None = None
    timeout: Seconds = 600
    retries: Count = DEFAULT_RETRIES
    client: Any = None

    @abstractmethod
    def complete(self, request: ModelRequest) -> Completion:
        """Makes one attempt, from any thread. Raise `TransientError` to have it retried."""

    def connect(self) -> Any:
        """Returns the client, or raises a `CallError` that says what to install or set.

        It runs before each call, and does not count towards the latency.
        """
        return self.client

    def __call__(self, question: Any, /) -> Any:
        """Asks the model, with retries: a target about a case, a judge about a prompt."""
        # A rate limit belongs to the model, so a target and the judges that use it slow down together.
        address = f"{self.coordinate} {self.endpoint()}"
        return call_directly(address, self.retries, self.prepare_attempt(question))

    def prepare_attempt(self, question: Any) -> Callable[[], Any]:
        """Returns a function that asks the model once."""
        return partial(self._ask_once, question)

    @abstractmethod
    def _ask_once(self, question: Any, /) -> Any:
        """Builds the request, passes it to `_call_model`, and reads the completion."""

    def __post_init__(self) -> None:
        if self.model == "":
            raise Refusal('it needs a model. Pass `model="…"`.', subject=type(self).__name__)
        super().__post_init__()
        refuse_any(self._find_problems(), type(self).__name__)

    def _find_problems(self) -> Iterator[Problem]:
        if self.client is not None and self.base_url:
            yield Problem("a `client` has its own endpoint. Remove `base_url`, or the client.", "base_url")
        for key in self.extra_body:
            # In a request, `prompt` is a prompt that the vendor stores, and not the target's own.
            if key in _RESERVED_BODY_KEYS or key in parameters(type(self)).keys() - {"prompt"}:
                reason = "which digline sets or has a parameter for"
                yield Problem(f"`extra_body` holds `{key}`, {reason}. Take it out.", "extra_body")

    def find_file_problems(self, files: Sequence[File]) -> Iterator[str]:
        """Says why these could not go in one request. Makes no call."""
        limits = self.FILE_LIMITS
        for file in files:
            most = limits.get(file.media_type)
            if most is None:
                yield (
                    f"{self.coordinate} cannot take `{file.name}`, which is {file.media_type}. "
                    f"It takes {', '.join(['text', *limits])}: convert the file, or choose another provider."
                )
            elif len(file.data) > most * 2**20:
                yield (
                    f"{self.coordinate} cannot take `{file.name}`, of {len(file.data) / 2**20:.2f} MB. "
                    f"Its limit for {file.media_type} is {most:g} MB, so make the file smaller."
                )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coordinate!r})"

    @property
    def coordinate(self) -> str:
        return f"{self.PROVIDER}/{self.model}"

    def endpoint(self) -> str | None:
        """Returns the base URL to call now, or None for the provider's default."""
        if self.base_url:
            return resolve_url(self.base_url, "`base_url`")
        if self.client is None:
            for name in self.BASE_URL_VARIABLES:
                if url := os.environ.get(name, "").strip():
                    return resolve_url(url, f"`{name}`")
        return None

    def _collect_settings(self) -> dict[str, Any]:
        """Returns every parameter that was set and affects the completion, without secrets."""
        settings = {}
        for key in parameters(type(self)):
            value = getattr(self, key)
            if key not in _UNHASHED_PARAMETERS and value is not False and value not in (None, (), {}):
                settings[key] = value
        if self.base_url:
            settings["base_url"] = strip_url_secrets(self.base_url)
        return settings

    @property
    def config(self) -> Mapping[str, Scalar]:
        """What, beside its coordinate, tells one judge or embedder from another."""
        summary: dict[str, Scalar] = {}
        for key, value in self._collect_settings().items():
            if key != "model":
                summary[key] = value if isinstance(value, Scalar) else digest(value)
        if self.base_url:
            summary["base_url"] = get_host_and_port(self.base_url)
        return summary

    @property
    def _price_list(self) -> Pricing:
        return self.pricing or self.PRICING

    def _require_price(self) -> None:
        """Raises `UnknownPrice` if there will be no telling what a call cost."""
        self._price_list.price(self.model)

    def _find_price(self, completion: Completion) -> ModelPrice | None:
        try:
            return self._price_list.price(self.model, completion.usage)
        except UnknownPrice:
            return None

    def _call_model(self, request: ModelRequest) -> ModelCall:
        """Calls `complete` once, and prices the result if the model has a price."""
        if problems := " ".join(self.find_file_problems(request.files)):
            raise CallError(problems)
        for file in request.files:
            if request.system:
                request = replace(request, system=request.system.replace(file.label, _ATTACHED))
        self.connect()
        started = time.perf_counter()
        completion = self.complete(request)
        latency_ms = (time.perf_counter() - started) * 1000
        call = ModelCall(completion, latency_ms, self._find_price(completion))
        if completion.fault:
            raise call.to_error(f"{self.coordinate} gave no usable reply: {completion.fault}.")
        return call


@dataclass(frozen=True, slots=True, kw_only=True)
class EmbeddingCompletion(Completion):
    """What an embedder's `complete` returns: no text, and a vector for each message of the request."""

    text: str = ""
    vectors: Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProviderEmbedder(ModelCaller):
    """Turns texts into vectors. A provider's subclass implements `complete`."""

    # Nothing is generated, so these are no parameters.
    max_tokens: None = field(default=None, init=False)
    temperature: None = field(default=None, init=False)
    top_p: None = field(default=None, init=False)

    def _ask_once(self, texts: Sequence[str], /) -> Embeddings:
        call = self._call_model(ModelRequest([Message("user", text) for text in texts]))
        assert isinstance(call.completion, EmbeddingCompletion)
        return Embeddings(call.completion.vectors, cost_usd=call.cost_usd, usage=call.completion.usage)
