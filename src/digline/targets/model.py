"""What a provider's target and its judges share: the settings, the retries and the bill."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar

from digline.core.errors import CallError, Problem, refuse_any
from digline.core.fields import Count, NotNegative, PositiveCount, Text, conform, is_number, only, parameters
from digline.run.target import CONFIG_KEYS, Scalar, scalars
from digline.targets.completion import Completion, ModelRequest
from digline.targets.plain import JsonTable
from digline.targets.pricing import ModelPrice, Pricing, UnknownPrice
from digline.targets.retry import Seconds, with_retries
from digline.targets.throttle import Throttle
from digline.targets.urls import Url, host_and_port, named, resolved, without_secrets

Probability = Annotated[
    float,
    only("a number from 0 to 1", lambda v: is_number(v) and 0 <= v <= 1, type="number", minimum=0, maximum=1),
]

# These decide how a call is made or billed, never what comes back.
_PLUMBING = frozenset({"pricing", "retries", "timeout", "client", "api_key"})
_OWN_BODY_KEYS = frozenset({"messages", "input", "instructions", "stream", "system", "tools"})

# A rate limit belongs to the endpoint, so a target and the judges that use it slow down together.
_throttles: dict[tuple[str, str, str | None], Throttle] = {}


@dataclass(frozen=True, slots=True)
class Exchange:
    """One finished call."""

    completion: Completion
    latency_ms: float
    price: ModelPrice | None

    @property
    def cost_usd(self) -> float | None:
        return self.price.cost(self.completion.usage) if self.price and self.completion.usage else None

    def failure(self, message: str) -> CallError:
        """An error that still counts what the call cost."""
        return CallError(message, cost_usd=self.cost_usd, usage=self.completion.usage)


@dataclass(frozen=True, eq=False, repr=False)
class ModelCaller(ABC):
    PROVIDER: ClassVar[str] = "custom"
    PRICING: ClassVar[Pricing] = Pricing()
    BASE_URL_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The SDK's own, in the order it reads them."""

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
        """Make one attempt, from any thread. Raise `TransientError` to have it made again."""

    def connect(self) -> Any:
        """Get ready to call, off the clock, or raise a `CallError` that says what to install or set."""
        return self.client

    def __post_init__(self) -> None:
        conform(self)
        refuse_any(self._problems(), type(self).__name__)

    def _problems(self) -> Iterator[Problem]:
        if self.client is not None and self.base_url:
            yield Problem("a `client` has its own endpoint. Remove `base_url`, or the client.", "base_url")
        for key in self.extra_body:
            if key in _OWN_BODY_KEYS or key in parameters(type(self)):
                message = (
                    f"`extra_body` holds `{key}`, which digline sets or has a parameter for. Take it out."
                )
                yield Problem(message, "extra_body")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coordinate!r})"

    @property
    def coordinate(self) -> str:
        return f"{self.PROVIDER}/{self.model}"

    def endpoint(self) -> str | None:
        """The base URL to call now, or None for the provider's own."""
        if self.base_url:
            return resolved(self.base_url, "`base_url`")
        for name in self.BASE_URL_VARIABLES if self.client is None else ():
            if url := os.environ.get(name, "").strip():
                return resolved(url, f"`{name}`")
        return None

    def _source(self) -> str:
        """Who is being called, as messages name it."""
        url = self.endpoint()
        return f"{self.coordinate} at {named(self.base_url or url, url)}" if url else self.coordinate

    def _settings(self) -> dict[str, Any]:
        """Every parameter that was set and shapes a reply. It holds no secret."""
        values = {key: getattr(self, key) for key in parameters(type(self)) if key not in _PLUMBING}
        values["base_url"] = self.base_url and without_secrets(self.base_url)
        return {key: each for key, each in values.items() if each not in (None, (), {}) and each is not False}

    def _config(self) -> dict[str, Scalar]:
        """The settings that the closed table has a key for."""
        settings: Mapping[str, Any] = {"provider": self.PROVIDER, **self._settings()}
        config = scalars({key: settings[key] for key in CONFIG_KEYS if key in settings})
        if self.base_url:
            config["base_url"] = host_and_port(self.base_url)
        return config

    @property
    def _price_list(self) -> Pricing:
        return self.pricing or self.PRICING

    def _ask(self, request: ModelRequest) -> Exchange:
        self.connect()
        throttle = _throttles.setdefault((self.PROVIDER, self.model, self.endpoint()), Throttle())
        completion, latency_ms = with_retries(lambda: self.complete(request), self.retries, throttle)
        try:
            price = self._price_list.price(self.model, completion.usage)
        except UnknownPrice:
            price = None
        exchange = Exchange(completion, latency_ms, price)
        if completion.fault:
            raise exchange.failure(f"{self.coordinate} gave no usable reply: {completion.fault}.")
        return exchange
