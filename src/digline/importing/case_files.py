"""Finds promptfoo's tests, in the configuration and in the files that it names."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from digline.importing.document import FILE, Gap, Node, keep_keys, parse
from digline.load.locations import Location

_MOST_DEPTH = 10
_SHORTHANDS = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_TYPED = re.compile(r"(not-)?([a-z][a-z0-9-]*)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_TYPES = re.compile(
    r"(answer|context|is|contains|icontains|model-graded|trace|search|tool-call|perplexity|rouge)-[a-z0-9-]+"
    r"|bleu|classifier|i?contains|cost|equals|factuality|finish-reason|g-eval|gleu|guardrails|javascript"
    r"|latency|levenshtein|llm-rubric|meteor|moderation|perplexity|pi|python|regex|ruby|similar|starts-with"
    r"|webhook|word-count|fn|eval|grade"
)
"""A cell that starts with none of promptfoo's types is the exact answer."""
_HAVE_DEFAULT = re.compile("answer-relevance|context-(faithfulness|recall)|cost|latency|levenshtein")


def list_tests(node: Node, depth: int = 0) -> list[Node]:
    """Returns each test, and a stand-in for those that cannot be read."""
    tests = []
    for entry in node.entries():
        try:
            if isinstance(entry.value, dict) and "path" in entry.value:
                raise entry.gap("these tests are made by code, which the importer does not run")
            if not isinstance(entry.value, str):
                tests.append(entry)
            elif depth > _MOST_DEPTH:
                raise entry.gap("these files of tests name each other in a circle")
            elif "://" in entry.value and not entry.names_file:
                raise entry.gap("these tests are in a service. Save them as a file")
            else:
                for path in entry.find_files():
                    found = list(_read_file(entry, path, depth))
                    tests += found or [entry.unreadable(f"`{path.name}` holds no test")]
        except Gap as gap:
            tests.append(entry.holding(gap))
    return tests


def _read_file(node: Node, path: Path, depth: int) -> Iterator[Node]:
    if path.suffix == ".csv":
        yield from _read_csv(node, path)
    elif path.suffix == ".jsonl":
        for number, line in enumerate(node.read(path).split("\n"), 1):
            if line.strip():
                yield parse(line, Location(path).on_line(number), node.folder)
    else:
        yield from list_tests(node.open(path), depth + 1)


def _read_csv(node: Node, path: Path) -> Iterator[Node]:
    reader = csv.reader(io.StringIO(node.read(path)))
    try:
        header = [name.strip() for name in next(reader, [])]
        line = reader.line_num + 1
        for cells in reader:
            row = Node(None, Location(path).on_line(line), node.folder)
            line = reader.line_num + 1
            if len(cells) == len(header):
                yield row.holding(_read_row(list(zip(header, cells, strict=True))))
            elif cells:
                yield row.unreadable(f"the row has {len(cells)} cells, and the header {len(header)}")
    except csv.Error as error:
        raise node.gap(f"`{path.name}` cannot be read: {error}") from None


def _read_row(cells: list[tuple[str, str]]) -> dict[str, Any]:
    """Returns a row as the test that YAML would spell."""
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    for name, cell in cells:
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif not cell.strip():
            continue
        elif name.startswith("__expected"):
            test["assert"].append(_read_expected(cell.strip()))
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        elif name.startswith("__metadata:"):
            test["metadata"][name.partition(":")[2]] = cell
        elif name == "__threshold" and re.fullmatch(r"\d*\.?\d+", cell.strip()):
            test["threshold"] = float(cell)
        else:
            test[name[2:]] = cell
    if metric := test.pop("metric", None):
        for assertion in test["assert"]:
            assertion["metric"] = metric
    keep_keys(test)
    return test


def _read_expected(cell: str) -> dict[str, Any]:
    if cell.startswith(FILE) and (code := re.search(r"\.(py|[cm]?[jt]s)(:\w+)?$", cell)):
        return {"type": "python" if code[1] == "py" else "javascript", "value": cell}
    match = _TYPED.fullmatch(cell)
    if not match or not _TYPES.fullmatch(match[2]) or (match[2] in _SHORTHANDS and match[4] is None):
        return {"type": "equals", "value": cell}
    negation, kind, threshold, value = match.groups()
    assertion: dict[str, Any] = {"type": (negation or "") + _SHORTHANDS.get(kind, kind)}
    if value is not None:
        assertion["value"] = value.strip()
    if threshold:
        assertion["threshold"] = float(threshold)
    elif kind == "similar":
        assertion["threshold"] = 0.8
    elif _HAVE_DEFAULT.fullmatch(kind):
        assertion["threshold"] = 0.75
    return assertion
