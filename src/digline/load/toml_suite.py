"""Loads a TOML suite: `[suite]`, `[target]`, `[[assertions]]`, `[env.NAME]` and the cases file.

Each part is read even if another is invalid, so that one refusal lists every problem. A problem that only
follows from another one, such as an aggregate over a check that could not be read, is left out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from digline._util.files import read_text
from digline.core.base import AssertionBase
from digline.core.errors import Problem, Refusal
from digline.core.fields import Mismatch
from digline.core.wording import describe, suggest_near_miss
from digline.load.artifacts import read_artifacts, resolve_declared_file, validate_globs
from digline.load.cases.advice import explain_missing_expected
from digline.load.cases.options import OPTIONS_FORM
from digline.load.cases.read import CasesFile, read_cases
from digline.load.forms import NO_API_KEY, CheckReader, Form, Reader, report_unknown_key, require_table
from digline.load.locations import UNREADABLE, Location
from digline.load.syntax import find_toml_key_lines, parse_toml
from digline.providers.registry import find_provider, split_coordinate
from digline.run.case import Case
from digline.run.suite import LoadedSuite, Suite
from digline.run.target import BuiltInTarget
from digline.targets import HttpTarget, ModelPrice

_NO_DISCLOSURE = (
    "it widens what redacted output may show, and a data file is too easily generated or copied "
    "to be trusted with that. Write a suite.py, where it gets reviewed as code."
)
_NO_RUN_ASSERTIONS = "aggregates are `[[assertions]]` entries like any other check."
_SUITE_FORBIDDEN = {
    "disclosure": _NO_DISCLOSURE,
    "assertions": "each check is an `[[assertions]]` table of its own, outside `[suite]`.",
    "run_assertions": _NO_RUN_ASSERTIONS,
    "environments": "declare each further environment with an `[env.NAME]` table.",
}
SUITE_FORM = Form(Suite, "a suite", _SUITE_FORBIDDEN, other_keys=tuple(OPTIONS_FORM.rules))
_CHECK_KEYS = {"assertions", "counted_only"}

_SECTIONS = ("suite", "target", "assertions", "env")
_NOT_SECTIONS = {
    "disclosure": _NO_DISCLOSURE,
    "run_assertions": _NO_RUN_ASSERTIONS,
    "cases": 'cases live in a file of their own. Name it under `[suite]`: `cases = "cases.json"`.',
}

_Targets = dict[str | None, BuiltInTarget | None]
"""The target of each `[env.NAME]` by name, and of `[target]` under None. An invalid target is None."""


def load_toml_suite(path: Path, environment: str | None) -> LoadedSuite:
    document, location = _read_document(path)
    targets = _read_targets(document, location)
    suite, builder = _read_suite(document, targets, location)
    _validate_cases_for_targets(targets, [case for case, _ in builder.cases], location)

    chosen = environment if environment in targets else None
    target = targets[chosen]
    artifacts, pins = _read_artifacts(targets, chosen, builder)
    validate_globs(suite.depends_on if suite else (), builder.location)
    if location.problems or not suite or not target:
        raise location.to_refusal()
    line_of = {id(check): at.line or 1 for check, at in builder.checks}
    lines = tuple(line_of[id(check)] for check in (*suite.assertions, *suite.run_assertions))
    in_use, cases_file = chosen or suite.environment, document["suite"]["cases"]
    cases_line = location.at("suite", "cases").line or 1
    return LoadedSuite(
        path,
        suite,
        target,
        in_use,
        artifacts,
        pins,
        cases_file=cases_file,
        check_lines=lines,
        cases_line=cases_line,
        warnings=tuple(builder.cases_file.warnings),
    )


def _read_document(path: Path) -> tuple[dict[str, Any], Location]:
    location, document = Location(path), None
    with location.catch_refusal():
        document = parse_toml(text := read_text(path), location)
    if document is None:
        raise location.to_refusal()
    location = replace(location, lines=cache(lambda: find_toml_key_lines(text)))
    unknown = [key for key in document if key not in _SECTIONS]
    meant = {report_unknown_key(key, _SECTIONS, location, "a suite file", _NOT_SECTIONS) for key in unknown}
    for section in ("suite", "target"):
        if section not in document and section not in meant:
            location.report(f"a suite file needs a `[{section}]` table. Add one.")
    return document, location


def _read_targets(document: Mapping[str, Any], location: Location) -> _Targets:
    base = document.get("target")
    targets: _Targets = {None: None}
    if base is not None:
        targets[None] = read_target(base, _locate_target(None, location))
    if require_table(tables := document.get("env", {}), location.at("env"), "`env`"):
        for name, table in tables.items():
            targets[name] = read_environment(name, table, base, _locate_target(name, location))
    return targets


def _locate_target(environment: str | None, location: Location) -> Location:
    if environment is None:
        return location.at("target", label="[target]")
    return location.at("env", environment, label=f"[env.{environment}]")


def _collect_variables(targets: _Targets) -> set[str] | None:
    """Returns the variables that any environment's target reads, or None if a target is invalid.

    Using those of every environment makes a CSV file give the same cases in each.
    """
    readable = [target for target in targets.values() if target]
    return {name for each in readable for name in each.variables} if len(readable) == len(targets) else None


@dataclass(frozen=True)
class _SuiteBuilder:
    """Builds a `Suite` from the parts that were read, and reports each of its problems at the right line."""

    arguments: Mapping[str, Any]
    checks: list[tuple[AssertionBase, Location]]
    cases: list[tuple[Case, Location]]
    location: Location
    """The location of the `[suite]` table."""
    cases_file: CasesFile = field(default_factory=CasesFile)

    def build(self, wanted: Callable[[str | None], bool] = lambda key: True) -> Suite | None:
        """Returns the suite, or None after reporting those of its problems whose key is `wanted`."""
        checks, cases = [check for check, _ in self.checks], [case for case, _ in self.cases]
        try:
            return SUITE_FORM.construct({**self.arguments, "assertions": checks, "cases": cases})
        except Refusal as refusal:
            for problem in refusal.problems:
                if wanted(problem.key):
                    self._locate(problem).report(problem.message, problem.redacted)
            return None

    def validate_partial(self, all_checks_read: bool) -> None:
        """Reports what is certainly wrong, when some checks or cases could not be read.

        The suite is built once without checks and once without cases, ignoring the problems of the part
        left out. Otherwise an unreadable check would be reported again for each case that names it.
        """
        cases = [(replace(case, assertions=()) if case.assertions else case, at) for case, at in self.cases]
        ignored = {*_CHECK_KEYS, "never_noise", *([] if cases else ["cases"])}
        replace(self, checks=[], cases=cases).build(lambda key: key not in ignored)
        if all_checks_read and self.checks:
            replace(self, cases=[]).build(lambda key: key in _CHECK_KEYS)

    def _locate(self, problem: Problem) -> Location:
        for item, location in (*self.checks, *self.cases):
            if item is problem.item:
                # The message already names the case.
                return location.at(label="") if isinstance(item, Case) else location
        if problem.key == "environments":
            return replace(self.location, key_path=("env",), label="[env]")
        return self.location.at(problem.key) if problem.key else self.location


def _read_suite(
    document: Mapping[str, Any], targets: _Targets, location: Location
) -> tuple[Suite | None, _SuiteBuilder]:
    """Returns the suite, or None if it is invalid, and a builder that holds the parts that were read."""
    reader, variables = CheckReader(), _collect_variables(targets)
    checks, all_checks_read = _read_checks(document, location.at("assertions"), reader)
    location = location.at("suite", label="[suite]")
    if "suite" not in document or not require_table(document["suite"], location, "`suite`"):
        return None, _SuiteBuilder({}, checks, [], location)
    settings = {key: value for key, value in document["suite"].items() if key in OPTIONS_FORM.rules}
    options = OPTIONS_FORM.build(settings, location, {})
    parse = "parse" in document["suite"]
    readers = {
        "cases": lambda value, at: (
            options and read_cases(read_path(value, at), at, options, reader, variables, parse=parse)
        )
    }
    arguments = SUITE_FORM.read_arguments(document["suite"], location, readers)
    arguments["environments"] = [name for name in targets if name is not None]
    cases = arguments["cases"]
    found = CasesFile() if cases is UNREADABLE else cases
    builder = _SuiteBuilder(arguments, checks, found.cases, location, found)
    # A problem in any file but the suite's own is in the cases file.
    bad_cases = cases is UNREADABLE or any(each.location.file != location.file for each in location.problems)
    if all_checks_read and not bad_cases:
        parts = [check for check, _ in checks], [case for case, _ in found.cases]
        if not (message := explain_missing_expected(*parts, found.expected_fix)):
            return builder.build(), builder
        location.at("cases").report(message)
        builder.validate_partial(all_checks_read=False)  # What the checks lack has just been said.
        return None, builder
    builder.validate_partial(all_checks_read)
    return None, builder


def _read_checks(
    document: Mapping[str, Any], location: Location, reader: CheckReader
) -> tuple[list[tuple[AssertionBase, Location]], bool]:
    """Returns the valid checks with their locations, and whether those are all of the checks."""
    if "assertions" not in document:
        return [], document.keys() <= set(_SECTIONS)  # They may be under a misspelt name.
    if not isinstance(tables := document["assertions"], list):
        location.report(f"`assertions` is {describe(tables)}. Start each check with `[[assertions]]`.")
        return [], False
    checks = []
    for index, table in enumerate(tables):
        if check := reader.read(table, at := location.at(index, label=f"[[assertions]] #{index + 1}")):
            checks.append((check, at))
    return checks, len(checks) == len(tables)


def _validate_cases_for_targets(targets: _Targets, cases: list[Case], location: Location) -> None:
    """Reports the cases that a target cannot send, for lack of a variable say, without repeats."""
    reported = set()
    for name, target in targets.items():
        for problem in target.case_problems(cases) if target else ():
            if problem not in reported:
                reported.add(problem)
                _locate_target(name, location).report(problem)


def _read_artifacts(
    targets: _Targets, chosen: str | None, builder: _SuiteBuilder
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Reads the chosen environment's artifacts. `pinned` may also name those of the other environments."""
    by_environment: dict[str | None, Sequence[Path]] = {
        name: getattr(target, "artifacts", tuple)() for name, target in targets.items()
    }
    other_paths = [path for paths in by_environment.values() for path in paths]
    pinned = _get_paths(builder.arguments, "pinned") if all(targets.values()) else ()
    declared = _get_paths(builder.arguments, "artifacts")
    return read_artifacts(declared, by_environment[chosen], pinned, builder.location, other_paths)


def _get_paths(arguments: Mapping[str, Any], key: str) -> Sequence[Path]:
    """Returns the paths under a key of `[suite]`, or none if building the suite has refused the value."""
    try:
        return tuple(SUITE_FORM.rules[key].convert(arguments.get(key, ())))
    except Mismatch:
        return ()


_FORBIDDEN = {
    "api_key": NO_API_KEY,
    "client": "a client is a Python object, which a test passes in. Write a suite.py for that.",
    "request": "a body that is computed needs a function. Use `[target.body]`, or write a suite.py.",
}
_HTTP_FORBIDDEN = {
    **_FORBIDDEN,
    "api_key": 'a suite file gets committed. Put "${DIGLINE_NAME}" in `headers`, and set that variable.',
}
_PROVIDER_FORBIDDEN = {**_FORBIDDEN, "model": 'it is the second half of `provider = "provider/model"`.'}

HTTP_FORM = Form(HttpTarget, "an `http` target", _HTTP_FORBIDDEN, discriminators=("type",))
PRICE_FORM = Form(ModelPrice, "`pricing`")


@cache
def get_provider_form(target: type[BuiltInTarget], name: str) -> Form[BuiltInTarget]:
    return Form(target, f"a target of `{name}`", _PROVIDER_FORBIDDEN, discriminators=("type", "provider"))


def read_target(table: Any, location: Location) -> BuiltInTarget | None:
    if not require_table(table, location, "`target`"):
        return None
    if table.get("type") == "http":
        return HTTP_FORM.build(table, location, {**_make_path_readers(HTTP_FORM), "pricing": _read_price})
    if table.get("type") != "provider":
        location.at("type").report(_explain_unknown_type(table.get("type")))
        return None
    with location.at("provider").catch_refusal():
        return _read_provider_target(table, location)
    return None


def _read_price(table: Any, location: Location) -> ModelPrice | None:
    return PRICE_FORM.build(table, location, {})


def read_environment(name: str, table: Any, base: Any, location: Location) -> BuiltInTarget | None:
    """Returns the target of `[env.NAME]`: the `[target]` table `base`, with the keys that it overrides."""
    if not require_table(table, location, "an environment"):
        return None
    for key in sorted(table.keys() - {"target"}):
        report_unknown_key(key, ["target"], location, "an environment", {})
    changes = table.get("target", {})
    location = location.at("target", label=f"[env.{name}.target]")
    if not require_table(changes, location, "`target`") or not isinstance(base, dict):
        return None
    # The keys of one type of target mean nothing to the other.
    kept = base if changes.get("type") in (None, base.get("type")) else {}
    # A problem inherited from `[target]` has been reported there, and is not repeated.
    scratch = replace(location, problems=[])
    target = read_target({**kept, **changes}, scratch)
    reported = {each.message for each in location.problems if each.location.key_path[:1] == ("target",)}
    location.problems.extend(each for each in scratch.problems if each.message not in reported)
    return target


def _read_provider_target(table: Any, location: Location) -> BuiltInTarget | None:
    if not isinstance(table.get("provider"), str):
        raise Refusal('a `provider` target needs `provider = "provider/model"`, as text. Add it.')
    name, model = split_coordinate(table["provider"])
    provider = find_provider(name)

    def read_pricing(table: Any, location: Location) -> Any:
        price = PRICE_FORM.build(table, location, {})
        return provider.pricing.override(model, price) if price else None

    form = get_provider_form(provider.target, provider.name)
    return form.build(table, location, {**_make_path_readers(form), "pricing": read_pricing}, model=model)


def _make_path_readers(form: Form[Any]) -> dict[str, Reader]:
    return {key: read_path for key in form.rules if key.endswith("_file")}


def read_path(value: object, location: Location) -> Path:
    """Reads the value of a key that names a file, relative to the suite's folder."""
    if not isinstance(value, str) or not value:
        raise Refusal(f"`{location.key_path[-1]}` takes a file's path, not {describe(value)}.")
    return resolve_declared_file(location.file.parent, value)


def _explain_unknown_type(token: object) -> str:
    found = "is missing" if token is None else f"is {describe(token)}"
    guess = suggest_near_miss(token, ["http", "provider"]) if isinstance(token, str) else None
    fix = guess or "A target that is a function needs a suite.py."
    return f'`type` takes "http" or "provider", and it {found}. {fix}'
