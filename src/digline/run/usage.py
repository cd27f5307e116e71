"""Token counts as providers and frameworks report them, and what they cost.

They differ on whether the input count includes cached tokens. Most do, but not Anthropic's, Bedrock's or
`Usage.input_tokens`. Each reader returns None for counts that are missing, all zero or invalid, so that such
a call is never taken to be free.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from decimal import Decimal
from functools import reduce
from operator import add
from typing import Any

from digline.core.data import dump_models
from digline.core.errors import Problem, Refusal
from digline.core.fields import Mismatch, NotNegative, PositiveCount, Text, Validated, is_amount, parameters
from digline.core.values import Usage
from digline.core.wording import join_names

Counts = Mapping[str, Any]

_LISTED_AS = {"bedrock": "aws"}
"""The providers that `genai-prices` knows by another name."""
_STANDARD_TERMS = ("", "default", "standard", "auto", "on_demand")
_DECIMAL = re.compile(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class BilledUsage(Usage):
    """Counts, with what else the provider said that bears on their cost. Only the counts are stored."""

    requests: PositiveCount = 1
    """How many were summed, since they must not be priced as one long prompt."""
    cost_usd: float | None = None
    """What it says that it charged."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """A service tier or a speed other than the standard, as the price list names it."""
    parts: Any = ()
    """Each request's counts, after its model if that is another than was asked."""


def read_cost(value: Any) -> Any:
    """Returns a `Decimal` or decimal text, in which money often comes, as a float, and all else as it is."""
    if isinstance(value, Decimal) or (isinstance(value, str) and _DECIMAL.fullmatch(value)):
        return float(value)
    return value


def add_billing(
    usage: Usage | None, *, tier: object = None, requests: int = 1, **billing: Any
) -> Usage | None:
    """Returns the usage with these fields of a `BilledUsage`, unless they say nothing."""
    if isinstance(tier, str) and tier not in _STANDARD_TERMS:
        billing["terms"] = {"service_tier": tier}
    if requests > 1:
        billing["requests"] = requests
    billing = {key: value for key, value in billing.items() if value or value == 0}
    if usage is None or not billing:
        return usage
    if not isinstance(usage, BilledUsage):
        usage = BilledUsage(**asdict(usage))
    return replace(usage, **billing)


def _read_charge(counts: Counts) -> float | None:
    """Returns the cost that a gateway such as OpenRouter puts among the counts."""
    charges = [counts.get("cost")]
    if counts.get("is_byok"):  # The gateway then charges only its fee, and the model's provider the rest.
        charges.append((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    amounts = [read_cost(charge) for charge in charges]
    return sum(amounts) if all(map(is_amount, amounts)) else None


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
    usage = _make_usage(prompt - read - written, output, read, written, thinking)
    return add_billing(usage, cost_usd=_read_charge(counts))


def read_anthropic_usage(counts: Counts) -> Usage | None:
    # The counts at the top leave out some iterations that are billed, such as a compaction.
    iterations = counts.get("iterations") or ()
    fell_back = any(iteration.get("type") == "fallback_message" for iteration in iterations)
    parts = []
    for iteration in iterations:
        if part := _read_anthropic_counts(iteration):
            has_own_model = fell_back or iteration.get("type") != "message"
            parts.append((iteration.get("model") if has_own_model else None, part))
    usage = reduce(add, [part for _, part in parts]) if parts else _read_anthropic_counts(counts)
    terms = {}  # Its priority tier is capacity that was bought ahead, and has no rates of its own.
    if counts.get("service_tier") == "batch":
        terms["processing"] = "batch"
    if (counts.get("speed") or "") not in _STANDARD_TERMS:
        terms["speed"] = counts["speed"]
    return add_billing(usage, cost_usd=_read_charge(counts), terms=terms, parts=parts, requests=len(parts))


def _read_anthropic_counts(counts: Counts) -> Usage | None:
    keys = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached, output, read, written = map(counts.get, keys)
    thinking = (counts.get("output_tokens_details") or {}).get("thinking_tokens")
    return _make_usage(uncached, output, read, written, thinking)


def read_bedrock_usage(counts: Counts) -> Usage | None:
    keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    return _make_usage(*map(counts.get, keys))


def read_ai_sdk_usage(counts: Counts) -> Usage | None:
    prompt = counts.get("inputTokens")
    if not isinstance(prompt, int):
        return None
    cache = counts.get("inputTokenDetails") or {}
    read = cache.get("cacheReadTokens") or counts.get("cachedInputTokens") or 0
    written = cache.get("cacheWriteTokens") or 0
    thinking = (counts.get("outputTokenDetails") or counts).get("reasoningTokens") or None
    return _make_usage(prompt - read - written, counts.get("outputTokens"), read, written, thinking)


def _read_pydantic_ai_usage(counts: Counts) -> Usage | None:
    read = counts.get("cache_read_tokens", 0)
    written = counts.get("cache_write_tokens", 0)
    uncached = counts.get("input_tokens", 0) - read - written
    thinking = counts.get("output_reasoning_tokens") or None  # It is 0 also where none was reported.
    usage = _make_usage(uncached, counts.get("output_tokens", 0), read, written, thinking)
    return add_billing(usage, requests=counts.get("requests", 1))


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
    ("inputTokenDetails", "cachedInputTokens"): read_ai_sdk_usage,
    ("inputTokens",): read_bedrock_usage,
    ("cache_read_input_tokens", "cache_creation_input_tokens"): read_anthropic_usage,
    ("service_tier", "iterations"): read_anthropic_usage,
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

    def describe(self, *, is_declared: bool) -> dict[str, Any]:
        """Returns the rates and where they come from, for a response's metadata."""
        return {**self.rates(), "pricing": "declared" if is_declared else "list"}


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
    cost = find_cost(usage, _look_up(listed_as, model, usage))
    if cost is None:
        name = f"{provider}/{model}" if provider else model
        message = f"no price is known for the model `{name}`, and no model counts as free."
        raise UnknownPrice(Problem(message, "pricing"))
    return cost


def find_cost(usage: Usage | None, price: ModelPrice | None) -> float | None:
    """Returns what a call was billed: as its provider says, or else at this price. None if unknown."""
    if not isinstance(usage, BilledUsage):
        return price.cost(usage) if price and usage else None
    # A gateway may say 0 of a model whose price it lacks.
    if usage.cost_usd or price is None:
        return usage.cost_usd
    total = 0.0
    for model, part in usage.parts or [(None, usage)]:
        part_price = find_list_price("anthropic", model, part) if model else price
        if part_price is None:
            return None
        total += part_price.cost(part)
    return total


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
    terms = usage.terms if isinstance(usage, BilledUsage) else {}
    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(), model, provider_id=provider, price_context=terms
        )
    except LookupError:
        return None
    variants = found.model.price_variants or ()
    if terms and not any(variant.when.items() <= terms.items() for variant in variants):
        return None  # The list would give the standard rates.
    listed = found.model_price
    output_rate: Any = listed.output_mtok
    if "embed" in model and usage and not usage.output_tokens:
        output_rate = Decimal(0)  # An embedding model writes no tokens, so the list has no rate for them.
    if listed.input_mtok is None or output_rate is None:
        return None  # Billed by the second or the image, so its tokens would seem free.
    prompt_tokens = usage.total_tokens - usage.output_tokens if usage else 0
    if isinstance(usage, BilledUsage):
        prompt_tokens //= usage.requests
    rates = (listed.input_mtok, output_rate, listed.cache_read_mtok, listed.cache_write_mtok)
    return ModelPrice(*(_choose_rate(rate, prompt_tokens) for rate in rates))


def _choose_rate(listed: Any, prompt_tokens: int) -> Any:
    """Returns a flat rate, or that of the highest tier that the prompt reaches, or None if none is listed.

    A tier's rate applies to the whole request.
    """
    if listed is None:
        return None
    rate = getattr(listed, "base", listed)
    for tier in getattr(listed, "tiers", ()):
        if prompt_tokens > tier.start:
            rate = tier.price
    return float(rate)
