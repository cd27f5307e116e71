"""The base of provider targets and judges: their settings, and a model call with retries and a price."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar

from digline.core.errors import CallError, Problem, refuse_any
from digline.core.fields import Count, NotNegative, PositiveCount, Text, conform, is_number, only, parameters
from digline.run.target import CONFIG_KEYS, Scalar, scalars
from digline.targets.completion import Completion, ModelRequest
from digline.targets.endpoint import Url, describe_url, get_host_and_port, resolve_url, strip_url_secrets
from digline.targets.pricing import ModelPrice, Pricing, UnknownPrice
from digline.targets.retry import Seconds, Throttle, call_with_retries
from digline.targets.templates import JsonTable

Probability = Annotated[
    float,
    only("a number from 0 to 1", lambda v: is_number(v) and 0 <= v <= 1, type="number", minimum=0, maximum=1),
]

_CONNECT_TIMEOUT = 10.0

# These affect how a call is made or billed but not its result, so fingerprints leave them out.
_UNHASHED_PARAMETERS = frozenset({"pricing", "retries", "timeout", "client", "api_key"})
_RESERVED_BODY_KEYS = frozenset({"messages", "input", "instructions", "stream", "system", "tools"})

# A rate limit belongs to the endpoint, so a target and the judges that use it slow down together.
_throttles: dict[tuple[str, str, str | None], Throttle] = {}


@dataclass(frozen=True, slots=True)
class ModelCall:
    """A finished call to a model, with its latency and price."""

    completion: Completion
    latency_ms: float
    price: ModelPrice | None

    @property
    def cost_usd(self) -> float | None:
        return self.price.cost(self.completion.usage) if self.price and self.completion.usage else None

    def to_error(self, message: str) -> CallError:
        """Returns an error that still counts what the call cost."""
        return CallError(message, cost_usd=self.cost_usd, usage=self.completion.usage)


@dataclass(frozen=True, eq=False, repr=False)
class ModelCaller(ABC):
    """Calls one model. A provider's subclass implements `complete`, and this class adds the rest."""

    PROVIDER: ClassVar[str] = "custom"
    PRICING: ClassVar[Pricing] = Pricing()
    BASE_URL_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The environment variables from which the SDK takes its base URL, in order of precedence."""

    model: Text
    _: KW_ONLY
    pricing: Pricing | None = None
    max_tokens: PositiveCount | None = None
    temperature: NotNegative | None = None
    top_p: Probability | None = None
    extra_body: JsonTable = field(default_factory=dict)
    base_url: Url | None = None
    timeout: Seconds = 600
    retries: Count = 2
    client: Any = None

    @abstractmethod
    def complete(self, request: ModelRequest) -> Completion:
        """Makes one attempt, from any thread. Raise `TransientError` to have it retried."""

    def connect(self) -> Any:
        """Returns the client, or raises a `CallError` that says what to install or set.

        It runs before each call, and does not count towards the latency.
        """
        return self.client

    def __post_init__(self) -> None:
        conform(self)
        refuse_any(self._find_problems(), type(self).__name__)

    def _find_problems(self) -> Iterator[Problem]:
        if self.client is not None and self.base_url:
            yield Problem("a `client` has its own endpoint. Remove `base_url`, or the client.", "base_url")
        for key in self.extra_body:
            if key in _RESERVED_BODY_KEYS or key in parameters(type(self)):
                reason = "which digline sets or has a parameter for"
                yield Problem(f"`extra_body` holds `{key}`, {reason}. Take it out.", "extra_body")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coordinate!r})"

    @property
    def coordinate(self) -> str:
        return f"{self.PROVIDER}/{self.model}"

    @property
    def _connect_timeout(self) -> float:
        """Shorter than `timeout`, which has to allow for replies that take minutes."""
        return min(self.timeout, _CONNECT_TIMEOUT)

    def endpoint(self) -> str | None:
        """Returns the base URL to call now, or None for the provider's default."""
        if self.base_url:
            return resolve_url(self.base_url, "`base_url`")
        for name in self.BASE_URL_VARIABLES if self.client is None else ():
            if url := os.environ.get(name, "").strip():
                return resolve_url(url, f"`{name}`")
        return None

    def _describe_source(self) -> str:
        """Names the model and its endpoint, for messages."""
        url = self.endpoint()
        return f"{self.coordinate} at {describe_url(self.base_url or url, url)}" if url else self.coordinate

    def _collect_settings(self) -> dict[str, Any]:
        """Returns every parameter that was set and affects the completion, without secrets."""
        values = {
            key: getattr(self, key) for key in parameters(type(self)) if key not in _UNHASHED_PARAMETERS
        }
        values["base_url"] = self.base_url and strip_url_secrets(self.base_url)
        return {key: each for key, each in values.items() if each not in (None, (), {}) and each is not False}

    def _build_config(self) -> dict[str, Scalar]:
        """Returns the settings that are stored with a run: those named in `CONFIG_KEYS`."""
        settings = {"provider": self.PROVIDER, **self._collect_settings()}
        config = scalars({key: settings[key] for key in CONFIG_KEYS if key in settings})
        if self.base_url:
            config["base_url"] = get_host_and_port(self.base_url)
        return config

    @property
    def _price_list(self) -> Pricing:
        return self.pricing or self.PRICING

    def _call_model(self, request: ModelRequest) -> ModelCall:
        """Calls `complete` with retries, and prices the result if the model has a price."""
        self.connect()
        throttle = _throttles.setdefault((self.PROVIDER, self.model, self.endpoint()), Throttle())
        completion, latency_ms = call_with_retries(lambda: self.complete(request), self.retries, throttle)
        try:
            price = self._price_list.price(self.model, completion.usage)
        except UnknownPrice:
            price = None
        call = ModelCall(completion, latency_ms, price)
        if completion.fault:
            raise call.to_error(f"{self.coordinate} gave no usable reply: {completion.fault}.")
        return call
