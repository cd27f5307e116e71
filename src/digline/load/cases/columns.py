"""Turns a row, or an object with any keys, into the record of a case, by the names of its columns.

The names serve to find a table's header and to word a refusal. No value is ever mapped because of them.

`columns` names the source of some fields, and those sources are used up. Of the keys that remain, one with a
field's name sets that field, `metadata.KEY` and `vars.KEY` set one key, and any other is a variable.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from digline.core.data import is_plain
from digline.load.cases.options import CASE_FORM, TABLE_FIELDS
from digline.load.locations import UNREADABLE, KeyPath, Location
from digline.load.syntax import decode_json, parse_json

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


_BOOLEANS = {"true": True, "false": False}
_TEXT_LISTS = ("context", "tags", "without")
_TAG_SEPARATOR = re.compile(r"[,;|\n]")
_LIST_START = re.compile(r"""\[\s*["'{\]]""")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_STRING_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})\s*+,?\s*+)++\]", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Slot:
    """The part of a case that a column sets."""

    field: str
    key: str | None = None
    """Set when the column fills one key of `vars` or `metadata`, not the whole field."""


class ColumnMapper:
    """Maps the records of one file. In a table (CSV or a sheet), every value is the text of a cell."""

    def __init__(self, columns: Mapping[str, str], variables: Set[str], is_table: bool, parse: bool) -> None:
        self._sources = {Slot(*name.split(".", 1)): source for name, source in columns.items()}
        self._variables, self._is_table, self._parse = variables, is_table, parse
        # Tables had a `tags` column before cases had that field.
        taken = {*columns, *(["tags"] if is_table else [])}
        self.fields = [name for name in CASE_FORM.rules if name not in taken]
        """The fields that a key can set by its name."""
        self.slots: dict[str, Slot] = {}
        """What each key that no mapping uses has set."""
        self.unmatched = dict(self._sources)
        """The mappings whose source no record has had so far."""

    def map(self, row: dict[str, Any], location: Location) -> dict[str, Any]:
        found = {slot: hit for slot, source in self._sources.items() if (hit := find_path(row, source))}
        for slot, source in self._sources.items():
            if slot not in found and "." in source and _report_broken_cell(row, source, location):
                self.unmatched.pop(slot, None)
        paths = [path for path, _ in found.values()]
        values = {}
        for slot, (path, value) in found.items():
            self.unmatched.pop(slot, None)
            # With `vars = "inputs"` and `expected = "inputs.answer"`, the answer is no variable.
            inner = [each[len(path) :] for each in paths if each[: len(path)] == path != each]
            values[slot] = _remove_paths(value, inner)
        for key, value in _remove_paths(row, paths).items():
            slot = self.slots.get(key) or self.slots.setdefault(key, self.find_slot(key))
            if slot not in values:
                values[slot] = value
            elif slot not in self._sources:
                location.report(f"two columns both set `{slot.key or slot.field}`. Rename or remove one.")
        return self._build_record(values, location)

    def find_slot(self, title: str) -> Slot:
        head, dot, key = (part.strip() for part in title.partition("."))
        field = to_snake_case(head)
        if field in self.fields and not dot:
            return Slot(field)
        if field == "metadata" and key:
            # A header whose `metadata` was capitalised has had its key capitalised too.
            return Slot(field, key if head == field else to_snake_case(key))
        return Slot("vars", self._match_variable(key if field == "vars" and key else title))

    def _match_variable(self, title: str) -> str:
        """Returns the variable's name as the target spells it, so that `Order ID` fills `{order_id}`."""
        if title in self._variables:
            return title
        matches = [name for name in self._variables if fold_name(name) == fold_name(title)]
        if len(matches) == 1:
            return matches[0]
        is_code = not self._is_table and title.isidentifier() and not title[0].isupper()
        return title if is_code else to_snake_case(title)

    def _build_record(self, values: Mapping[Slot, Any], location: Location) -> dict[str, Any]:
        record = {
            slot.field: self._convert(slot, value, location)
            for slot, value in values.items()
            if slot.key is None and not self._is_unset(slot.field, value)
        }
        for name in TABLE_FIELDS:
            if isinstance(record.get(name), dict):
                record[name] = dict(record[name])  # A YAML alias may share it with other cases.
        for slot, value in values.items():
            if slot.key is not None and isinstance(table := record.setdefault(slot.field, {}), dict):
                if slot.key in table and value not in (None, ""):
                    location.report(
                        f"`{slot.key}` is set by its own column and by `{slot.field}`. Remove one."
                    )
                table.setdefault(slot.key, value)
        return record

    def _convert(self, slot: Slot, value: Any, location: Location) -> Any:
        if slot.field == "expected":
            return _respell_as_json(value) if self._parse and self._is_table else value
        return _convert(slot.field, value, self._sources.get(slot, slot.field), location)

    def _is_unset(self, field: str, value: Any) -> bool:
        is_blank = isinstance(value, str) and not value.strip()
        return value is None or (is_blank and (self._is_table or field != "expected"))


def find_path(value: Any, path: str) -> tuple[KeyPath, Any] | None:
    """Returns the steps of a dotted path and the value there. A key may itself hold dots."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = _read_structure(value.strip())
    members = {str(index): index for index in range(len(value))} if isinstance(value, list) else value
    if not isinstance(members, dict):
        return None
    for end in (len(path), *(found.start() for found in re.finditer(r"\.", path))):
        head, rest = path[:end], path[end + 1 :]
        alike = (name for name in members if to_snake_case(name.strip()) == to_snake_case(head))
        if (name := head if head in members else next(alike, None)) is None:
            continue
        step = members[name] if isinstance(value, list) else name
        if not rest:
            return (step,), value[step]
        if inner := find_path(value[step], rest):
            return (step, *inner[0]), inner[1]
    return None


def _remove_paths(value: Any, paths: list[KeyPath]) -> Any:
    """Returns an object without the values at these paths, and without what that leaves empty.

    A list or a cell that a path leads into goes whole.
    """
    if not paths or not isinstance(value, dict):
        return value
    kept = {}
    for key, each in value.items():
        if not (inner := [path[1:] for path in paths if path[0] == key]):
            kept[key] = each
        elif all(inner) and isinstance(each, dict) and (rest := _remove_paths(each, inner)):
            kept[key] = rest
    return kept


def _report_broken_cell(row: dict[str, Any], source: str, location: Location) -> bool:
    """Reports a cell that a path should lead into and that cannot be read. Returns whether it did."""
    title = source.partition(".")[0]
    _, cell = find_path(row, title) or ((), None)
    if not (isinstance(cell, str) and cell.lstrip().startswith(("{", "["))):
        return False
    if is_broken := _read_structure(cell.strip()) is UNREADABLE:
        parse_json(cell, location.at(label=f"column `{title}`"), first_line=location.line or 1)
    return is_broken


def _respell_as_json(cell: str) -> str:
    """Returns a list or a dict that Python printed as JSON text, and any other cell unchanged."""
    if not cell.lstrip().startswith(("{", "[")):
        return cell
    try:
        json.loads(cell)
    except (ValueError, RecursionError):
        if (structure := _read_structure(cell.strip())) is not UNREADABLE:
            return json.dumps(structure, ensure_ascii=False)
    return cell


def _convert(field: str, value: Any, column: str, location: Location) -> Any:
    """Returns a cell as the boolean, list or table that its field takes. Other values are left alone."""
    if field == "group" and isinstance(value, int):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    cell, json_type = value.strip(), CASE_FORM.rules[field].schema.get("type")
    if json_type == "boolean":
        return _BOOLEANS.get(cell.lower(), cell)
    if json_type == "array" and not _LIST_START.match(cell):
        items = _TAG_SEPARATOR.split(cell) if field == "tags" else [cell]
        return [each.strip() for each in items if each.strip()]
    if json_type in ("array", "object") or field == "calibration":
        if (structure := _read_structure(cell)) is not UNREADABLE:
            return structure
        location = location.at(label=f"column `{column}`")
        if field in _TEXT_LISTS:
            location.report(
                f"`{field}` takes a list of text, and this cell starts like one but cannot be read, as JSON "
                'or as Python prints it. Write it as ["one", "two"], with each item in quotes and nothing '
                "after the bracket. A single text that starts with a bracket goes in such a list too."
            )
        elif json_type != "array" and not cell.startswith("{"):
            fix = f" To set one key of it, map the column to `{field}.NAME`." if field in TABLE_FIELDS else ""
            location.report(f"`{field}` takes a JSON object, and this cell holds none.{fix}")
        else:
            return parse_json(cell, location, first_line=location.line or 1)
        return UNREADABLE
    return cell


def _read_structure(cell: str) -> Any:
    """Reads JSON, or a list or a dict as Python prints it. Returns `UNREADABLE` for anything else."""
    try:
        return decode_json(cell)
    except json.JSONDecodeError:
        pass
    except (ValueError, RecursionError):
        return UNREADABLE
    if _STRING_LIST.fullmatch(cell):
        # NumPy prints no commas, and Python would join the strings into one.
        cell = f"[{','.join(_STRING.findall(cell))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)
        return value if isinstance(value, list | dict) and is_plain(value) else UNREADABLE
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return UNREADABLE
