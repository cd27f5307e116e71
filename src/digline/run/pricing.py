"""What a model's tokens cost: prices that a suite declares, and list prices from `genai-prices`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any

from digline.core.errors import Problem, Refusal
from digline.core.fields import NotNegative, Text, Validated
from digline.core.values import Usage
from digline.run.usage import SummedUsage

_LISTED_AS = {"bedrock": "aws"}
"""The providers that `genai-prices` knows by another name."""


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
        billed = (
            (usage.input_tokens, self.input_per_mtok),
            (usage.output_tokens, self.output_per_mtok),
            (usage.cache_read_tokens, self.cache_read_per_mtok),
            (usage.cache_write_tokens, self.cache_write_per_mtok),
        )
        return sum(count * (self.input_per_mtok if rate is None else rate) for count, rate in billed) / 1e6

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
        price = self.prices.get(model) or (self.listed_as and _look_up(self.listed_as, model, usage))
        if not price:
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
    price = _look_up(provider and _LISTED_AS.get(provider, provider), model, usage)
    if price is None:
        name = f"{provider}/{model}" if provider else model
        message = f"no price is known for the model `{name}`, and no model counts as free."
        raise UnknownPrice(Problem(message, "pricing"))
    return price.cost(usage)


def find_list_price(provider: str, model: str, usage: Usage | None) -> ModelPrice | None:
    """Returns the list price of a model that a service names, which may be another provider's, or None."""
    prefix, _, rest = model.partition("/")
    places = [(_LISTED_AS.get(prefix, prefix), rest)] if rest else [(provider, model), (None, model)]
    try:
        return next(filter(None, (_look_up(*place, usage) for place in places)), None)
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
        return ModelPrice(_choose_rate(listed.input_mtok, usage.total_tokens), 0)
    if listed.input_mtok is None or listed.output_mtok is None:
        return None  # Billed by the second or the image, so its tokens would seem free.
    prompt_tokens = usage.total_tokens - usage.output_tokens if usage else 0
    if isinstance(usage, SummedUsage):
        prompt_tokens //= usage.requests
    rates = (listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok)
    chosen: list[Any] = [None if each is None else _choose_rate(each, prompt_tokens) for each in rates]
    return ModelPrice(*chosen)


def _choose_rate(listed: Any, prompt_tokens: int) -> float:
    """Returns a flat rate, or that of the highest tier that the prompt reaches.

    A tier's rate applies to the whole request.
    """
    if not hasattr(listed, "tiers"):
        return float(listed)
    reached = [tier.price for tier in listed.tiers if prompt_tokens > tier.start]
    return float(reached[-1] if reached else listed.base)
