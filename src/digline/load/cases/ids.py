"""Gives a readable id to each case that its file does not name.

An id is the start of the question and a digest of what the target is given: variables, context and turns.
Baselines are kept by id, so a change to the result of anything here would orphan users' cases. The one
exception is an id that would spell personal data or a secret: it is only a digest.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from digline._util.hidden_ids import make_opaque, note_derived
from digline.checks.aggregates import Classification
from digline.checks.pii import PiiAbsent
from digline.core.data import to_json
from digline.core.digest import canonical, digest
from digline.core.errors import Refusal
from digline.core.fields import set_fields
from digline.load.cases.columns import fold_name
from digline.run.case import Case
from digline.run.masking import Masker, list_texts, mask_cards
from digline.run.suite import Suite

PENDING_ID = "case"
"""The `id` and the `derived_id` of a case until `assign_ids` has seen it."""

_MOST_CHARACTERS = 40
_SHORT_DIGEST, _LONG_DIGEST = 4, 10
# Not `columns.QUESTION_NAMES`, which is free to grow.
_QUESTIONS = ("question", "userinput", "input", "inputs", "query", "prompt", "text", "message", "q")
_QUESTION_ENDINGS = ("question", "input", "query", "prompt", "message")


def assign_ids(cases: Sequence[Case], expected_source: str) -> list[list[int]]:
    """Sets the id of each new case that has none. A repeat gets `-2`, `-3` and so on, in the file's order.

    `expected_source` is the path that `expected` is mapped from, if any. Returns the indexes of each group
    of repeats.
    """
    written = {case.id for case in cases if not case.has_derived_id}
    parent = None
    if "." in expected_source:
        parent = fold_name(expected_source.partition(".")[0])
    counts: Counter[str] = Counter()
    groups: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        if not case.has_derived_id:
            continue
        base = _derive_id(case, parent)
        groups.setdefault(base, []).append(index)
        name = None
        while name is None or name in written:
            counts[base] += 1
            name = base if counts[base] == 1 else f"{base}-{counts[base]}"
        _set_id(case, name)
    conceal_ids(cases, Masker([PiiAbsent()]))
    note_derived(case.id for case in cases if case.has_derived_id)
    return [group for group in groups.values() if len(group) > 1]


def conceal_ids(cases: Iterable[Case], masker: Masker) -> None:
    """Leaves only a digest of each derived id that spells any part of what the masker takes out."""
    for case in cases:
        if not case.has_derived_id:
            continue
        words = re.sub(r"-[0-9a-f]{4,10}(-\d{1,3})?$", "", case.id)
        for text in list_texts([case.vars, case.turns, case.context, case.user and case.user.goal]):
            text = _normalize(text)
            if _slugify(text).startswith(words) and not _slugify(masker.whole_text(text)).startswith(words):
                _set_id(case, make_opaque(case.id))
                break


def refuse_cards_in_names(suite: Suite, file: str) -> None:
    """Raises `Refusal` for a card's number in a name, since names are stored and shown as they are."""
    has_classes = any(isinstance(check, Classification) for check in suite.run_assertions)
    names = {}
    for number, case in enumerate(suite.cases, 1):
        written = [("group", case.group), *(("tag", tag) for tag in case.tags)]
        if not case.has_derived_id:
            written.append(("id", case.id))
        if has_classes:
            written.append(("class", case.expected))
        for kind, name in written:
            if isinstance(name, str):
                names[kind, name] = number
    cards = [(kind, name) for kind, name in names if mask_cards(name) != name]
    if not cards:
        return
    # One serial number in ten passes a card's checksum. The others of its form show what it is.
    serials = {(kind, re.sub(r"\d", "0", name)) for kind, name in names.keys() - cards}
    for kind, name in cards:
        if (kind, re.sub(r"\d", "0", name)) not in serials:
            raise Refusal(
                f"{file}: the {kind} `{mask_cards(name)}` of case {names[kind, name]} has a payment card's "
                "number, which the baseline would hold. Rename it; the last four digits may stay."
            )


def describe_question(variables: Mapping[str, Any], turns: Sequence[Any]) -> str:
    """Returns a text that is the same for two cases that ask the same, but for spacing and capitals."""
    asked = _normalize([dict(sorted(variables.items())), turns])
    names = [*asked[0]]
    return repr([names, [" ".join(text.casefold().split()) for text in _find_texts(asked)]])


def _set_id(case: Case, name: str) -> None:
    # Nobody else holds the case yet, and a copy would validate it a second time.
    set_fields(case, id=name, derived_id=name)


def _derive_id(case: Case, parent: str | None) -> str:
    variables = _select_variables(case, parent)
    turns = [_normalize(getattr(turn, "content", turn)) for turn in case.turns]
    if case.user:
        turns.append(_normalize(case.user.goal))
    inputs = [variables, _normalize(case.context), turns]
    question = turns[-1:] or _find_named_question(variables) or variables or inputs
    if isinstance(question, list) and isinstance(question[-1], dict) and "content" in question[-1]:
        question = question[-1]["content"]
    words = _slugify(_choose_text(question))
    start = words
    if len(words) > _MOST_CHARACTERS:
        whole_words = words[: _MOST_CHARACTERS + 1].rsplit("-", 1)[0]
        start = whole_words[:_MOST_CHARACTERS]
    # Where the words leave something out, thousands of cases may share them, and four digits would collide.
    says_all = words and start == words and len(list(_find_texts(inputs))) == 1
    digits = _SHORT_DIGEST if says_all else _LONG_DIGEST
    return f"{start or PENDING_ID}-{digest(inputs)[:digits]}"


def _select_variables(case: Case, parent: str | None) -> dict[str, Any]:
    """Returns the variables that go into the id.

    `parent` is the object that `expected` is taken from. Its other members belong to the reference answer
    and are left out, unless the question is among them.
    """
    own = {}
    for name, value in case.vars.items():
        # The others belong to another tool, such as promptfoo's `__expected`.
        if not name.startswith("_") and name != "assert":
            own[name] = value
    variables: dict[str, Any] = _normalize(own)
    outside = {name: value for name, value in variables.items() if name.partition(".")[0] != parent}
    if not parent or case.is_conversation or "output" in parent or _find_named_question(outside):
        return outside
    if _find_named_question(variables) or not outside:
        return variables
    return outside


def _find_named_question(value: Any) -> Any:
    """Returns the value under a question's name, at any depth, or None."""
    if not isinstance(value, dict):
        return None
    names = [name for name in _QUESTIONS if name in value]
    if not names:
        names = sorted(name for name in value if name.endswith(_QUESTION_ENDINGS))
    if names:
        return _find_named_question(value[names[0]]) or value[names[0]]
    for member in value.values():
        if question := _find_named_question(member):
            return question
    return None


def _choose_text(question: Any) -> str:
    """Returns the first text that has a letter, since a row's number may come before its question."""
    texts = list(_find_texts(question))
    for text in texts:
        if any(map(str.isalpha, text)):
            return text
    return texts[0] if texts else ""


def _normalize(value: Any) -> Any:
    """Returns a value as every format gives it: scalars as text, names folded, and nothing that is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip().replace("\r\n", "\n"))
    if isinstance(value, Mapping):
        members = {}
        for key, member in value.items():
            if kept := _normalize(member):
                members[fold_name(key)] = kept
        return members
    if isinstance(value, list | tuple):
        return [_normalize(item) for item in value]
    return "" if value is None else to_json(canonical(value))


def _find_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        return
    members = value.values() if isinstance(value, dict) else value
    for member in members:
        yield from _find_texts(member)


def _slugify(text: str) -> str:
    """Returns the first words in lower case, joined by hyphens. It stops once they are too long for an id."""
    kept = ""
    letters = 0
    for character in text.lower().replace("'", "").replace("’", ""):
        # Many scripts spell with combining marks.
        if character.isalnum() or unicodedata.category(character) in ("Mn", "Mc"):
            kept += character
            letters += 1
        else:
            kept += " "
        if letters > _MOST_CHARACTERS:
            break
    return "-".join(kept.split())
