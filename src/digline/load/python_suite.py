"""Imports a Python suite, and turns whatever goes wrong into a refusal in the author's terms."""

import ast
import importlib.util
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import digline
from digline.core.errors import Refusal
from digline.core.wording import described, near_miss
from digline.load.artifacts import read_artifacts
from digline.load.modules import package_of, siblings, unique_name
from digline.load.places import Place
from digline.load.python_lines import assignment_lines, check_lines
from digline.run.files import read_text
from digline.run.loaded import LoadedSuite
from digline.run.suite import Suite
from digline.run.target import BuiltInTarget

_NOT_THE_AUTHORS = (
    Path(digline.__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)
_HOW_TO_DEFINE = {"suite": "Add `suite = Suite(...)`.", "target": "Add `def target(case): ...`."}


def load_python(path: Path, environment: str | None) -> LoadedSuite:
    place = Place(path)
    with siblings(path), _in_authors_terms(place):
        tree = ast.parse(read_text(path), str(path))
        module = _run(tree, path)
        place = Place(path, lambda: assignment_lines(tree), findings=place.findings)
        suite = _read_suite(module, place.at("suite"))
        target = _read_target(module, place.at("target"))
        if suite and isinstance(target, BuiltInTarget):
            for problem in target.case_problems(suite.cases):
                place.at("target").report(problem)
        if suite:
            offer = getattr(target, "artifacts", ())
            offered = offer() if callable(offer) else offer
            artifacts, pinned = read_artifacts(suite.artifacts, offered, suite.pinned, place.at("suite"))
    if place.findings or not suite:
        raise place.refusal()
    chosen = environment if environment and environment in suite.environments else suite.environment
    return LoadedSuite(
        path, suite, target, chosen, artifacts, pinned, module, check_lines=check_lines(tree, suite)
    )


def _run(tree: ast.Module, path: Path) -> ModuleType:
    package, _ = package_of(path.parent.resolve())
    if package:
        importlib.import_module(package)
    name = f"{package}.{unique_name(path)}".lstrip(".")
    module = importlib.util.module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    sys.modules[name] = module  # Dataclasses and pickle look a class's module up by name.
    # Compiled from the text: cached bytecode misses an edit that keeps the size and the second.
    exec(compile(tree, str(path), "exec", dont_inherit=True), module.__dict__)
    return module


def _read_suite(module: ModuleType, place: Place) -> Suite | None:
    if _is_defined("suite", module, place):
        if isinstance(module.suite, Suite):
            return module.suite
        place.report(f"`suite` must be a `Suite`, not {described(module.suite)}. {_HOW_TO_DEFINE['suite']}")
    return None


def _read_target(module: ModuleType, place: Place) -> Any:
    if not _is_defined("target", module, place):
        return None
    if isinstance(module.target, type) or not callable(module.target):
        found = described(module.target)
        place.report(f"`target` must be a function of a case, or an object that can be called, not {found}.")
        return None
    try:
        inspect.signature(module.target).bind_partial(None)
    except (TypeError, ValueError):
        place.report("`target` must take the case as its first argument: `def target(case): ...`.")
    return module.target


def _is_defined(name: str, module: ModuleType, place: Place) -> bool:
    if name in vars(module):
        return True
    close = near_miss(name, [each for each in vars(module) if not isinstance(vars(module)[each], type)])
    fix = f"Rename `{close}`, if that is it." if close else _HOW_TO_DEFINE[name]
    place.report(f"a Python suite defines `{name}`, and this file does not. {fix}")
    return False


@contextmanager
def _in_authors_terms(place: Place) -> Iterator[None]:
    """Other exceptions, such as Ctrl-C and pytest's skip, pass through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = _authors_frames(traceback.extract_tb(error.__traceback__), place.file)
        if isinstance(error, Refusal):
            raised_at = (
                place.in_file(Path(frames[-1].filename)).on_line(frames[-1].lineno) if frames else place
            )
            # `str` keeps the name of the class that refused, which a line of several calls needs.
            raised_at.report(str(error))
        else:
            line = next(
                (frame.lineno for frame in reversed(frames) if frame.filename == str(place.file)), None
            )
            place.on_line(line or getattr(error, "lineno", None)).report(_crash(error, place.file))
        raise place.refusal() from None


def _crash(error: BaseException, path: Path) -> str:
    link: traceback.TracebackException | None
    link = summary = traceback.TracebackException.from_exception(error, compact=True)
    while link:
        link.stack[:] = _authors_frames(link.stack, path)
        link = link.__cause__ or link.__context__
    text = "this suite could not be imported.\n" + "".join(summary.format()).rstrip()
    if isinstance(error, ImportError) and "relative import" in str(error):
        text += "\nImport a module beside the suite by its plain name, or add an `__init__.py` to the folder."
    return text


def _authors_frames(frames: traceback.StackSummary, path: Path) -> list[traceback.FrameSummary]:
    def is_authors(file: Path) -> bool:
        elsewhere = any(file.is_relative_to(folder) for folder in _NOT_THE_AUTHORS)
        return file == path or not (elsewhere or file.name.startswith("<"))

    return [frame for frame in frames if is_authors(Path(frame.filename))]
