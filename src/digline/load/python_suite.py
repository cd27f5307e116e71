"""Loads a Python suite: runs the file, reads its `suite` and `target`, and serves its `load_cases`.

An exception in the file becomes a refusal at the user's own line, without the traceback frames of digline
or of libraries.
"""

import ast
import importlib.util
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from digline._util.files import find_project_root, is_users_file, read_text
from digline.core.errors import RUN_UNREDACTED, Refusal
from digline.core.wording import describe, find_near_miss, join_names
from digline.load.artifacts import read_artifacts, validate_globs
from digline.load.case_files import digest_case_files
from digline.load.cases.advice import explain_missing_expected
from digline.load.cases.files import list_cases_files
from digline.load.cases.options import IN_PYTHON, CaseOptions
from digline.load.cases.read import CasesNotes, CasesReader
from digline.load.check_code import digest_check_code
from digline.load.forms import CheckReader
from digline.load.imports import allow_sibling_imports, find_package, make_module_name, name_suite_module
from digline.load.judges import bind_suite
from digline.load.locations import Location
from digline.load.project_code import ProjectCode
from digline.load.python_lines import find_assignment_lines, find_case_lines, find_check_lines
from digline.load.target_code import find_target_code
from digline.run.case import Case
from digline.run.suite import LoadedSuite, Suite
from digline.run.target import BuiltInTarget

_HOW_TO_DEFINE = {"suite": "Add `suite = Suite(...)`.", "target": "Add `def target(case): ...`."}


# The folder and the notes of the suite whose file is running. The user's own code calls `load_cases`, so
# these cannot be passed to it as arguments.
_LOADING: ContextVar[tuple[Path, CasesNotes] | None] = ContextVar("digline_loading", default=None)


def load_python_suite(path: Path, environment: str | None) -> LoadedSuite:
    location = Location(path)
    notes = CasesNotes()
    with allow_sibling_imports(path), _convert_errors(location):
        tree = ast.parse(read_text(path), str(path))
        module = _execute(tree, path, notes)
        location = Location(path, cache(lambda: find_assignment_lines(tree)), problems=location.problems)
        project = ProjectCode(path)
        at_suite = location.at("suite")
        suite = None
        target: Any = None
        with at_suite.catch_refusal():
            suite = _read_suite(module)
        with location.at("target").catch_refusal():
            target = _read_target(module)
        if suite:
            if not environment or environment not in suite.environments:
                environment = suite.environment
            target, built_in = _choose_target(target, suite, environment, location.at("target"))
            checks = (*suite.assertions, *suite.run_assertions)
            if message := explain_missing_expected(checks, suite.cases, notes.expected_fix):
                at_suite.report(message)
            artifacts, pinned = read_artifacts(suite.artifacts, target, suite.pinned, at_suite, built_in)
            validate_globs(suite.depends_on, at_suite)
        if suite and environment and not location.problems:
            code_digests, code_lines, code_names = digest_check_code(project, module, suite)
            case_lines, cases_line = find_case_lines(tree, suite.cases, at_suite.line or 1)
            return LoadedSuite(
                path,
                suite,
                target,
                environment,
                artifacts,
                pinned,
                module,
                check_lines=find_check_lines(tree, checks, at_suite.line or 1),
                case_lines=case_lines,
                cases_line=cases_line,
                root=find_project_root(path.parent),
                warnings=tuple(notes.warnings),
                written=notes.written,
                code_digests=code_digests,
                code_lines=code_lines,
                code_names=code_names,
                target_code=find_target_code(project, target),
                case_files=digest_case_files(
                    suite.cases, path.parent, artifacts, has_own_checks=bool(code_digests)
                ),
            )
    raise location.to_refusal()


def run_suite_file(path: Path) -> None:
    """Imports a suite file for its functions, as a process of a pool has to."""
    _execute(ast.parse(read_text(path), str(path)), path, CasesNotes())


def _execute(tree: ast.Module, path: Path, notes: CasesNotes) -> ModuleType:
    """Runs the file as a new module. In a package it becomes a submodule, so that relative imports work."""
    package, _ = find_package(path.parent.resolve())
    if package:
        importlib.import_module(package)
    name = f"{package}.{make_module_name(path)}".lstrip(".")
    module = importlib.util.module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    module.__name__ = name_suite_module(path)
    sys.modules[module.__name__] = module  # Dataclasses and pickle look a class's module up by name.
    token = _LOADING.set((path.parent, notes))
    try:
        # Compiled from the text: cached bytecode misses an edit that keeps the size, within one second.
        exec(compile(tree, str(path), "exec", dont_inherit=True), module.__dict__)
    finally:
        _LOADING.reset(token)
    return module


def _read_suite(module: ModuleType) -> Suite:
    suite = _get_defined(module, "suite")
    if not isinstance(suite, Suite):
        raise Refusal(f"`suite` must be a `Suite`, not {describe(suite)}. {_HOW_TO_DEFINE['suite']}")
    return bind_suite(suite)


def _read_target(module: ModuleType) -> Any:
    target = _get_defined(module, "target")
    if isinstance(target, dict) and target:
        if all(isinstance(member, BuiltInTarget) for member in target.values()):
            return target
        raise Refusal(
            "a dictionary of targets holds only providers' and HTTP targets. "
            "Write one function instead, and give it the parameter `digline_env`."
        )
    if isinstance(target, type) or not callable(target):
        wanted = "a function of a case, or an object that can be called"
        raise Refusal(f"`target` must be {wanted}, not {describe(target)}.")
    try:
        inspect.signature(target).bind_partial(None)
    except (TypeError, ValueError):
        raise Refusal("`target` must take the case as its first argument: `def target(case): ...`.") from None
    return target


def _choose_target(
    target: Any, suite: Suite, environment: str, location: Location
) -> tuple[Any, list[BuiltInTarget]]:
    """Returns this environment's target, and the built-in ones of all, after checking their cases."""
    built_in = [target] if isinstance(target, BuiltInTarget) else []
    if isinstance(target, dict):
        declared = dict.fromkeys([suite.environment, *suite.environments])
        if target.keys() != declared.keys():
            location.report(
                f"`target` has the keys {join_names(map(str, target))}, and the suite's environments are "
                f"{join_names(declared)}. Give each environment one target."
            )
        built_in = list(target.values())
        target = target.get(environment)
    problems: list[str] = []
    for candidate in built_in:
        problems += candidate.case_problems(suite.cases)
    for problem in dict.fromkeys(problems):
        location.report(problem)
    return target, built_in


def _get_defined(module: ModuleType, name: str) -> Any:
    if name in vars(module):
        return vars(module)[name]
    close = find_near_miss(name, [key for key, value in vars(module).items() if not isinstance(value, type)])
    fix = f"Rename `{close}`, if that is it." if close else _HOW_TO_DEFINE[name]
    raise Refusal(f"a Python suite defines `{name}`, and this file does not. {fix}")


@contextmanager
def _convert_errors(location: Location) -> Iterator[None]:
    """Turns an error in the block into a `Refusal`. Ctrl-C and pytest's skip pass through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = _filter_user_frames(traceback.extract_tb(error.__traceback__), location.file)
        if isinstance(error, Refusal):
            raised_at = location
            if frames:
                raised_at = location.in_file(Path(frames[-1].filename)).on_line(frames[-1].lineno)
            # `str` includes the name of the class that refused, since one line may hold several calls.
            raised_at.report(str(error), error.redacted)
        else:
            line = getattr(error, "lineno", None)  # A syntax error has no frame in the file.
            for frame in frames:
                if frame.filename == str(location.file):
                    line = frame.lineno or line
            raised_at = location.on_line(line)
            redacted = f"importing this suite raised {type(error).__name__}. {RUN_UNREDACTED}"
            raised_at.report(_format_crash(error, location.file), redacted)
        raise location.to_refusal() from None


def _format_crash(error: BaseException, path: Path) -> str:
    """Returns a message with the traceback, keeping only the user's frames in each chained exception."""
    summary = traceback.TracebackException.from_exception(error, compact=True)
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = _filter_user_frames(link.stack, path)
        link = link.__cause__ or link.__context__
    text = "this suite could not be imported.\n" + "".join(summary.format()).rstrip()
    if isinstance(error, ImportError) and "relative import" in str(error):
        text += "\nImport a module beside the suite by its plain name, or add an `__init__.py` to the folder."
    return text


def _filter_user_frames(frames: traceback.StackSummary, path: Path) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if frame.filename == str(path) or is_users_file(frame.filename)]


def load_cases(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    columns: Mapping[str, str | Mapping[str, str]] | None = None,
    *,
    cases_path: str | None = None,
    cases_encoding: str | None = None,
    variables: Iterable[str] = (),
    parse: Literal["json"] | None = None,
) -> list[Case]:
    """Returns the cases in a file, in the files that a glob matches, or in a list of those.

    The options mean what the `[suite]` keys of the same names do. A relative path starts from the folder of
    the suite that is being loaded, or else from the working directory. `variables` gives the spelling of
    names that a header writes another way, such as `orderId` for `Order ID`.
    """
    try:
        options = CaseOptions(columns, cases_path, cases_encoding)  # type: ignore[arg-type]
    except Refusal as refusal:
        raise Refusal(*refusal.problems, subject="load_cases") from None
    if parse not in ("json", None):
        raise Refusal('`parse` takes "json", or None.', subject="load_cases")
    folder, notes = _LOADING.get() or (Path.cwd(), CasesNotes())
    location = Location(Path("load_cases"))
    names = {variables} if isinstance(variables, str) else set(variables)
    with location.catch_refusal():
        files = [folder / name for name in list_cases_files(folder, path)]
        reader = CasesReader(options, CheckReader(), names or None, bool(parse), notes, IN_PYTHON)
        cases = [case for case, _ in reader.read(files, location) or ()]
        named = join_names(file.name for file in files)
        if not (cases or location.problems):
            location.report(f"{named} holds no case. Add one.")
        if not location.problems and (missing := sorted(names.difference(*(case.vars for case in cases)))):
            location.report(
                f"`variables` names {join_names(missing)}, which no case in {named} has. Add the "
                f'column, or map one to it, as in `columns={{"vars.{missing[0]}": "COLUMN"}}`.'
            )
    if location.problems:
        raise location.to_refusal()
    if not _LOADING.get():
        for warning in notes.warnings:
            warnings.warn(warning.redacted or warning.message, stacklevel=2)
    return cases
