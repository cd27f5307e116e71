"""Converts between a `Baseline` and the text of its file.

The file has one entry a line, its cases in order, and nothing that depends on the whole of it. A diff then
shows just what was accepted, and git can merge branches that accepted different cases.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import structs

from digline.core.data import RepeatedKey, reject_repeated_keys, to_json
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.spec import CheckSpec
from digline.run.case import RUN
from digline.store.codec import Malformed, to_builtins
from digline.store.format import NEWEST_FORMAT, BaselineCase, BaselineFile, read_format_number, read_record

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_AFTER_A_MERGE = "as when both sides of a merge conflict are kept"


class _OneLine(dict[str, Any]):
    """A table that is not spread over several lines."""


def write_baseline(baseline: Baseline) -> bytes:
    """Returns the file's content, in the newest format."""
    config = baseline.config
    stored = BaselineFile(
        format=NEWEST_FORMAT,
        file=baseline.file,
        config=structs.replace(config, artifacts={}, cases={}),
        artifacts={name: _split_lines(text) for name, text in config.artifacts.items()},
        reported_config=dict(baseline.reported_config),
        rates=dict(baseline.rates),
        aggregates=_sort_entries(baseline.aggregates),
        cases={case_id: _gather_case(baseline, case_id) for case_id in sorted(config.cases)},
    )
    document = to_builtins(stored)
    for case in document["cases"].values():
        case["rule"] = _OneLine(case["rule"])
    # A lone surrogate has no UTF-8 form; written with a backslash it is JSON's own escape.
    return f"{_lay_out(document, '')}\n".encode(errors="backslashreplace")


def _gather_case(baseline: Baseline, case_id: str) -> BaselineCase:
    answer = baseline.answers.get(case_id)
    return BaselineCase(
        baseline.config.cases[case_id],
        None if answer is None else _split_lines(answer),
        _sort_entries(baseline.entries.get(case_id, {})),
    )


def _split_lines(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def _sort_entries(entries: Mapping[str, BaselineEntry]) -> tuple[BaselineEntry, ...]:
    return tuple(entries[key] for key in sorted(entries))


def _lay_out(value: Any, margin: str) -> str:
    """Returns JSON with a line for each key of a table, and one line for each item of a list."""
    if not value or type(value) not in (dict, list, tuple):
        return _one_line(value)
    deeper = margin + "  "
    if isinstance(value, dict):
        lines = [f"{deeper}{_one_line(key)}: {_lay_out(item, deeper)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    lines = [deeper + _one_line(item) for item in value]
    return "[\n" + ",\n".join(lines) + f"\n{margin}]"


def _one_line(value: object) -> str:
    return to_json(value, strict=True)


def read_baseline(data: bytes) -> Baseline:
    """Reads a file of any format. Raises `Malformed`, saying what is wrong with it."""
    document = _parse(data)
    format_number = read_format_number(document)
    unread = document.get("cases")
    if not isinstance(unread, dict):
        raise Malformed("it has no `cases` table")
    stored = read_record({**document, "cases": {}}, BaselineFile, format_number)
    _refuse_repeated_checks(stored.config.checks)
    _refuse_repeated_checks(stored.config.aggregates)

    specs = {}
    entries = {}
    answers = {}
    for case_id, case in _read_cases(unread, format_number):
        _refuse_repeated_checks(case.spec.checks)
        specs[case_id] = case.spec
        if case.entries:
            entries[case_id] = _index_entries(case.entries, case_id)
        if case.answer is not None:
            answers[case_id] = "\n".join(case.answer)

    artifacts = {name: "\n".join(lines) for name, lines in stored.artifacts.items()}
    config = structs.replace(stored.config, artifacts=artifacts, cases=specs)
    aggregates = _index_entries(stored.aggregates, RUN)
    return Baseline(stored.file, config, entries, aggregates, answers, stored.reported_config, stored.rates)


def _parse(data: bytes) -> Any:
    if not data.strip():
        raise Malformed("it is empty")
    # Every entry repeats a few texts and scores. Sharing them later would leave memory full of small gaps.
    share = cache(str)

    def read_table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = reject_repeated_keys(pairs)
        for key, value in pairs:
            if type(value) is str:
                table[key] = share(value)
        return table

    try:
        return json.loads(data, object_pairs_hook=read_table, parse_float=cache(float))
    except RepeatedKey as error:
        raise Malformed(f"`{error}` stands twice in one table, {_AFTER_A_MERGE}") from None
    except (ValueError, RecursionError) as error:
        if _CONFLICT_MARKER.search(data.decode(errors="replace")):
            raise Malformed("it holds git conflict markers") from None
        raise Malformed(f"it is not whole JSON ({error})") from None


def _read_cases(unread: dict[str, Any], format_number: int) -> Iterator[tuple[str, BaselineCase]]:
    """Takes the cases out one by one, so that an error names its case and a large file is not held twice."""
    for case_id in list(unread):
        try:
            yield case_id, read_record(unread.pop(case_id), BaselineCase, format_number)
        except Malformed as error:
            raise Malformed(f"case `{case_id}`: {error}") from None


def _index_entries(entries: Sequence[BaselineEntry], case_id: str) -> dict[str, BaselineEntry]:
    indexed: dict[str, BaselineEntry] = {}
    for entry in entries:
        if not 0 <= entry.score <= 1:
            raise Malformed(f"an entry of `{entry.check}` has the score {entry.score}")
        key = sys.intern(entry.key)
        if key in indexed:
            raise Malformed(f"the entry `{case_id}::{entry.check}` stands twice, {_AFTER_A_MERGE}")
        indexed[key] = entry
    return indexed


def _refuse_repeated_checks(checks: Sequence[CheckSpec]) -> None:
    seen: dict[str, CheckSpec] = {}
    for check in checks:
        if check.key in seen:
            raise Malformed(f"the check `{seen[check.key].row_name}` stands twice, {_AFTER_A_MERGE}")
        seen[check.key] = check
