"""Builds the phrases that many messages share."""

from collections.abc import Container, Iterable, Mapping


def pluralize(number: int, noun: str, plural: str | None = None) -> str:
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def join_names(items: Iterable[object], most: int = 10) -> str:
    names = [f"`{item}`" for item in items]
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def find_near_miss(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    from difflib import get_close_matches  # Only a mistake needs it.

    by_folded = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def suggest_near_miss(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Returns the question that offers the near miss, if there is one."""
    if near_miss := find_near_miss(word, known, cutoff):
        return f"Did you mean `{near_miss}`?"
    return None


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns the sentence that follows an unknown name: the near miss, or else the choices."""
    choices = list(known)
    if not choices:
        return "There is none to choose from."
    return suggest_near_miss(word, choices) or f"Choose from {join_names(choices, most=40)}."


def make_unique(name: str, taken: Container[str]) -> str:
    """Returns the name, or else the first of `name-2`, `name-3`, ... that is free."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def format_dollars(usd: float) -> str:
    if usd >= 1 or usd == 0:
        return f"${usd:,.2f}"
    if usd >= 0.001:
        return f"${usd:.4f}"
    return f"${usd:.6f}"


def format_milliseconds(amount: float) -> str:
    if amount >= 10:
        return f"{amount:,.0f} ms"
    return f"{amount:.2f} ms"


def shorten(text: str, most: int = 60) -> str:
    if len(text) <= most:
        return text
    return text[: most - 1] + "…"


def describe(value: object) -> str:
    """Names a value as someone who wrote it in a file would: `the text "0.02"`."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'the text "{shorten(value)}"' if value else "empty text"
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    if isinstance(value, int | float):
        return f"the number {value}"
    if isinstance(value, Mapping):
        return "a table"
    if isinstance(value, list | tuple):
        return "a list" if value else "an empty list"
    if isinstance(value, type):
        return f"the class `{value.__name__}` itself"
    return f"a value of type `{type(value).__name__}`"
