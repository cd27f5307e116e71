"""Gives a readable id to each case that its file does not name.

An id is the start of the question and a digest of what the target is given: variables, context and turns.
Baselines are kept by id, so a change to the result of anything here would orphan users' cases.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from digline.core.digest import canonical, digest
from digline.core.jsontext import to_json
from digline.load.column_names import fold_name
from digline.run.case import Case

PENDING_ID = "case"
"""The `id` and the `derived_id` of a case until `assign_ids` has seen it."""

_MOST_CHARACTERS = 40
_SHORT_DIGEST, _LONG_DIGEST = 4, 10
# Not the list in `column_names`, which is free to grow.
_QUESTIONS = ("question", "userinput", "input", "inputs", "query", "prompt", "text", "message")


def assign_ids(cases: Sequence[Case]) -> None:
    """Sets the id of each new case that has none. A repeat gets `-2`, `-3` and so on, in the file's order."""
    written = {case.id for case in cases if not case.has_derived_id}
    seen: Counter[str] = Counter()
    for case in cases:
        if case.has_derived_id:
            base, name = _derive_id(case), None
            while name is None or name in written:
                seen[base] += 1
                name = base if seen[base] == 1 else f"{base}-{seen[base]}"
            # Nobody else holds the case yet, and a copy would validate it a second time.
            object.__setattr__(case, "id", name)
            object.__setattr__(case, "derived_id", name)


def _derive_id(case: Case) -> str:
    # A leading underscore marks another tool's own column, such as promptfoo's `__expected`.
    variables = _normalize({name: value for name, value in case.vars.items() if not name.startswith("_")})
    turns = [_normalize(getattr(turn, "content", turn)) for turn in case.turns]
    inputs = [variables, _normalize(case.context), turns]
    likely = [variables[name] for name in _QUESTIONS if name in variables]
    texts = list(_find_texts(turns[-1:] or likely[:1] or variables or inputs))
    words = _spell(max(sorted(texts), key=len, default=""))
    start = words if len(words) <= _MOST_CHARACTERS else words[: _MOST_CHARACTERS + 1].rsplit("-", 1)[0]
    start = start[:_MOST_CHARACTERS]
    # Where the words leave something out, thousands of cases may share them, and four digits would collide.
    says_all = words and start == words and sum(1 for _ in _find_texts(inputs)) == 1
    return f"{start or PENDING_ID}-{digest(inputs)[: _SHORT_DIGEST if says_all else _LONG_DIGEST]}"


def _normalize(value: Any) -> Any:
    """Returns a value as every format gives it: scalars as text, names folded, and nothing that is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip().replace("\r\n", "\n"))
    if isinstance(value, Mapping):
        return {fold_name(key): kept for key in sorted(value) if (kept := _normalize(value[key]))}
    if isinstance(value, list | tuple):
        return [_normalize(each) for each in value]
    return "" if value is None else to_json(canonical(value))


def _find_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    else:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _find_texts(each)


def _spell(text: str) -> str:
    """Returns the words in lower case, joined by hyphens. Marks stay, since many scripts spell with them."""
    kept = (
        each if each.isalnum() or unicodedata.category(each) in ("Mn", "Mc") else " "
        for each in text.lower().replace("'", "").replace("’", "")
    )
    words, length = [], 0
    for character in kept:
        words.append(character)
        if (length := length + (character != " ")) > _MOST_CHARACTERS:
            break
    return "-".join("".join(words).split())
