"""Loads a TOML suite: `[suite]`, `[target]`, `[[assertions]]`, `[env.NAME]` and the cases file.

Each part is read even if another is invalid, so that one refusal lists every problem. A problem that only
follows from another one, such as an aggregate over a check that could not be read, is left out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from digline._util.files import make_relative, read_text
from digline.core.base import AssertionBase
from digline.core.errors import Refusal
from digline.core.fields import Mismatch
from digline.core.wording import describe, suggest_near_miss
from digline.load.artifacts import read_artifacts, resolve_declared_file, validate_globs
from digline.load.cases.advice import explain_missing_expected
from digline.load.cases.files import list_cases_files
from digline.load.cases.options import OPTIONS_FORM
from digline.load.cases.read import CasesNotes, CasesReader
from digline.load.forms import NO_API_KEY, CheckReader, Form, Reader, report_unknown_key, require_table
from digline.load.judges import ADD_JUDGE_IN_TOML, JudgeBinder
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

_ENVIRONMENT_FORBIDDEN = {
    "judge": "every environment has the `judge` of `[suite]`, so that their scores can be compared."
}

_TARGET_FORBIDDEN = {
    "api_key": NO_API_KEY,
    "client": "a client is a Python object, which a test passes in. Write a suite.py for that.",
    "request": "a body that is computed needs a function. Use `[target.body]`, or write a suite.py.",
}
_HTTP_FORBIDDEN = {
    **_TARGET_FORBIDDEN,
    "api_key": 'a suite file gets committed. Put "${DIGLINE_NAME}" in `headers`, and set that variable.',
}
_PROVIDER_FORBIDDEN = {
    **_TARGET_FORBIDDEN,
    "model": 'it is the second half of `provider = "provider/model"`.',
}
HTTP_FORM = Form(HttpTarget, "an `http` target", _HTTP_FORBIDDEN, discriminators=("type",))
PRICE_FORM = Form(ModelPrice, "`pricing`")

T = TypeVar("T")
_Targets = dict[str | None, BuiltInTarget | None]
"""The target of each `[env.NAME]` by name, and of `[target]` under None. An invalid target is None."""


def load_toml_suite(path: Path, environment: str | None) -> LoadedSuite:
    document, location = _read_document(path)
    targets = _read_targets(document, location)
    reader = _SuiteReader(location.at("suite", label="[suite]"))
    suite = reader.read(document, targets, location.at("assertions"))
    valid = {name: target for name, target in targets.items() if target}
    unsendable: dict[str, str | None] = {}  # Cases lack a variable, say. Each is said for its first target.
    for name, candidate in valid.items():
        for problem in candidate.case_problems(reader.cases):
            unsendable.setdefault(problem, name)
    for problem, name in unsendable.items():
        _locate_target(name, location).report(problem)
    chosen = environment if environment in targets else None
    target = targets[chosen]
    # A pinned file may be one of an invalid target's.
    pins = reader.get_paths("pinned") if all(targets.values()) else ()
    artifacts, pinned = read_artifacts(
        reader.get_paths("artifacts"), target, pins, reader.location, valid.values()
    )
    if suite:
        validate_globs(suite.depends_on, reader.location)
    if location.problems or not suite or not target:
        raise location.to_refusal()
    written = document["suite"]["cases"]
    checks = (*suite.assertions, *suite.run_assertions)
    return LoadedSuite(
        path,
        suite,
        target,
        chosen or suite.environment,
        artifacts,
        pinned,
        cases_files=tuple(make_relative(file, path.parent) for file in reader.notes.written),
        cases_globs=(written,) if isinstance(written, str) else tuple(written),
        check_lines=tuple(reader.places[id(check)].line or 1 for check in checks),
        cases_line=location.at("suite", "cases").line or 1,
        warnings=tuple(reader.notes.warnings),
        written=reader.notes.written,
    )


def _read_document(path: Path) -> tuple[dict[str, Any], Location]:
    location = Location(path)
    document = None
    with location.catch_refusal():
        text = read_text(path)
        document = parse_toml(text, location)
    if document is None:
        raise location.to_refusal()
    location = replace(location, lines=cache(lambda: find_toml_key_lines(text)))
    meant = set()
    for key in document:
        if key not in _SECTIONS:
            meant.add(report_unknown_key(key, _SECTIONS, location, "a suite file", _NOT_SECTIONS))
    for section in ("suite", "target"):
        if section not in document and section not in meant:
            location.report(f"a suite file needs a `[{section}]` table. Add one.")
    return document, location


def _read_targets(document: Mapping[str, Any], location: Location) -> _Targets:
    base = document.get("target")
    targets: _Targets = {None: None}
    if base is not None:
        targets[None] = _read_target(base, _locate_target(None, location))
    tables = document.get("env", {})
    if require_table(tables, location.at("env"), "`env`"):
        for name, table in tables.items():
            targets[name] = _read_environment(name, table, base, _locate_target(name, location))
    return targets


def _read_environment(name: str, table: Any, base: Any, location: Location) -> BuiltInTarget | None:
    """Returns the target of `[env.NAME]`: the `[target]` table `base`, with the keys that it overrides."""
    if not require_table(table, location, "an environment"):
        return None
    for key in sorted(table.keys() - {"target", "inherit"}):
        report_unknown_key(key, ["target", "inherit"], location, "an environment", _ENVIRONMENT_FORBIDDEN)
    inherits = table.get("inherit", True)
    if not isinstance(inherits, bool):
        location.at("inherit").report(f"`inherit` takes true or false, not {describe(inherits)}.")
    changes = table.get("target", {})
    location = location.at("target", label=f"[env.{name}.target]")
    if not require_table(changes, location, "`target`") or not isinstance(base, dict):
        return None
    if not inherits or changes.get("type") not in (None, base.get("type")):
        base = {}  # The keys of one type of target mean nothing to the other.
    dropped = set()
    if _name_model({**base, **changes}) != _name_model(base):
        dropped.add("pricing")  # It is the other model's.
    for pair in ({"prompt", "prompt_file"}, {"system", "system_file"}):
        if not pair.isdisjoint(changes):  # Either form replaces the other.
            dropped |= pair
    base = {key: value for key, value in base.items() if key not in dropped}
    scratch = replace(location, problems=[])
    target = _read_target({**base, **changes}, scratch)
    # A problem inherited from `[target]` has been reported there, and is not repeated.
    inherited = {known.message for known in location.problems if known.location.key_path[:1] == ("target",)}
    for problem in scratch.problems:
        if problem.message not in inherited:
            location.problems.append(problem)
    return target


def _name_model(table: Mapping[str, Any]) -> object:
    """Returns what chooses the model in a target's table. Another host alone is the same service."""
    body = table.get("body")
    if table.get("type") != "http":
        return table.get("provider")
    if isinstance(body, dict) and "model" in body:
        return body["model"]
    return [body, str(table.get("url")).split("/", 3)[3:]]


def _read_target(table: Any, location: Location) -> BuiltInTarget | None:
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


def _explain_unknown_type(token: object) -> str:
    given = "missing" if token is None else describe(token)
    fix = "A target that is a function needs a suite.py."
    if isinstance(token, str):
        fix = suggest_near_miss(token, ["http", "provider"]) or fix
    return f'`type` takes "http" or "provider", and it is {given}. {fix}'


def _read_provider_target(table: Any, location: Location) -> BuiltInTarget | None:
    if not isinstance(table.get("provider"), str):
        raise Refusal('a `provider` target needs `provider = "provider/model"`, as text. Add it.')
    name, model = split_coordinate(table["provider"])
    provider = find_provider(name)

    def read_pricing(table: Any, location: Location) -> Any:
        price = _read_price(table, location)
        return provider.pricing.override(model, price) if price else None

    form = get_provider_form(provider.target, provider.name)
    return form.build(table, location, {**_make_path_readers(form), "pricing": read_pricing}, model=model)


@cache
def get_provider_form(target: type[BuiltInTarget], name: str) -> Form[BuiltInTarget]:
    return Form(target, f"a target of `{name}`", _PROVIDER_FORBIDDEN, discriminators=("type", "provider"))


def _read_price(table: Any, location: Location) -> ModelPrice | None:
    return PRICE_FORM.build(table, location, {})


def _make_path_readers(form: Form[Any]) -> dict[str, Reader]:
    return {key: _read_path for key in form.rules if key.endswith("_file")}


def _read_path(value: object, location: Location) -> Path:
    """Reads the value of a key that names a file, relative to the suite's folder."""
    if not isinstance(value, str) or not value:
        raise Refusal(f"`{location.key_path[-1]}` takes a file's path, not {describe(value)}.")
    return resolve_declared_file(location.file.parent, value)


def _locate_target(environment: str | None, location: Location) -> Location:
    if environment is None:
        return location.at("target", label="[target]")
    return location.at("env", environment, label=f"[env.{environment}]")


class _SuiteReader:
    """Builds a `Suite` from the parts that can be read, and reports each problem at its line."""

    def __init__(self, location: Location) -> None:
        self.location = location
        """That of the `[suite]` table."""
        self.cases: list[Case] = []
        self.notes = CasesNotes()
        self.places: dict[int, Location] = {}
        """That of each check and case, by its `id`."""
        self._arguments: dict[str, Any] = {}
        self._checks = CheckReader()

    def read(self, document: Mapping[str, Any], targets: _Targets, at_checks: Location) -> Suite | None:
        location = self.location
        located, all_checks_read = self._read_checks(document, at_checks)
        if "suite" not in document or not require_table(document["suite"], location, "`suite`"):
            return None
        self._read_arguments(document["suite"], targets)
        judge = self._arguments.get("judge")
        binder = JudgeBinder(None if judge is UNREADABLE else judge, self._checks.judges)
        checks = [self._place(binder.bind(check), at) for check, at in located]
        all_cases_read = self._arguments["cases"] is not UNREADABLE
        if all_cases_read:
            for case, at in self._arguments["cases"]:  # A problem's message already names its case.
                self.cases.append(self._place(binder.bind_case(case), at.at(label="")))
            # A problem in any file but the suite's own is in a cases file.
            all_cases_read = all(problem.location.file == location.file for problem in location.problems)
        if judge is None and (message := binder.explain_missing_judge(ADD_JUDGE_IN_TOML)):
            location.report(message)
        if all_checks_read and all_cases_read:
            message = explain_missing_expected(checks, self.cases, self.notes.expected_fix)
            if not message:
                return self._build(checks, self.cases, lambda key: True)
            location.at("cases").report(message)
            all_checks_read = False  # What they lack has just been said.

        # To report what is certainly wrong, the suite is built once without checks and once without cases.
        # Otherwise an unreadable check would be reported again for each case that names it.
        bare = [self._place(replace(case, assertions=()), self.places[id(case)]) for case in self.cases]
        self._build(
            [], bare, lambda key: key not in (*_CHECK_KEYS, "never_noise") and (bare or key != "cases")
        )
        if all_checks_read and checks:
            self._build(checks, [], lambda key: key in _CHECK_KEYS)
        return None

    def _place(self, item: T, location: Location) -> T:
        self.places[id(item)] = location
        return item

    def _read_checks(
        self, document: Mapping[str, Any], location: Location
    ) -> tuple[list[tuple[AssertionBase, Location]], bool]:
        """Returns the valid checks with their locations, and whether those are all of the checks."""
        if "assertions" not in document:
            return [], document.keys() <= set(_SECTIONS)  # They may be under a misspelt name.
        tables = document["assertions"]
        if not isinstance(tables, list):
            location.report(f"`assertions` is {describe(tables)}. Start each check with `[[assertions]]`.")
            return [], False
        checks = []
        for index, table in enumerate(tables):
            at = location.at(index, label=f"[[assertions]] #{index + 1}")
            if check := self._checks.read(table, at):
                checks.append((check, at))
        return checks, len(checks) == len(tables)

    def _read_arguments(self, table: Mapping[str, Any], targets: _Targets) -> None:
        variables = None
        if all(targets.values()):  # Those of every environment, so that a table gives the same cases in each.
            variables = set[str]()
            for target in filter(None, targets.values()):
                variables.update(target.variables)
            if isinstance(table.get("files"), list):
                variables.update(map(str, table["files"]))
        settings = {key: value for key, value in table.items() if key in OPTIONS_FORM.rules}
        options = OPTIONS_FORM.build(settings, self.location, {})

        def read_cases(value: Any, at: Location) -> object:
            if options is None:
                return None
            paths = [_read_path(name, at) for name in list_cases_files(at.file.parent, value)]
            return CasesReader(options, self._checks, variables, "parse" in table, self.notes).read(paths, at)

        readers: dict[str, Reader] = {
            "cases": read_cases,
            "judge": self._checks.read_suite_judge,
            "simulator": self._checks.read_simulator,
        }
        self._arguments = SUITE_FORM.read_arguments(table, self.location, readers)
        self._arguments["environments"] = [name for name in targets if name is not None]

    def _build(
        self, checks: list[AssertionBase], cases: list[Case], wanted: Callable[[str | None], object]
    ) -> Suite | None:
        """Returns the suite, or None after reporting those of its problems whose key is `wanted`."""
        try:
            return SUITE_FORM.construct({**self._arguments, "assertions": checks, "cases": cases})
        except Refusal as refusal:
            for problem in refusal.problems:
                at = self.location
                if problem.key == "environments":
                    at = replace(at, key_path=("env",), label="[env]")
                elif problem.key:
                    at = at.at(problem.key)
                if wanted(problem.key):
                    self.places.get(id(problem.item), at).report(problem.message, problem.redacted)
            return None

    def get_paths(self, key: str) -> Sequence[Path]:
        """Returns the paths under a key of `[suite]`, or none if building the suite has refused the value."""
        try:
            return tuple(SUITE_FORM.rules[key].convert(self._arguments.get(key, ())))
        except Mismatch:
            return ()
