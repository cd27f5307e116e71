"""The text of a baseline file.

One entry a line, cases in order, and nothing that depends on the whole file: a diff then
shows just what was accepted, and git can merge branches that accepted different cases.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from digline.gate.baseline import Baseline, Entry
from digline.gate.rules import CaseRule, Rules
from digline.run.plain import Malformed, fields_set, jsonable, read
from digline.run.target import Scalar

FORMAT = 1

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_one_line = json.JSONEncoder(default=jsonable, ensure_ascii=False, allow_nan=False).encode


class NewerFormat(Malformed):
    pass


@dataclass(slots=True)
class _Case:
    rule: CaseRule
    answer: tuple[str, ...] | None = None
    entries: tuple[Entry, ...] = ()


@dataclass(slots=True)
class _Top:
    format: int
    file: str
    rules: Rules
    artifacts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    reported_config: Mapping[str, Scalar] = field(default_factory=dict)
    rates: Mapping[str, Scalar] = field(default_factory=dict)
    aggregates: tuple[Entry, ...] = ()


def baseline_bytes(baseline: Baseline) -> bytes:
    rules = baseline.rules
    top = _Top(
        FORMAT,
        baseline.file,
        replace(rules, artifacts={}, cases={}),
        {name: _split(text) for name, text in rules.artifacts.items()},
        baseline.reported_config,
        baseline.rates,
        _in_order(baseline.aggregates),
    )
    document = {**fields_set(top), "rules": fields_set(top.rules)}
    document["cases"] = {case: fields_set(_case(baseline, case)) for case in sorted(rules.cases)}
    # A lone surrogate has no UTF-8 form; written with a backslash it is JSON's own escape.
    return "".join([*_laid_out(document, "\n"), "\n"]).encode(errors="backslashreplace")


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def _in_order(entries: Mapping[str, Entry]) -> tuple[Entry, ...]:
    return tuple(entries[key] for key in sorted(entries))


def _case(baseline: Baseline, case: str) -> _Case:
    answer = baseline.answers.get(case)
    entries = _in_order(baseline.entries.get(case, {}))
    return _Case(baseline.rules.cases[case], None if answer is None else _split(answer), entries)


def _laid_out(value: Any, indent: str) -> Iterator[str]:
    """Tables and lists take a line an item; a dataclass takes one line."""
    if not isinstance(value, dict | tuple) or not value:
        yield _one_line(value)
        return
    is_table, deeper = isinstance(value, dict), indent + "  "
    yield "{" if is_table else "["
    for index, item in enumerate(value):
        yield ("," if index else "") + deeper + (f"{_one_line(item)}: " if is_table else "")
        yield from _laid_out(value[item] if is_table else item, deeper)
    yield indent + ("}" if is_table else "]")


def read_baseline(data: bytes) -> Baseline:
    """Raises `Malformed`, saying what is wrong with the file."""
    document = _document(data)
    written = document.pop("cases", None)
    if not isinstance(written, dict):
        raise Malformed("it has no `cases` table")
    top = read(_Top, document)
    # Popped one by one, so that a large file is not held twice.
    cases = {case: _read_case(case, written.pop(case)) for case in list(written)}
    rules = replace(
        top.rules,
        artifacts={name: "\n".join(lines) for name, lines in top.artifacts.items()},
        cases={case: each.rule for case, each in cases.items()},
    )
    return Baseline(
        top.file,
        rules,
        {case: _by_key(each.entries) for case, each in cases.items() if each.entries},
        _by_key(top.aggregates),
        {case: "\n".join(each.answer) for case, each in cases.items() if each.answer is not None},
        top.reported_config,
        top.rates,
    )


def _document(data: bytes) -> dict[str, Any]:
    if not data.strip():
        raise Malformed("it is empty")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if _CONFLICT_MARKER.search(data.decode(errors="replace")):
            raise Malformed("it holds git conflict markers") from None
        raise Malformed(f"it is not whole JSON ({error})") from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise Malformed("it has no `format` number")
    if version > FORMAT:
        raise NewerFormat(f"it is in format {version}, and this digline reads up to {FORMAT}")
    return dict(document)


def _read_case(case: str, data: Any) -> _Case:
    try:
        return read(_Case, data)
    except Malformed as error:
        raise Malformed(f"case `{case}`: {error}") from None


def _by_key(entries: tuple[Entry, ...]) -> dict[str, Entry]:
    for entry in entries:
        if not 0 <= entry.score <= 1:
            raise Malformed(f"an entry of `{entry.check}` has the score {entry.score}")
        # A large baseline repeats these few texts on every line.
        entry.check, entry.identity, entry.case = map(sys.intern, (entry.check, entry.identity, entry.case))
    return {sys.intern(entry.key): entry for entry in entries}
