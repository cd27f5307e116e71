"""Reads a TOML suite: `[suite]`, `[target]`, `[[assertions]]` and `[env.NAME]`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from digline.core.base import AssertionBase
from digline.core.fields import Mismatch
from digline.core.wording import described
from digline.load.artifacts import read_artifacts
from digline.load.assembly import NO_DISCLOSURE, NO_RUN_ASSERTIONS, SUITE, Assembly
from digline.load.cases import read_cases
from digline.load.checks import CheckReader
from digline.load.forms import is_table, report_unknown
from digline.load.places import Place
from digline.load.plain import UNREADABLE
from digline.load.targets import read_environment, read_path, read_target
from digline.load.toml_text import read_toml, toml_lines
from digline.run.case import Case
from digline.run.files import read_text
from digline.run.loaded import LoadedSuite
from digline.run.suite import Suite
from digline.run.target import BuiltInTarget

_PARTS = ("suite", "target", "assertions", "env")
_MISPLACED_PARTS = {
    "disclosure": NO_DISCLOSURE,
    "run_assertions": NO_RUN_ASSERTIONS,
    "cases": 'cases live in a file of their own. Name it under `[suite]`: `cases = "cases.json"`.',
}

Targets = dict[str | None, BuiltInTarget | None]
"""By environment, the declared one being None."""


def load_toml(path: Path, environment: str | None) -> LoadedSuite:
    document, place = _read_document(path)
    targets = _read_targets(document, place)
    suite, parts = _read_suite(document, targets, place)
    _report_unaskable_cases(targets, [case for case, _ in parts.cases], place)

    chosen = environment if environment in targets else None
    target = targets[chosen]
    artifacts, pins = _read_artifacts(targets, chosen, parts)
    if place.findings or not suite or not target:
        raise place.refusal()
    line_of = {id(check): found_at.line or 1 for check, found_at in parts.checks}
    lines = tuple(line_of[id(check)] for check in (*suite.assertions, *suite.run_assertions))
    in_use, cases_file = chosen or suite.environment, document["suite"]["cases"]
    return LoadedSuite(path, suite, target, in_use, artifacts, pins, cases_file=cases_file, check_lines=lines)


def _read_document(path: Path) -> tuple[dict[str, Any], Place]:
    place, document = Place(path), None
    with place.reporting():
        document = read_toml(text := read_text(path), place)
    if document is None:
        raise place.refusal()
    place = replace(place, lines=cache(lambda: toml_lines(text)))
    unknown = [key for key in document if key not in _PARTS]
    meant = {report_unknown(key, _PARTS, place, "a suite file", _MISPLACED_PARTS) for key in unknown}
    for part in ("suite", "target"):
        if part not in document and part not in meant:
            place.report(f"a suite file needs a `[{part}]` table. Add one.")
    return document, place


def _read_targets(document: Mapping[str, Any], place: Place) -> Targets:
    base = document.get("target")
    targets: Targets = {None: None}
    if base is not None:
        targets[None] = read_target(base, place.at("target", entry="[target]"))
    if is_table(tables := document.get("env", {}), place.at("env"), "`env`"):
        for name, table in tables.items():
            targets[name] = read_environment(name, table, base, place.at("env", name, entry=f"[env.{name}]"))
    return targets


def _variables(targets: Targets) -> set[str] | None:
    """Of all environments, so that a table gives the same cases in each."""
    readable = [target for target in targets.values() if target]
    return {name for each in readable for name in each.variables} if len(readable) == len(targets) else None


def _read_suite(document: Mapping[str, Any], targets: Targets, place: Place) -> tuple[Suite | None, Assembly]:
    reader, variables = CheckReader(), _variables(targets)
    checks, checks_are_whole = _read_checks(document, place.at("assertions"), reader)
    place = place.at("suite", entry="[suite]")
    if "suite" not in document or not is_table(document["suite"], place, "`suite`"):
        return None, Assembly({}, checks, [], place)
    readers = {"cases": lambda value, at: read_cases(read_path(value, at), at, reader, variables)}
    arguments = SUITE.arguments(document["suite"], place, readers)
    arguments["environments"] = [name for name in targets if name is not None]
    cases = arguments["cases"]
    parts = Assembly(arguments, checks, [] if cases is UNREADABLE else cases, place)
    cases_are_whole = cases is not UNREADABLE and all(
        each.place.file == place.file for each in place.findings
    )
    if checks_are_whole and cases_are_whole:
        return parts.build(), parts
    parts.inspect(checks_are_whole)
    return None, parts


def _read_checks(
    document: Mapping[str, Any], place: Place, reader: CheckReader
) -> tuple[list[tuple[AssertionBase, Place]], bool]:
    """The checks that can be read, and whether those are all."""
    if "assertions" not in document:
        return [], document.keys() <= set(_PARTS)  # They may be under a misspelt name.
    if not isinstance(tables := document["assertions"], list):
        place.report(f"`assertions` is {described(tables)}. Start each check with `[[assertions]]`.")
        return [], False
    places = [place.at(index, entry=f"[[assertions]] #{index + 1}") for index in range(len(tables))]
    checks = [
        (check, at) for table, at in zip(tables, places, strict=True) if (check := reader.read(table, at))
    ]
    return checks, len(checks) == len(tables)


def _report_unaskable_cases(targets: Targets, cases: list[Case], place: Place) -> None:
    said = set()
    for name, target in targets.items():
        at = place.at("env", name, entry=f"[env.{name}]") if name else place.at("target", entry="[target]")
        for problem in target.case_problems(cases) if target else ():
            if problem not in said:
                said.add(problem)
                at.report(problem)


def _read_artifacts(
    targets: Targets, chosen: str | None, parts: Assembly
) -> tuple[dict[str, str], tuple[str, ...]]:
    """A pin may name the prompt of any environment, and holds in those that use that prompt."""
    offers: dict[str | None, Sequence[Path]] = {
        name: getattr(target, "artifacts", tuple)() for name, target in targets.items()
    }
    elsewhere = [path for offered in offers.values() for path in offered]
    pinned = _paths(parts.arguments, "pinned") if all(targets.values()) else ()
    return read_artifacts(
        _paths(parts.arguments, "artifacts"), offers[chosen], pinned, parts.place, elsewhere
    )


def _paths(arguments: Mapping[str, Any], key: str) -> Sequence[Path]:
    """Nothing for a value of the wrong type, which building the suite has reported."""
    try:
        return tuple(SUITE.rules[key].convert(arguments.get(key, ())))
    except Mismatch:
        return ()
