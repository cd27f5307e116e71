"""Token counts as providers and frameworks report them, and what they cost.

They differ on whether the input count includes cached tokens. Most do, but not Anthropic's, Bedrock's or
`Usage.input_tokens`. Each reader returns None for counts that are missing, all zero or invalid, so that such
a call is never taken to be free.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any

from digline.core.data import dump_models
from digline.core.errors import Problem, Refusal
from digline.core.fields import Mismatch, NotNegative, PositiveCount, Text, Validated, parameters
from digline.core.values import Usage
from digline.core.wording import join_names

Counts = Mapping[str, Any]

_LISTED_AS = {"bedrock": "aws"}
"""The providers that `genai-prices` knows by another name."""


@dataclass(frozen=True, slots=True)
class SummedUsage(Usage):
    """The sum of several requests' counts, which must not be priced as one long prompt."""

    requests: PositiveCount = field(kw_only=True)


def _make_usage(uncached: Any, output: Any, read: Any, written: Any, thinking: Any = None) -> Usage | None:
    """Builds a `Usage`, or returns None if the counts are missing, all zero or invalid.

    `uncached` is the input tokens that were neither read from the cache nor written to it.
    """
    try:
        usage = Usage(uncached, output, read or 0, written or 0, thinking)
    except Refusal:
        return None
    return usage if usage.total_tokens else None


def read_chat_usage(counts: Counts) -> Usage | None:
    return _read_openai_usage(counts, "prompt_tokens", "completion_tokens")


def read_responses_usage(counts: Counts) -> Usage | None:
    return _read_openai_usage(counts, "input_tokens", "output_tokens")


def _read_openai_usage(counts: Counts, prompt_key: str, output_key: str) -> Usage | None:
    prompt = counts.get(prompt_key)
    output = counts.get(output_key)
    if not isinstance(prompt, int) or not isinstance(output, int):
        return None
    cache = counts.get(f"{prompt_key}_details") or {}
    read = cache.get("cached_tokens") or 0
    written = cache.get("cache_write_tokens") or 0
    thinking = (counts.get(f"{output_key}_details") or {}).get("reasoning_tokens")
    # Some compatible services count reasoning on top of the output. Gemini shows it in the total alone.
    if thinking and thinking > output:
        output += thinking
    total = counts.get("total_tokens")
    if isinstance(total, int):
        output = max(output, total - prompt)
    return _make_usage(prompt - read - written, output, read, written, thinking)


def read_anthropic_usage(counts: Counts) -> Usage | None:
    return _make_usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        counts.get("cache_read_input_tokens"),
        counts.get("cache_creation_input_tokens"),
        (counts.get("output_tokens_details") or {}).get("thinking_tokens"),
    )


def read_bedrock_usage(counts: Counts) -> Usage | None:
    keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    return _make_usage(*map(counts.get, keys))


def _read_pydantic_ai_usage(counts: Counts) -> Usage | None:
    read = counts.get("cache_read_tokens", 0)
    written = counts.get("cache_write_tokens", 0)
    uncached = counts.get("input_tokens", 0) - read - written
    thinking = counts.get("output_reasoning_tokens") or None  # It is 0 also where none was reported.
    usage = _make_usage(uncached, counts.get("output_tokens", 0), read, written, thinking)
    if usage is None or counts.get("requests", 1) <= 1:
        return usage
    return SummedUsage(**asdict(usage), requests=counts["requests"])


def _read_langchain_usage(counts: Counts) -> Usage | None:
    cache = counts.get("input_token_details") or {}
    read = cache.get("cache_read") or 0
    written = cache.get("cache_creation") or 0
    thinking = (counts.get("output_token_details") or {}).get("reasoning")
    uncached = counts.get("input_tokens", 0) - read - written
    return _make_usage(uncached, counts.get("output_tokens"), read, written, thinking)


def _read_own_usage(counts: Counts) -> Usage | None:
    return _make_usage(*map(counts.get, parameters(Usage)))


# Several shapes share `input_tokens`, so each is told by other keys. The first that matches is read.
_READERS: dict[tuple[str, ...], Callable[[Counts], Usage | None]] = {
    ("prompt_tokens",): read_chat_usage,
    ("inputTokens",): read_bedrock_usage,
    ("cache_read_input_tokens", "cache_creation_input_tokens", "service_tier"): read_anthropic_usage,
    ("input_tokens_details",): read_responses_usage,
    ("input_token_details", "output_token_details"): _read_langchain_usage,
    ("details", "requests", "output_reasoning_tokens"): _read_pydantic_ai_usage,
}
_UNCACHED_KEYS = {"input_tokens", "output_tokens", "output_tokens_details", "total_tokens"}


def read_usage(value: object) -> Usage | None:
    """Reads a `Usage`, or any known shape as an object or a table. Raises `Mismatch`."""
    if value is None or isinstance(value, Usage):
        return value
    counts = dump_models(value)
    if not isinstance(counts, Mapping):
        raise Mismatch
    if counts.get("unmeasured_requests"):  # pydantic-ai's counts are then only a lower bound.
        return None
    try:
        usage = _choose_reader(counts)(counts)
    except (TypeError, AttributeError, Refusal):
        usage = None
    if usage is None:
        for key, count in counts.items():
            if str(key).lower().endswith("tokens") and count:
                raise Mismatch("counts that are incomplete, are not whole numbers or do not add up")
    return usage


def _choose_reader(counts: Counts) -> Callable[[Counts], Usage | None]:
    for keys, reader in _READERS.items():
        if any(key in counts for key in keys):
            return reader
    if counts.keys() <= parameters(Usage).keys():
        return _read_own_usage
    if counts.keys() <= _UNCACHED_KEYS:
        return read_responses_usage
    # An unknown key may count cached tokens, by a convention that cannot be guessed.
    raise Mismatch(f"a table of an unknown shape, with {join_names(map(str, counts))}")


class UnknownPrice(Refusal, LookupError):
    """The model has no declared or listed price. It is never taken to be free."""


class NoPriceList(UnknownPrice):
    """`genai-prices` is not installed."""


@dataclass(frozen=True, slots=True)
class ModelPrice(Validated):
    """USD per million tokens. Without a rate of their own, cached tokens cost what input does."""

    input_per_mtok: NotNegative
    output_per_mtok: NotNegative
    cache_read_per_mtok: NotNegative | None = None
    cache_write_per_mtok: NotNegative | None = None

    def cost(self, usage: Usage) -> float:
        read_rate = self.input_per_mtok if self.cache_read_per_mtok is None else self.cache_read_per_mtok
        write_rate = self.input_per_mtok if self.cache_write_per_mtok is None else self.cache_write_per_mtok
        costs = (
            usage.input_tokens * self.input_per_mtok,
            usage.output_tokens * self.output_per_mtok,
            usage.cache_read_tokens * read_rate,
            usage.cache_write_tokens * write_rate,
        )
        return sum(costs) / 1e6

    def rates(self) -> dict[str, float]:
        return {key: float(rate) for key, rate in asdict(self).items() if rate is not None}


@dataclass(frozen=True, slots=True)
class Pricing(Validated):
    """Prices by model, on top of the list that `genai-prices` keeps for the provider `listed_as`."""

    prices: Mapping[str, ModelPrice] = field(default_factory=dict)
    _: KW_ONLY
    listed_as: Text | None = None

    def override(self, model: str, price: ModelPrice) -> "Pricing":
        """Returns a copy in which this model has this price."""
        return replace(self, prices={**self.prices, model: price})

    def cost(self, model: str, usage: Usage) -> float:
        return self.price(model, usage).cost(usage)

    def price(self, model: str, usage: Usage | None = None) -> ModelPrice:
        """Returns today's rates. `usage` matters where the list charges more for a long prompt."""
        price = self.prices.get(model)
        if price is None and self.listed_as:
            price = _look_up(self.listed_as, model, usage)
        if price is None:
            message = (
                f"no price is known for the model `{model}`, and no model counts as free. Check its name, or "
                "declare USD per million tokens in a `[target.pricing]` table with `input_per_mtok` and "
                "`output_per_mtok` (zeros for a model that you host). In Python, use `Pricing.override`."
            )
            raise UnknownPrice(Problem(message, "pricing"))
        return price


def price_usage(provider: str | None, model: str, usage: Usage) -> float:
    """Returns what the usage costs in USD at list prices. Raises `UnknownPrice`, whose fix the caller adds.

    Without a provider, the model's name decides whose list is read.
    """
    listed_as = _LISTED_AS.get(provider, provider) if provider else provider
    price = _look_up(listed_as, model, usage)
    if price is None:
        name = f"{provider}/{model}" if provider else model
        message = f"no price is known for the model `{name}`, and no model counts as free."
        raise UnknownPrice(Problem(message, "pricing"))
    return price.cost(usage)


def find_list_price(provider: str, model: str, usage: Usage | None) -> ModelPrice | None:
    """Returns the list price of a model that a service names, which may be another provider's, or None."""
    prefix, _, rest = model.partition("/")
    try:
        if rest:
            return _look_up(_LISTED_AS.get(prefix, prefix), rest, usage)
        return _look_up(provider, model, usage) or _look_up(None, model, usage)
    except NoPriceList:
        return None


def _look_up(provider: str | None, model: str, usage: Usage | None) -> ModelPrice | None:
    try:
        import genai_prices
    except ImportError:
        message = f"pricing `{model}` needs the price list: run `pip install genai-prices`."
        raise NoPriceList(Problem(message, "pricing")) from None
    try:
        listed = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider).model_price
    except LookupError:
        return None
    if listed.input_mtok is not None and "embed" in model and usage and not usage.output_tokens:
        # An embedding model writes no tokens, so the list has no rate for them.
        return ModelPrice(_choose_rate(listed.input_mtok, usage.total_tokens), 0)
    if listed.input_mtok is None or listed.output_mtok is None:
        return None  # Billed by the second or the image, so its tokens would seem free.
    prompt_tokens = usage.total_tokens - usage.output_tokens if usage else 0
    if isinstance(usage, SummedUsage):
        prompt_tokens //= usage.requests
    return ModelPrice(
        _choose_rate(listed.input_mtok, prompt_tokens),
        _choose_rate(listed.output_mtok, prompt_tokens),
        _choose_rate(listed.cache_read_mtok, prompt_tokens),
        _choose_rate(listed.cache_write_mtok, prompt_tokens),
    )


def _choose_rate(listed: Any, prompt_tokens: int) -> Any:
    """Returns a flat rate, or that of the highest tier that the prompt reaches, or None if none is listed.

    A tier's rate applies to the whole request.
    """
    if listed is None:
        return None
    if not hasattr(listed, "tiers"):
        return float(listed)
    rate = listed.base
    for tier in listed.tiers:
        if prompt_tokens > tier.start:
            rate = tier.price
    return float(rate)
