import sys

import genai_prices
import pytest

from digline.core.errors import Refusal
from digline.core.values import Usage
from digline.targets import ModelPrice, Pricing

USAGE = Usage(1_000_000, 100_000, 2_000_000, 500_000, thinking_tokens=60_000)


def test_each_kind_of_token_is_billed_once_at_its_own_rate():
    assert Pricing({"m": ModelPrice(2, 10, 0.5, 4)}).cost("m", USAGE) == 2 + 1 + 1 + 2


def test_cached_tokens_without_a_rate_cost_what_input_does():
    assert Pricing({"m": ModelPrice(2, 10)}).cost("m", USAGE) == 2 + 1 + 4 + 1
    assert Pricing({"m": ModelPrice(2, 10, 0, 0)}).cost("m", USAGE) == 2 + 1


@pytest.mark.parametrize("scale", [1, 1000], ids=["short prompt", "long prompt"])
@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-haiku-4-5"),
        ("anthropic", "claude-sonnet-5"),
        ("openai", "gpt-5.6-sol"),
        ("aws", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
    ],
)
def test_list_prices_agree_with_the_library_s_own_sums(provider, model, scale):
    inclusive = genai_prices.Usage(
        input_tokens=900 * scale,
        cache_read_tokens=600 * scale,
        cache_write_tokens=100 * scale,
        output_tokens=40,
    )
    expected = float(genai_prices.calc_price(inclusive, model, provider_id=provider).total_price)
    usage = Usage(200 * scale, 40, 600 * scale, 100 * scale)
    assert Pricing(listed_as=provider).cost(model, usage) == pytest.approx(expected)


def test_an_override_wins_and_leaves_the_original_alone():
    listed = Pricing(listed_as="anthropic")
    hosted = listed.override("claude-haiku-4-5", ModelPrice(0, 0, 0, 0))
    assert hosted.cost("claude-haiku-4-5", USAGE) == 0
    assert listed.cost("claude-haiku-4-5", USAGE) > 0
    assert hosted.cost("claude-sonnet-5", USAGE) == listed.cost("claude-sonnet-5", USAGE)


@pytest.mark.parametrize("model", ["tern-2", "whisper-1"])
def test_a_model_without_token_prices_is_never_free(model):
    with pytest.raises(Refusal, match=rf"`{model}`.*\[target\.pricing\].*input_per_mtok"):
        Pricing(listed_as="openai").cost(model, USAGE)


def test_a_declared_price_needs_no_price_list(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    pricing = Pricing(listed_as="openai").override("m", ModelPrice(1, 1))
    assert pricing.cost("m", Usage(500_000, 500_000)) == 1
    with pytest.raises(Refusal, match="pip install genai-prices"):
        pricing.cost("gpt-5.6-sol", USAGE)


@pytest.mark.parametrize("rate", [-1, "2", float("nan"), True])
def test_a_rate_is_a_number_of_zero_or_more(rate):
    with pytest.raises(Refusal, match="`input_per_mtok` takes a number of 0 or more"):
        ModelPrice(rate, 1)
