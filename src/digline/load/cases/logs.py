"""Reads the questions in a log of production, as the records of cases.

A log is read as a cases file is, but nothing is taken from it unless it is asked for: its ids, answers and
other columns stay behind. A record that is broken or asks nothing is counted and skipped.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from digline.core.errors import Refusal
from digline.core.wording import join_names, shorten
from digline.load.cases.columns import (
    KNOWN_NAMES,
    QUESTION_NAMES,
    ColumnMapper,
    find_path,
    fold_name,
    is_blank,
)
from digline.load.cases.options import CaseOptions, Spelling
from digline.load.cases.read import RecordReader
from digline.load.locations import Location
from digline.run.case import Case, list_recorded

_WRAPPERS = ("", "vars.", "inputs.", "input.", "item.", "row.", "request.")
_EXAMPLES_A_SHAPE = 50
_MOST_EXAMPLES = 2000


class _OptionSpelling(Spelling):
    path = "--path"
    encoding = "--encoding"

    def advise_setting(self, key: str, value: str) -> str:
        return f"give --{key.removeprefix('cases_')} {shlex.quote(value)}"


class Log(NamedTuple):
    records: list[dict[str, Any]]
    sources: dict[str, str]
    """The column that each field or `vars.KEY` was read from."""
    broken_lines: list[int]


def read_log(path: Path, options: CaseOptions, wanted: Sequence[str], usual: Mapping[str, str]) -> Log:
    """Returns each record's `wanted` fields and those that `options` maps. `usual` is the suite's map."""
    given = dict(options.columns or {})
    names = [name.removeprefix("vars.") for name in wanted]
    names += [source.partition(".")[0] for source in (*given.values(), *usual.values())]
    location = Location(path)
    reader = RecordReader(location, replace(options, columns=given), _OptionSpelling())
    records = reader.read(KNOWN_NAMES.union(map(fold_name, names)))
    rows = [row for row, _ in records if isinstance(row, dict)]
    if not rows:
        location.report("no record with named fields was found. Give a log that has some.")
        raise location.to_refusal()

    examples = _choose_examples(rows)
    paths = list(dict.fromkeys(path for row in examples for path in _list_paths(row)))
    sources = {}
    for name in dict.fromkeys([*wanted, *given]):
        if name == "vars":
            continue
        for source in _list_likely_sources(name, given, usual, paths):
            if any(find_path(row, source) for row in examples):
                sources[name] = source
                break
        else:
            raise Refusal(_explain_missing(path, name, given, paths))

    mapper = ColumnMapper({}, set(), reader.header is not None, parse=False)
    mapped = []
    for row, at in records:
        if (record := _map_row(row, sources, mapper, at)) is not None:
            mapped.append(record)
    return Log(mapped, sources, sorted({problem.location.line or 1 for problem in location.problems}))


def _map_row(
    row: Any, sources: Mapping[str, str], mapper: ColumnMapper, at: Location
) -> dict[str, Any] | None:
    record: dict[str, Any] = {}
    problems = len(at.problems)
    for name, source in sources.items():
        _, value = find_path(row, source) or ((), None)
        field, _, key = name.partition(".")
        if value is None or (is_blank(value) and not key):
            continue
        if key:
            record.setdefault(field, {})[key] = value
        else:
            record[field] = mapper.convert_field(field, value, at)
    if isinstance(record.get("turns"), list):
        record["turns"] = _trim_conversation(record["turns"])
    return record if len(at.problems) == problems else None


def read_last_message(value: Any) -> str:
    """Returns the text of the user's last message. Raises `Refusal` if the value holds none."""
    said = _trim_conversation(value if isinstance(value, list) else [value])
    if messages := list_recorded(Case("logged", turns=said[-1:])):
        return messages[0].content
    raise Refusal("this is no message from the user.")


def _trim_conversation(turns: Sequence[Any]) -> list[Any]:
    """Returns what was said up to the user's last message. The target has its own prompt and tools."""
    if not all(isinstance(turn, dict) for turn in turns):
        return list(turns)
    said = []
    for turn in turns:
        if turn.get("role") in ("user", "assistant") and turn.get("content"):
            said.append({"role": turn["role"], "content": turn["content"]})
    while said and said[-1]["role"] != "user":
        said.pop()
    return said


def _choose_examples(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns some rows of each shape, since a log may hold many kinds of event."""
    counts: Counter[tuple[str, ...]] = Counter()
    examples = []
    for row in rows:
        counts[tuple(row)] += 1
        if counts[tuple(row)] <= _EXAMPLES_A_SHAPE:
            examples.append(row)
    return examples[:_MOST_EXAMPLES]


def _list_paths(row: Mapping[str, Any], depth: int = 4) -> Iterator[str]:
    for key, value in row.items():
        if depth and isinstance(value, dict):
            yield from (f"{key}.{path}" for path in _list_paths(value, depth - 1))
        yield key


def _list_likely_sources(
    name: str, given: Mapping[str, str], usual: Mapping[str, str], paths: Sequence[str]
) -> Iterator[str]:
    """Yields where a field is by its own name, or by the suite's for it. Another name is never guessed."""
    field, _, key = name.partition(".")
    if name in given or field in given:
        yield given.get(name) or f"{given[field]}.{key}"
        return
    if name in usual or field in usual:
        yield usual.get(name) or f"{usual[field]}.{key}"
    for wrapper in _WRAPPERS:
        for own in [key] if key else [field, "messages"]:
            yield from (path for path in paths if fold_name(path) == fold_name(wrapper + own))
            yield wrapper + own  # A cell may hold it as JSON.


def _explain_missing(file: Path, name: str, given: Mapping[str, str], paths: Sequence[str]) -> str:
    own = name.removeprefix("vars.")
    guess = "COLUMN"
    for likely in reversed([fold_name(own), *QUESTION_NAMES[:6], "messages", *QUESTION_NAMES[6:]]):
        guess = next((path for path in paths if fold_name(re.sub(r".*\.", "", path)) == likely), guess)
    return (
        f"no record of `{file.name}` has `{given.get(name, own)}`. They have "
        f"{join_names(map(shorten, paths), most=20)}. Name its column, as in "
        f"--column {shlex.quote(f'{name}={guess}')}"
    )
