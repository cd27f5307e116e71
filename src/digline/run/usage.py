"""Reads token counts as providers and frameworks report them.

They differ on whether the input count includes cached tokens. Most do, but not Anthropic's, Bedrock's or
`Usage.input_tokens`. Each reader returns None for counts that are missing, all zero or invalid, so that such
a call is never taken to be free.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from digline.core.data import dump_models
from digline.core.errors import Refusal
from digline.core.fields import Mismatch, PositiveCount, parameters
from digline.core.values import Usage
from digline.core.wording import join_names

Counts = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class SummedUsage(Usage):
    """The sum of several requests' counts, which must not be priced as one long prompt."""

    requests: PositiveCount = field(kw_only=True)


def make_usage(uncached: Any, output: Any, read: Any, written: Any, thinking: Any = None) -> Usage | None:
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
    prompt, output = counts.get(prompt_key), counts.get(output_key)
    if not isinstance(prompt, int) or not isinstance(output, int):
        return None
    cache = counts.get(f"{prompt_key}_details") or {}
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    thinking = (counts.get(f"{output_key}_details") or {}).get("reasoning_tokens")
    # Some compatible services count reasoning on top of the output. Gemini shows it in the total alone.
    if thinking and thinking > output:
        output += thinking
    if isinstance(total := counts.get("total_tokens"), int):
        output = max(output, total - prompt)
    return make_usage(prompt - read - written, output, read, written, thinking)


def read_anthropic_usage(counts: Counts) -> Usage | None:
    return make_usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        counts.get("cache_read_input_tokens"),
        counts.get("cache_creation_input_tokens"),
        (counts.get("output_tokens_details") or {}).get("thinking_tokens"),
    )


def read_bedrock_usage(counts: Counts) -> Usage | None:
    keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    return make_usage(*map(counts.get, keys))


def _read_pydantic_ai_usage(counts: Counts) -> Usage | None:
    read, written = counts.get("cache_read_tokens", 0), counts.get("cache_write_tokens", 0)
    uncached = counts.get("input_tokens", 0) - read - written
    thinking = counts.get("output_reasoning_tokens") or None  # It is 0 also where none was reported.
    usage = make_usage(uncached, counts.get("output_tokens", 0), read, written, thinking)
    if usage is None or counts.get("requests", 1) <= 1:
        return usage
    return SummedUsage(*(getattr(usage, each.name) for each in fields(Usage)), requests=counts["requests"])


def _read_langchain_usage(counts: Counts) -> Usage | None:
    cache, output = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    read, written = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
    uncached = counts.get("input_tokens", 0) - read - written
    return make_usage(uncached, counts.get("output_tokens"), read, written, output.get("reasoning"))


def _read_own_usage(counts: Counts) -> Usage | None:
    return make_usage(*map(counts.get, parameters(Usage)))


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
    if usage is None and any(count for key, count in counts.items() if str(key).lower().endswith("tokens")):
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
