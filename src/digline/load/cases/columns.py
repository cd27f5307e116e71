"""Turns a row, or an object with any keys, into the record of a case, by the names of its columns.

`columns` names the source of some fields, and those sources are used up. Of the keys that remain, one with a
field's name sets that field, `metadata.KEY` and `vars.KEY` set one key, and any other is a variable.

The lists of usual names, such as `answer` for `expected`, serve only to find a table's header and to suggest
a mapping. No value is ever mapped because of them.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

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
        "referenceanswer", "referenceresponse", "referenceoutputs",
        "groundtruth", "ideal", "target", "bestanswer",
        "correctanswer", "goldanswer", "gold", "answerkey", "answer", "answers", "outputs",
    ),
    "context": ("referencecontexts", "retrievalcontext", "retrievedcontexts", "contexts"),
    "group": ("category",),
}  # fmt: skip
_EARLIER_ANSWERS = ("actualoutput", "actualanswer", "actualresponse", "actualresult", "modelresponses")
# A lone letter may well be a cell's value, so it marks no header.
KNOWN_NAMES = frozenset(QUESTION_NAMES).union(*_ALIASES.values()) - {"q"}

PROMPTFOO_NOT_RUN = "holds promptfoo's assertions, which are not run. Write them as checks."

_BOOLEANS = {"true": True, "false": False}
_TEXT_LISTS = ("context", "tags", "without", "criteria")
_SEPARATORS = {"tags": re.compile(r"[,;|\n]"), "criteria": re.compile(r"\n")}
_LIST_START = re.compile(r"""\[\s*["'{\]]""")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_STRING_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})\s*+,?\s*+)++\]", re.DOTALL)


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """Returns a name without letter case or word breaks, so that `Order ID` equals `orderId`."""
    return to_snake_case(name).replace("_", "")


def to_snake_case(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.lower())


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def is_promptfoo_assertion(name: str) -> bool:
    return bool(re.fullmatch(r"__expected\d*", name, re.IGNORECASE))


def explain_set_twice(name: str) -> str:
    return f"two columns both set `{name}`. Rename or remove one."


def suggest_columns(records: Sequence[Mapping[str, Any]], variables: Set[str]) -> dict[str, str]:
    """Returns the mapping that these records probably need. The target reads `variables`, so they stay."""
    values: dict[str, list[Any]] = {}
    for record in records:
        for key, value in record.items():
            if value not in (None, "", [], {}):
                values.setdefault(key, []).append(value)
    present = {fold_name(key) for key in values if not key.startswith("_")}
    read = set(map(fold_name, variables))
    free = {fold_name(key): key for key in values if fold_name(key) not in read}
    chats = [key for key in free.values() if key and _is_chat(key, values[key])]
    questions = _select(QUESTION_NAMES, free)
    missing = [name for name in variables if fold_name(name) not in present]

    columns: dict[str, str] = {}
    wrappers = [key for key in free.values() if key not in CASE_FORM.rules and _are_objects(values[key])]
    if "inputs" in free and _are_objects(values[free["inputs"]]):
        columns["vars"] = free.pop("inputs")
    elif chats:
        columns["turns"] = free.pop(fold_name(chats[0]))
    elif len(missing) == 1 and questions:
        columns[f"vars.{missing[0]}"] = _find_text_path(questions[0], values[questions[0]], QUESTION_NAMES)
    elif wrappers and not questions and (missing or not variables):
        columns = _suggest_inside(wrappers, values, variables)
    for field, aliases in _ALIASES.items():
        keys = _select(aliases, free)
        if field == "id":
            keys = [key for key in keys if _are_ids(values[key], len(records))]
        if keys and fold_name(keys[0]).endswith("outputs"):
            columns[field] = _find_text_path(keys[0], values[keys[0]], aliases)
        elif keys:
            columns[field] = keys[0]
    # As variables, earlier answers would change a derived id whenever they are recorded anew.
    unread = {fold_name(key): key for key in chain.from_iterable(records) if fold_name(key) not in read}
    for key in _select(_EARLIER_ANSWERS, unread):
        columns[f"metadata.{to_snake_case(key)}"] = key
    return {name: source for name, source in columns.items() if name not in present}


def _suggest_inside(
    wrappers: list[str], values: Mapping[str, list[Any]], variables: Set[str]
) -> dict[str, str]:
    """Returns the mapping for the first object, such as `item`, that holds the question."""
    asked = {*QUESTION_NAMES, *map(fold_name, variables)}
    for wrapper in wrappers:
        members = dict.fromkeys(chain.from_iterable(values[wrapper]))
        if len(values) > 1 and asked.isdisjoint(map(fold_name, members)):
            continue
        inner = {name: name for name in ("id", "expected") if name in members and name not in variables}
        inner |= suggest_columns(values[wrapper], variables)
        return {"vars": wrapper} | {name: f"{wrapper}.{source}" for name, source in inner.items()}
    return {}


def _select(names: Iterable[str], keys: Mapping[str, str]) -> list[str]:
    """Returns the keys that fold to these names, in the order of the names."""
    return [keys[name] for name in names if name in keys]


def _are_ids(values: Sequence[Any], count: int) -> bool:
    return all(isinstance(value, str | int) for value in values) and len(set(values)) == count


def _are_objects(values: Sequence[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _is_chat(key: str, values: Sequence[Any]) -> bool:
    """Whether a key holds messages, in some record at least, that are not the expected answer."""
    if fold_name(key) in ("expected", *_ALIASES["expected"]):
        return False
    for value in values:
        match value:
            case [{"role": _, "content": _}, *_]:
                return True
    return False


def _find_text_path(key: str, values: Sequence[Any], names: Iterable[str]) -> str:
    """Returns the key, or for objects the path to their only member, or to one with a likely name."""
    if not _are_objects(values):
        return key
    members = {fold_name(name): name for name in chain.from_iterable(values)}
    inner = list(members.values())
    if len(inner) > 1:
        inner = _select(names, members)
    return f"{key}.{inner[0]}" if inner else key


class CasePart(NamedTuple):
    """The part of a case that a column sets."""

    field: str
    key: str | None = None
    """Set when the column fills one key of `vars` or `metadata`, not the whole field."""


class ColumnMapper:
    """Maps the records of one file. In a table (CSV or a sheet), every value is the text of a cell."""

    def __init__(self, columns: Mapping[str, str], variables: Set[str], is_table: bool, parse: bool) -> None:
        self._sources = {CasePart(*name.split(".", 1)): source for name, source in columns.items()}
        self._variables = variables
        self.is_table = is_table
        self._parse = parse
        # Files that older versions read have these two as variables, so only a mapping makes one the field.
        taken = {*columns, "criteria", "user"}
        if is_table:
            # A table's `tags` column is a variable unless it is mapped. A prompt may read it, and derived
            # ids digest it, so taking it for the field would change the ids that baselines are kept by.
            taken.add("tags")
        self.fields = [name for name in CASE_FORM.rules if name not in taken]
        """The fields that a key can set by its name."""
        self.parts: dict[str, CasePart] = {}
        """What each key that no mapping uses has set."""
        self.unmatched = dict(self._sources)
        """The mappings whose source no record has had so far."""

    def map(self, row: dict[str, Any], location: Location) -> dict[str, Any]:
        """Returns the record of a case: the mapped sources first, and then the keys that they leave."""
        mapped = {}
        for part, source in self._sources.items():
            if path_and_value := find_path(row, source):
                mapped[part] = path_and_value
                self.unmatched.pop(part, None)
            elif "." in source and _report_broken_cell(row, source, location):
                self.unmatched.pop(part, None)
        paths = [path for path, _ in mapped.values()]
        values = {}
        for part, (path, value) in mapped.items():
            # With `vars = "inputs"` and `expected = "inputs.answer"`, the answer is no variable.
            values[part] = _remove_paths(value, _list_paths_below(path, paths))
        for key, value in _remove_paths(row, paths).items():
            if key not in self.parts:
                self.parts[key] = self.find_part(key)
            part = self.parts[key]
            if part == CasePart("vars", "user") and "user" not in self._variables and _is_user(value):
                part = CasePart("user")
            if part not in values:
                values[part] = value
            elif part not in self._sources:
                location.report(explain_set_twice(part.key or part.field))
        return self._build_record(values, location)

    def find_part(self, title: str) -> CasePart:
        """Returns what a column sets by its title alone."""
        head, dot, key = map(str.strip, title.partition("."))
        field = to_snake_case(head)
        if field in self.fields and not dot:
            return CasePart(field)
        if field == "metadata" and key:
            if head != field:  # A header whose `metadata` was capitalised has had its key capitalised too.
                key = to_snake_case(key)
            return CasePart(field, key)
        if field == "vars" and key:
            return CasePart(field, self._match_variable(key))
        return CasePart("vars", self._match_variable(title))

    def _match_variable(self, title: str) -> str:
        """Returns the variable's name as the target spells it, so that `Order ID` fills `{order_id}`."""
        if title in self._variables:
            return title
        matches = [name for name in self._variables if fold_name(name) == fold_name(title)]
        if len(matches) == 1:
            return matches[0]
        is_code = not self.is_table and title.isidentifier() and not title[0].isupper()
        return title if is_code else to_snake_case(title)

    def _build_record(self, values: Mapping[CasePart, Any], location: Location) -> dict[str, Any]:
        record = {}
        for part, value in values.items():
            if part.key is None and not self._is_unset(part.field, value):
                if part.field in TABLE_FIELDS and isinstance(value, dict):
                    value = dict(value)  # A YAML alias may share it with other cases.
                record[part.field] = self.convert_field(part.field, value, location)
        for part, value in values.items():
            if part.key is None:
                continue
            table = record.setdefault(part.field, {})
            if not isinstance(table, dict):
                continue
            if part.key in table and value not in (None, ""):
                location.report(f"`{part.key}` is set by its own column and by `{part.field}`. Remove one.")
            table.setdefault(part.key, value)
        return record

    def convert_field(self, field: str, value: Any, location: Location) -> Any:
        if field != "expected":
            return _convert_cell(field, value, self._sources.get(CasePart(field), field), location)
        if self._parse and self.is_table:
            return _respell_as_json(value)
        return value

    def _is_unset(self, field: str, value: Any) -> bool:
        if field == "expected" and not self.is_table:
            return value is None  # Outside a table, empty text is an answer that someone wrote.
        return value is None or is_blank(value)


def find_path(value: Any, path: str) -> tuple[KeyPath, Any] | None:
    """Returns the steps of a dotted path and the value there. A key may itself hold dots."""
    value = _open_cell(value)
    if not isinstance(value, dict | list):
        return None
    dots = [dot.start() for dot in re.finditer(r"\.", path)]
    for end in (len(path), *dots):
        step = _find_step(value, path[:end])
        if step is None:
            continue
        rest = path[end + 1 :]
        if not rest:
            return (step,), value[step]
        if inner := find_path(value[step], rest):
            inner_steps, inner_value = inner
            return (step, *inner_steps), inner_value
    return None


def _find_step(members: dict[str, Any] | list[Any], name: str) -> Any:
    """Returns the index or the key that a part of a path names, or None. A key may be spelt another way."""
    if isinstance(members, list):
        return int(name) if name in map(str, range(len(members))) else None
    if name in members:
        return name
    for key in members:
        if to_snake_case(key.strip()) == to_snake_case(name):
            return key
    return None


def _list_paths_below(start: KeyPath, paths: list[KeyPath]) -> list[KeyPath]:
    """Returns the rest of each path that leads through `start` and goes on."""
    return [path[len(start) :] for path in paths if path != start and path[: len(start)] == start]


def _remove_paths(value: Any, paths: list[KeyPath]) -> Any:
    """Returns an object without the values at these paths, and without what that leaves empty.

    A list or a cell that a path leads into goes whole.
    """
    if not paths or not isinstance(value, dict):
        return value
    kept = {}
    for key, member in value.items():
        if (key,) in paths:
            continue
        below = _list_paths_below((key,), paths)
        if not below:
            kept[key] = member
        elif isinstance(member, dict) and (rest := _remove_paths(member, below)):
            kept[key] = rest
    return kept


def _report_broken_cell(row: dict[str, Any], source: str, location: Location) -> bool:
    """Reports a cell that a path should lead into and that cannot be read. Returns whether it did."""
    title = source.partition(".")[0]
    _, cell = find_path(row, title) or ((), "")
    if not isinstance(cell, str) or _open_cell(cell) is not UNREADABLE:
        return False
    # This fails too, and reports why.
    parse_json(cell, location.at(label=f"column `{title}`"), first_line=location.line or 1)
    return True


def _respell_as_json(cell: str) -> str:
    """Rewrites a cell that holds a list or a dict in Python's syntax as JSON. Any other is left alone."""
    if not _starts_like_structure(cell):
        return cell
    try:
        json.loads(cell)
    except (ValueError, RecursionError):
        if (structure := _open_cell(cell)) is not UNREADABLE:
            return json.dumps(structure, ensure_ascii=False)
    return cell


def _is_user(value: object) -> bool:
    """Tells a simulated user from the name or profile that a column called `user` more often holds."""
    value = _open_cell(value)
    return isinstance(value, dict) and "goal" in value and value.keys() <= {"goal", "max_turns"}


def _convert_cell(field: str, value: Any, column: str, location: Location) -> Any:
    """Returns a cell as the boolean, list or table that its field takes. Other values are left alone."""
    if field == "group" and isinstance(value, int):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    cell = value.strip()
    json_type = CASE_FORM.rules[field].schema.get("type")
    if field == "criteria":
        json_type = "array"
    if json_type == "boolean":
        return _BOOLEANS.get(cell.lower(), cell)
    if json_type == "array" and not _LIST_START.match(cell):
        items = _SEPARATORS[field].split(cell) if field in _SEPARATORS else [cell]
        return [item.strip() for item in items if item.strip()]
    if json_type not in ("array", "object") and field not in ("calibration", "user"):
        return cell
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
        message = f"`{field}` takes a JSON object, and this cell holds none."
        if field in TABLE_FIELDS:
            message += f" To set one key of it, map the column to `{field}.NAME`."
        location.report(message)
    else:
        return parse_json(cell, location, first_line=location.line or 1)
    return UNREADABLE


def _starts_like_structure(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def _open_cell(value: Any) -> Any:
    """Returns what a cell that starts like a list or an object holds, or `UNREADABLE`. Other values stay."""
    if _starts_like_structure(value):
        return _read_structure(value.strip())
    return value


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
    unreadable = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(cell)
        if isinstance(value, list | dict) and is_plain(value):
            return value
    return UNREADABLE
