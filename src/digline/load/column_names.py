"""The names that other tools and teams give their columns, and the mapping that those names suggest.

The names serve to find a table's header and to word a refusal. No value is ever mapped because of them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any

# In each list the likeliest comes first. They are spelt as `fold_name` returns them.
QUESTION_NAMES = (
    "question", "userinput", "input", "inputs", "query", "prompt", "text", "message", "utterance", "stem",
    "q",
)  # fmt: skip
_ALIASES = {
    "id": ("name", "caseid", "testid", "taskid", "questionid", "qid", "uid", "uuid", "idx"),
    "expected": (
        "expectedoutput", "expectedanswer", "expectedresponse", "expectedresult", "reference",
        "referenceanswer", "referenceoutputs", "groundtruth", "ideal", "target", "bestanswer",
        "correctanswer", "goldanswer", "gold", "answerkey", "answer", "answers", "outputs",
    ),
    "context": ("referencecontexts", "retrievalcontext", "retrievedcontexts", "contexts"),
    "group": ("category",),
}  # fmt: skip
_EARLIER_ANSWERS = ("actualoutput", "actualanswer", "actualresponse", "actualresult")
# A lone letter may well be a cell's value, so it marks no header.
KNOWN_NAMES = frozenset(QUESTION_NAMES).union(*_ALIASES.values()) - {"q"}

PROMPTFOO_NOT_RUN = "holds promptfoo's assertions, which are not run. Write them as checks."


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """Returns a name without letter case or word breaks, so that `Order ID` equals `orderId`."""
    return to_snake_case(name).replace("_", "")


def to_snake_case(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.lower())


def is_promptfoo_assertion(name: str) -> bool:
    return bool(re.fullmatch(r"__expected\d*", name, re.IGNORECASE))


def suggest_columns(records: Sequence[Mapping[str, Any]], variables: Set[str]) -> dict[str, str]:
    """Returns the mapping that these records probably need. The target reads `variables`, so they stay."""
    values: dict[str, list[Any]] = {}
    for record in records:
        for key, value in record.items():
            if value not in (None, "", [], {}):
                values.setdefault(key, []).append(value)
    present, read = (
        {fold_name(key) for key in values if not key.startswith("_")},
        set(map(fold_name, variables)),
    )
    free = {fold_name(key): key for key in values if fold_name(key) not in read}
    columns = {}
    if "inputs" in free and all(isinstance(each, dict) for each in values[free["inputs"]]):
        columns["vars"] = free.pop("inputs")
    elif chat := next((key for key in free.values() if _is_chat(key, values[key])), None):
        columns["turns"] = free.pop(fold_name(chat))
    elif len(missing := [name for name in variables if fold_name(name) not in present]) == 1:
        for key in _select(QUESTION_NAMES, free)[:1]:
            columns[f"vars.{missing[0]}"] = _find_text_path(key, values[key], QUESTION_NAMES)
    for field, aliases in _ALIASES.items():
        keys = [key for key in _select(aliases, free) if field != "id" or _are_ids(values[key], len(records))]
        if keys and field not in present:
            is_wrapped = fold_name(keys[0]).endswith("outputs")
            columns[field] = _find_text_path(keys[0], values[keys[0]], aliases) if is_wrapped else keys[0]
    columns |= _suggest_metadata(records, read)
    return {name: source for name, source in columns.items() if name not in present}


def _suggest_metadata(records: Sequence[Mapping[str, Any]], read: Set[str]) -> dict[str, str]:
    """Maps earlier answers, which as variables would change a derived id whenever they are recorded anew."""
    keys = {fold_name(key): key for record in records for key in record if fold_name(key) not in read}
    return {f"metadata.{to_snake_case(key)}": key for key in _select(_EARLIER_ANSWERS, keys)}


def _select(names: Iterable[str], keys: Mapping[str, str]) -> list[str]:
    return [keys[name] for name in names if name in keys]


def _are_ids(values: Sequence[Any], count: int) -> bool:
    return all(isinstance(each, str | int) for each in values) and len(set(values)) == count


def _is_chat(key: str, values: Sequence[Any]) -> bool:
    """Whether a key holds messages, in some record at least, that are not the expected answer."""
    if fold_name(key) in ("expected", *_ALIASES["expected"]):
        return False
    firsts = (each[0] for each in values if isinstance(each, list))
    return any(isinstance(first, dict) and {"role", "content"} <= first.keys() for first in firsts)


def _find_text_path(key: str, values: Sequence[Any], names: Iterable[str]) -> str:
    """Returns the key, or for objects the path to their only member, or to one with a likely name."""
    if not all(isinstance(each, dict) for each in values):
        return key
    members = {fold_name(name): name for each in values for name in each}
    inner = list(members.values()) if len(members) == 1 else _select(names, members)
    return f"{key}.{inner[0]}" if inner else key
