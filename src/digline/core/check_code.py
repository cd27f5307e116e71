"""Digests the user's own code behind a check, so that `@run::baseline` notices when it changes.

A check's identity leaves out the constants that it reads, the methods of a custom class and a judge's code.
This digest covers them. It must be the same in every run and on every machine, and no secret may feed it. So
nearly all of it is syntax, which `code_syntax.py` reads. A value counts only if it was passed in, to a
factory, a constructor or a `partial`, since the syntax of that call is not followed. Even then a text counts
only if it is written in one of the files that were read, because any other may come from the environment.
"""

import dataclasses
import enum
import functools
import inspect
import numbers
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from digline.core.base import AssertionBase, BuiltInCheck
from digline.core.checks.judged import unwrap
from digline.core.checks.pii import PiiPattern
from digline.core.code_syntax import LIMITS, Syntax, SyntaxReader
from digline.core.digest import canonical, digest, find_bound_values
from digline.core.identity import identity
from digline.core.judges import coordinate_of, judge_label
from digline.core.source_file import CREDENTIAL_NAME, SourceFile, is_users_file

_CONNECTION_NAME = re.compile(r"(?:^|_)(?:port|timeout|retries|debug|verbose)(?:_|$)", re.IGNORECASE)
_PRIVATE_PREFIX = re.compile(r"^_[A-Z]\w*?__|^_+")
_MOST_DEPTH = 10


class _Place(NamedTuple):
    """Where a value was found."""

    depth: int = 0
    is_passed: bool = False
    """False for the parameters of digline's own checks, which are in their identity."""
    files: frozenset[SourceFile] = frozenset()
    """Those that were followed on the way to it."""

    def enter(self, syntax: Syntax | None) -> "_Place":
        return _Place(self.depth, True, self.files | syntax.files if syntax else self.files)


class CodeDigester:
    """Digests the checks of one suite. What they share is read once."""

    def __init__(self, suite_file: PurePath, name_path: Callable[[PurePath], str | None]) -> None:
        """`name_path` makes a path portable, or returns None for one outside the project."""
        self._suite_file = str(suite_file)
        self._name_path = name_path
        self._reader = SyntaxReader(self._suite_file)
        self._known: dict[tuple[int, _Place], tuple[object, str | None]] = {}
        """Each value is kept beside its digest, so that no other takes its `id`."""

    def digest(self, check: AssertionBase) -> str | None:
        """Returns None for a check that runs none of the user's code."""
        description = self._describe_object(unwrap(check), _Place())
        return digest(description) if description else None

    def _describe(self, value: Any, place: _Place) -> str | None:
        """Returns None if there is nothing to watch."""
        if value is None or place.depth == _MOST_DEPTH:
            return None
        is_plain = isinstance(value, str | bytes | numbers.Number | range | re.Pattern | PurePath)
        if is_plain and not isinstance(value, enum.Enum):
            return self._describe_plain(value, place) if place.is_passed else None
        if (key := (id(value), place)) not in self._known:
            description = self._describe_compound(
                value, _Place(place.depth + 1, place.is_passed, place.files)
            )
            self._known[key] = value, digest(description) if description else None
        return self._known[key][1]

    def _describe_plain(self, value: Any, place: _Place) -> str | None:
        if isinstance(value, str | bytes):
            return ascii(value) if self._is_written(value, place) else None
        if isinstance(value, re.Pattern):
            return ascii([value.pattern, value.flags]) if self._is_written(value.pattern, place) else None
        if isinstance(value, PurePath):
            is_written = self._is_written(value.as_posix(), place) or all(
                self._is_written(each, place) for each in value.parts
            )
            return self._name_path(value) if value.is_absolute() or is_written else None
        return str(canonical(value) if isinstance(value, float) else value)

    def _is_written(self, text: str | bytes, place: _Place) -> bool:
        files = [*place.files, *map(self._reader.open, filter(is_users_file, [self._suite_file]))]
        return any(file.has_literal(text) for file in files)

    def _describe_compound(self, value: Any, place: _Place) -> Any:
        if isinstance(value, functools.partial):
            return self._describe_partial(value, place)
        if isinstance(value, MethodType | BuiltinFunctionType):
            function = self._describe(value.__func__, place) if isinstance(value, MethodType) else None
            return _drop_empty(
                [function or (place.is_passed and value.__name__), self._describe(value.__self__, place)]
            )
        if isinstance(value, FunctionType) and (syntax := self._reader.read_function(value.__code__)):
            return [syntax.digest, self._describe_named(_list_passed(value, syntax), place.enter(syntax))]
        if isinstance(value, type):
            return self._describe_class(value, place) or (place.is_passed and value.__name__)
        if isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            return place.is_passed and value.__name__
        if isinstance(value, ModuleType):
            return None
        described = [self._describe_object(value, place), self._describe_items(value, place)]
        if not any(described) and inspect.getattr_static(
            value, "__wrapped__", None
        ):  # A library's decorator.
            return self._describe(value.__wrapped__, place)
        return _drop_empty(described)

    def _describe_items(self, value: object, place: _Place) -> Any:
        if isinstance(value, enum.Enum):
            return place.is_passed and value.name
        if isinstance(value, SimpleNamespace):
            return self._describe_named(vars(value).items(), place)
        if isinstance(value, Mapping) and value is not os.environ:
            keys = ((text, key) for key in value if (text := self._describe(key, place)))
            return sorted(
                [text, *self._describe_named([(str(key), value[key])], place).values()] for text, key in keys
            )
        if isinstance(value, list | tuple | set | frozenset):
            found = _drop_empty(self._describe(each, place) for each in value)
            return found if isinstance(value, list | tuple) else sorted(found)
        return None

    def _describe_named(self, values: Iterable[tuple[str, object]], place: _Place) -> dict[str, str]:
        if place.is_passed:
            values = (pair for pair in values if not _says_how_to_connect(pair[0]))
        return {name: found for name, each in values if (found := self._describe(each, place))}

    def _describe_partial(self, value: "functools.partial[Any]", place: _Place) -> Any:
        code = value.func.__code__ if isinstance(value.func, FunctionType) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        named = [
            *zip(names, value.args, strict=False),
            ("*", value.args[len(names) :]),
            *value.keywords.items(),
        ]
        inside = place.enter(code and self._reader.read_function(code))
        return _drop_empty([self._describe(value.func, place), self._describe_named(named, inside)])

    def _describe_class(self, cls: type, place: _Place) -> Any:
        if (syntax := self._reader.read_class(cls, is_check=not place.depth)) is None:
            return None
        # A class that is made in a factory keeps what that was given in its constants and its methods.
        members = (
            [pair for each in cls.__mro__[::-1] for pair in vars(each).items()] if syntax.variables else []
        )
        passed = [(name, each) for name, each in members if name in syntax.variables]
        for _, member in members:
            if isinstance(member, FunctionType) and isinstance(
                method := inspect.unwrap(member), FunctionType
            ):
                passed += [pair for pair in find_bound_values(method).items() if pair[0] in syntax.variables]
        return [syntax.digest, self._describe_named(_drop_limits(passed, place), place.enter(syntax))]

    def _describe_object(self, value: object, place: _Place) -> Any:
        if coordinate_of(value):
            return place.is_passed and judge_label(value)
        syntax = self._reader.read_class(type(value), is_check=not place.depth)
        described: list[Any] = []
        # Of a library's objects, only digline's checks and patterns hold the user's functions.
        if isinstance(value, BuiltInCheck | PiiPattern):
            described.append(self._describe_named(_list_attributes(value), place._replace(is_passed=False)))
        if syntax:
            given = {_PRIVATE_PREFIX.sub("", name) for name in syntax.given}
            passed = _drop_limits((pair for pair in _list_attributes(value) if pair[0] in given), place)
            described += [
                self._describe_class(type(value), place),
                self._describe_named(passed, place.enter(syntax)),
            ]
        elif place.is_passed and isinstance(value, AssertionBase):
            described.append(self._identify(value, place))
        return _drop_empty(described)

    def _identify(self, check: AssertionBase, place: _Place) -> Any:
        """For one of digline's checks that the user's code calls. Its identity would hash any text in it."""
        inner: Any = unwrap(check)
        fields = (each for each in dataclasses.fields(inner) if each.name not in LIMITS)
        texts: list[str] = []
        for each in fields:
            if (given := getattr(inner, each.name)) != each.default:
                texts += _list_texts(given)
        is_public = all(self._is_written(text, place) for text in texts)
        return [
            identity(check) if is_public else type(inner).__name__,
            check.threshold,
            getattr(inner, "cap", None),
        ]


def _list_texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _list_texts(each)


def _says_how_to_connect(name: str) -> bool:
    return bool(_CONNECTION_NAME.search(name) or CREDENTIAL_NAME.search(name))


def _drop_empty(descriptions: Iterable[Any]) -> list[Any]:
    return [each for each in descriptions if each]


def _drop_limits(values: Iterable[tuple[str, object]], place: _Place) -> Iterator[tuple[str, object]]:
    """Only the check itself has limits. A judge's `threshold` decides its scores."""
    return (pair for pair in values if place.depth or pair[0] not in LIMITS)


def _list_passed(function: FunctionType, syntax: Syntax) -> Iterator[tuple[str, object]]:
    """Yields the values in a function's closure and defaults that its factory was given."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount][::-1]
    defaults = dict(zip(positional, (function.__defaults__ or ())[::-1], strict=False))
    for name, value in (find_bound_values(function) | defaults).items():
        if name in (syntax.variables if name in code.co_freevars else syntax.given):
            yield name, value


def _list_attributes(value: object) -> Iterator[tuple[str, object]]:
    """Yields what an object stores, under names with no mark of privacy. It runs no property."""
    stored = {name: getattr(value, name, None) for name in _list_slots(type(value))}  # type: ignore[arg-type]
    for name, each in (stored | dict(getattr(value, "__dict__", {}))).items():
        yield _PRIVATE_PREFIX.sub("", name) if name.startswith("_") else name, each


@functools.lru_cache(maxsize=256)
def _list_slots(cls: type) -> list[str]:
    return [
        name
        for each in cls.__mro__
        for name, member in vars(each).items()
        if inspect.ismemberdescriptor(member)
    ]
