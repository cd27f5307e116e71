"""Converts between a `Baseline` and the text of its file.

The file has one entry a line, its cases in order, and nothing that depends on the whole of it. A diff then
shows just what was accepted, and git can merge branches that accepted different cases.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from msgspec import structs

from digline.core.jsontext import RepeatedKey, reject_repeated_keys, to_json
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.spec import GateConfig
from digline.run.case import RUN
from digline.store.codec import Malformed
from digline.store.format import BASELINE, BASELINE_CASE, is_extensible, write_record

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_AFTER_A_MERGE = "as when both sides of a merge conflict are kept"
_one_line = partial(to_json, strict=True)


def write_baseline(baseline: Baseline, replacing: bytes | None = None) -> bytes:
    """Returns the file's content. Keys of a newer digline in the file that it is `replacing` are kept."""
    config = baseline.config
    stored = SimpleNamespace(
        format=1,
        file=baseline.file,
        config=structs.replace(config, artifacts={}, cases={}),
        artifacts={name: text.split("\n") for name, text in config.artifacts.items()},
        reported_config=baseline.reported_config,
        rates=baseline.rates,
        aggregates=_sort_entries(baseline.aggregates),
        cases={case: _gather_case(baseline, case) for case in sorted(config.cases)},
    )
    document, document["format"] = write_record(BASELINE, stored, replacing and json.loads(replacing))
    # A lone surrogate has no UTF-8 form; written with a backslash it is JSON's own escape.
    return "".join([*_indent(document, "\n"), "\n"]).encode(errors="backslashreplace")


def _gather_case(baseline: Baseline, case: str) -> SimpleNamespace:
    answer = baseline.answers.get(case)
    return SimpleNamespace(
        spec=baseline.config.cases[case],
        answer=None if answer is None else answer.split("\n"),
        entries=_sort_entries(baseline.entries.get(case, {})),
    )


def _sort_entries(entries: Mapping[str, BaselineEntry]) -> tuple[BaselineEntry, ...]:
    return tuple(entries[key] for key in sorted(entries))


def _indent(value: Any, margin: str) -> Iterator[str]:
    if type(value) not in (dict, list) or not value:
        yield _one_line(value)
        return
    is_table, deeper = isinstance(value, dict), margin + "  "
    yield "{" if is_table else "["
    for index, item in enumerate(value):
        yield ("," if index else "") + deeper + (f"{_one_line(item)}: " if is_table else "")
        yield from _indent(value[item] if is_table else item, deeper)
    yield margin + ("}" if is_table else "]")


def read_baseline(data: bytes) -> Baseline:
    """Raises `Malformed`, saying what is wrong with the file."""
    document = _parse(data)
    lenient = is_extensible(document)
    if not isinstance(unread := document.get("cases"), dict):
        raise Malformed("it has no `cases` table")
    stored = BASELINE.read({**document, "cases": {}}, lenient)
    # Popped one by one, so that a large file is not held twice.
    cases = {case: _read_case(case, unread.pop(case), lenient) for case in list(unread)}
    config = structs.replace(
        stored.config,
        artifacts={name: "\n".join(lines) for name, lines in stored.artifacts.items()},
        cases={case: each.spec for case, each in cases.items()},
    )
    _refuse_repeated_checks(config)
    return Baseline(
        stored.file,
        config,
        {case: _index_entries(each.entries, case) for case, each in cases.items() if each.entries},
        _index_entries(stored.aggregates, RUN),
        {case: "\n".join(each.answer) for case, each in cases.items() if each.answer is not None},
        stored.reported_config,
        stored.rates,
    )


def _parse(data: bytes) -> Any:
    if not data.strip():
        raise Malformed("it is empty")
    # Every entry repeats a few texts and scores. Sharing them later would leave memory full of small gaps.
    share = cache(str)

    def read_table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return reject_repeated_keys(
            [(key, share(each) if type(each) is str else each) for key, each in pairs]
        )

    try:
        return json.loads(data, object_pairs_hook=read_table, parse_float=cache(float))
    except RepeatedKey as error:
        raise Malformed(f"`{error}` stands twice in one table, {_AFTER_A_MERGE}") from None
    except (ValueError, RecursionError) as error:
        if _CONFLICT_MARKER.search(data.decode(errors="replace")):
            raise Malformed("it holds git conflict markers") from None
        raise Malformed(f"it is not whole JSON ({error})") from None


def _read_case(case: str, data: Any, lenient: bool) -> SimpleNamespace:
    try:
        return BASELINE_CASE.read(data, lenient)
    except Malformed as error:
        raise Malformed(f"case `{case}`: {error}") from None


def _index_entries(entries: tuple[BaselineEntry, ...], case: str) -> dict[str, BaselineEntry]:
    for entry in entries:
        if not 0 <= entry.score <= 1:
            raise Malformed(f"an entry of `{entry.check}` has the score {entry.score}")
    indexed = {sys.intern(entry.key): entry for entry in entries}
    if len(indexed) < len(entries):
        repeated = next(entry for entry in entries if indexed[entry.key] is not entry)
        raise Malformed(f"the entry `{case}::{repeated.check}` stands twice, {_AFTER_A_MERGE}")
    return indexed


def _refuse_repeated_checks(config: GateConfig) -> None:
    for checks in (
        config.checks,
        config.aggregates,
        *(case.checks for case in config.cases.values() if case.checks),
    ):
        keys = [check.key for check in checks]
        if repeated := next((check for check in checks if keys.count(check.key) > 1), None):
            raise Malformed(f"the check `{repeated.row_name}` stands twice, {_AFTER_A_MERGE}")
