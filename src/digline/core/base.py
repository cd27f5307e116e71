"""The base classes of checks: `AssertionBase` for all, and `BuiltInCheck` for digline's own.

Every subclass's `__call__` is wrapped, to note that a check is running and to give the verdict its `Origin`.
The truth of a verdict depends on both: see `verdict.py`. `_error`, `_graded` and `_binary` make a
`DraftVerdict`, which is true on any thread until `__call__` returns it.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from digline.core.calls import explain
from digline.core.data import dump_models, is_model
from digline.core.errors import Problem, refuse_any
from digline.core.fields import (
    SHARE,
    TEXT,
    THRESHOLD,
    constrain,
    is_number,
    read_share,
    validate_fields,
    value_problems,
)
from digline.core.values import (
    ALL_KINDS,
    SET_PARSE,
    TEXT_OR_STRUCTURED,
    CheckKind,
    EvaluatorInputs,
    OutputKind,
    output_kind,
)
from digline.core.verdict import (
    DECIMALS,
    IN_CHECK,
    RUNNING_CHECKS,
    DraftVerdict,
    Origin,
    Score,
    Verdict,
    is_score,
    status_of,
    to_python_scalar,
    with_origin,
)
from digline.core.wording import describe, join_names

Need = Literal["context", "expected"]
COMMON_FIELDS = {"name": TEXT, "threshold": THRESHOLD, "tolerance": SHARE}

_OUTPUT_KINDS = constrain(
    "a set of output kinds, such as `TEXT_ONLY` or `ALL_KINDS`",
    lambda kinds: isinstance(kinds, Set) and kinds and kinds <= ALL_KINDS,
)
Accepts = Annotated[frozenset[OutputKind], _OUTPUT_KINDS]
_DECLARED = {**COMMON_FIELDS, "accepts": _OUTPUT_KINDS}

READING_KEYS = ("at", "expected", "on", "turn")
"""The keywords that a check takes without declaring them: see `checks/reading.py`."""
IN_PART = ContextVar("digline_in_part", default=False)
"""The running check reads a part of an answer, which may be a number, a boolean or null."""


class AssertionBase:
    """Subclass it as a frozen dataclass with `name`, `threshold`, `tolerance` and `accepts`."""

    __slots__ = ()

    KIND: ClassVar[CheckKind] = "deterministic"
    BINARY: ClassVar[bool] = False
    """True when one sample only ever scores 0 or 1."""
    BAN: ClassVar[bool] = False
    """True when it forbids something, so that one violation is never put down to noise."""
    NAMES_PARTS: ClassVar[bool] = False
    """True when every verdict with a fault names its wrong parts, so that an entry without them is thin."""
    READS_ANSWER: ClassVar[bool] = True
    """False when it reads only what came with the answer, such as tool calls: it takes no `at` or `on`."""

    if TYPE_CHECKING:
        name: str
        threshold: float | str
        tolerance: float | str
        accepts: frozenset[OutputKind]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        reading = {key: kwargs[key] for key in READING_KEYS if key in kwargs and not cls._takes(key, kwargs)}
        if not reading:
            # `object` refuses these only for a class that has no `__new__`.
            if (args or kwargs) and cls.__init__ is object.__init__ and cls.__new__ is AssertionBase.__new__:
                raise TypeError(f"{cls.__name__}() takes no arguments")
            return super().__new__(cls)
        inner = cls(*args, **{key: value for key, value in kwargs.items() if key not in reading})
        # Like the checks that `digline.core` hands out, it lies in a higher layer.
        wrapped: Self = import_module("digline.checks.reading").read_with(inner, **reading)
        return wrapped

    # It adds no parameter to what `inspect` shows of a class.
    __new__.__signature__ = inspect.signature(lambda cls: None)  # type: ignore[attr-defined]

    @classmethod
    def _takes(cls, key: str, given: Mapping[str, Any]) -> bool:
        """Tells whether a keyword, among those given, is the class's own."""
        if dataclasses.is_dataclass(cls):
            fields = [field.name for field in dataclasses.fields(cls) if field.init]
            return key in fields or key in inspect.signature(cls.__init__).parameters
        return cls.__init__ is not object.__init__ and takes_keyword(cls.__init__, key)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(base for base in cls.__mro__ if "__call__" in vars(base))
        call = vars(owner)["__call__"]
        # A `__call__` that is inherited from another check is wrapped already. One from a mixin is not.
        if owner is cls or not issubclass(owner, AssertionBase):
            cls.__call__ = _wrap_call(call)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        refuse_any(declaration_problems(self), type(self).__name__)
        validate_fields(self, COMMON_FIELDS)

    def __call__(self, inputs: EvaluatorInputs) -> Verdict:
        raise NotImplementedError(f"`{type(self).__name__}` needs a `__call__(self, inputs)` method")

    def _accept(self, output: object) -> Verdict | None:
        """Returns an error verdict when this check cannot read such an output, or else None."""
        kind = output_kind(output)
        if kind in self.accepts:
            return None
        if kind is None:
            if IN_PART.get() and self.accepts >= TEXT_OR_STRUCTURED:
                return None
            actual = "null" if output is None else f"of type `{type(output).__name__}`"
            reason = (
                f"the output is {actual}, but an output is text, a mapping or a list of `Message`. "
                "Have the target return one of those, for example by putting the value under a key."
            )
            if isinstance(output, list) and "structured" in self.accepts:
                reason += f" To read a list as it is, {SET_PARSE}."
        else:
            wanted = " or ".join(sorted(self.accepts))
            reason = f"`{self.name}` reads {wanted} output, and this output is {kind}"
            if kind == "text" and "structured" in self.accepts:
                reason += f". To read it as JSON, {SET_PARSE}."
        return self._error(reason)

    def _error(self, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        score = Score(self.name, None, metadata or {})
        return DraftVerdict(score, _as_float(self.threshold), "error", reason, _as_float(self.tolerance))

    def _graded(self, value: float, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        value = to_python_scalar(value)
        # Rounded first, since arithmetic can leave a perfect score a hair above 1.
        if not is_number(value) or not is_score(round(float(value), DECIMALS)):
            return self._error(f"a score is a number from 0 to 1, and this one is {describe(value)}")
        rounded = abs(round(float(value), DECIMALS))  # No -0.0.
        threshold = _as_float(self.threshold)
        status = status_of(rounded, threshold)
        score = Score(self.name, rounded, metadata or {})
        return DraftVerdict(score, threshold, status, reason, _as_float(self.tolerance))

    def _binary(self, ok: bool, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        return self._graded(1.0 if ok else 0.0, reason, metadata)

    def _with_wrong_parts(self, verdict: Verdict, names: Iterable[str]) -> Verdict:
        """Returns the verdict with the names of its wrong parts. No name may come from the answer."""
        return replace(verdict, wrong_parts=tuple(dict.fromkeys(names)))


def takes_keyword(function: Callable[..., Any], key: str) -> bool:
    taken = inspect.signature(function).parameters
    return key in taken or any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())


def _wrap_call(call: Any) -> Callable[..., Any]:
    """Wraps a check's `__call__`, so that no draft gets out: `assert check(inputs)` would hold for any."""

    @functools.wraps(call)  # Digests of code look through this, so identities are those of `call`.
    def wrapper(self: object, /, *args: Any, **kwargs: Any) -> Any:
        # Bound as Python would bind it: `__call__` may be a static method, or a callable object.
        bound = call.__get__(self, type(self)) if hasattr(call, "__get__") else call
        caller = _find_function(sys._getframe(1)) if IN_CHECK.get() else None
        origin = Origin(self, args[0] if args else kwargs.get("inputs"), caller)
        with _Running():
            return _finalize(origin, bound(*args, **kwargs))

    return wrapper


class _Running:
    """Notes that a check is running."""

    def __enter__(self) -> None:
        self._token = IN_CHECK.set(True)
        RUNNING_CHECKS.append(None)

    def __exit__(self, *_: object) -> None:
        RUNNING_CHECKS.pop()
        IN_CHECK.reset(self._token)


def _find_function(frame: FrameType) -> CodeType:
    """Returns the named function that a frame belongs to, past any comprehension or lambda."""
    while frame.f_back and frame.f_code.co_name.startswith("<"):
        frame = frame.f_back
    return frame.f_code


def _finalize(origin: Origin, result: Any) -> Any:
    if isinstance(result, Verdict):
        return with_origin(result, origin)
    if inspect.iscoroutine(result):
        return _finalize_when_done(origin, result)
    return result


async def _finalize_when_done(origin: Origin, result: Awaitable[Any]) -> Any:
    with _Running():
        return _finalize(origin, await result)


def _as_float(limit: float | str) -> float:
    # A subclass with its own `__post_init__` may have left a fraction as text.
    return limit if isinstance(limit, float) else read_share(limit)


def declaration_problems(check: AssertionBase) -> Iterator[Problem]:
    """Yields what a custom check lacks. Its own `__init__` or `__post_init__` may have skipped ours."""
    declared = {key: getattr(check, key) for key in _DECLARED if hasattr(check, key)}
    if missing := [key for key in _DECLARED if key not in declared]:
        message = f"it lacks {join_names(missing)}. Every check declares {join_names(_DECLARED)}."
        yield Problem(message, missing[0])
    yield from value_problems(_DECLARED, declared)
    kinds = get_args(CheckKind)
    if check.KIND not in kinds:
        yield Problem(f"`KIND` is one of {join_names(kinds)}, not {describe(check.KIND)}.", "KIND")
    if type(check).__call__ is AssertionBase.__call__:
        yield Problem("it has no `__call__(self, inputs)` method. Add one that returns a verdict.")


class CannotJudge(Exception):
    """Raised by a check that cannot score these inputs. The message becomes the error verdict's reason."""


if TYPE_CHECKING:

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class _TakesReading(AssertionBase):
        """Tells type checkers of the keywords that `__new__` takes."""

        at: str | None = None
        expected: Any = None
        on: Literal["state"] | None = None
        turn: int | None = None

else:
    _TakesReading = AssertionBase


class BuiltInCheck(_TakesReading):
    """Base of the built-in checks. A subclass is a frozen dataclass that sets `TYPE` and has a `_judge`."""

    __slots__ = ()

    TYPE: ClassVar[str]
    """The check's `type` in TOML. It is hashed into the identity, so it must never change."""
    HOLDS_USERS_CODE: ClassVar[bool] = False
    """It only adapts a function of the user's, and so is trusted no more than that."""
    READS_EXPECTED: ClassVar[bool] = False
    """It compares with the case's `expected`, and so takes one of its own."""
    READS_APPROVED: ClassVar[bool] = False
    """It scores an answer against the approved one, which only a baseline keeps."""
    NEEDS: ClassVar[frozenset[Need]] = frozenset()
    """What a case must have. A suite is refused if one is known to lack it."""
    PROMPT_VERSION: ClassVar[int | None] = None
    """Part of its identity. Raise it with any change to its judge's prompt, since scores may move."""

    def __post_init__(self) -> None:
        validate_fields(self)

    def __call__(self, inputs: EvaluatorInputs) -> Verdict:
        try:
            if is_model(inputs.output):  # Only in a direct call: a run has done this already.
                output, expected = dump_models((inputs.output, inputs.expected))
                inputs = replace(inputs, output=output, expected=expected)
            return self._accept(inputs.output) or self._judge(inputs)
        except CannotJudge as error:
            return self._error(str(error))
        except RecursionError:
            return self._error("the data is nested too deeply to be checked")
        except Exception as error:
            return self._error(f"the check raised {explain(error)}")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        """Scores an output of a kind that the check accepts, or raises `CannotJudge`."""
        raise NotImplementedError

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Returns what to hash into the check's identity. By default, all of the given parameters."""
        if self.PROMPT_VERSION:
            return {**parameters, "prompt_version": self.PROMPT_VERSION}
        return parameters

    def _count_demands(self) -> int:
        """Returns how many separate things it lists, of which one that is unmet can fail it."""
        return 1

    def _list_warnings(self) -> list[str]:
        """Returns a sentence for each of its settings that is allowed, and yet is probably a mistake."""
        return []


def is_built_in(check: AssertionBase) -> bool:
    """Tells whether the check's own code is all digline's. A user's subclass of one of ours is not."""
    if isinstance(check, BuiltInCheck) and check.HOLDS_USERS_CODE:
        return False
    return type(check).__module__.startswith("digline.")


def expected_of(inputs: EvaluatorInputs) -> Any:
    """Returns the case's `expected`, or raises `CannotJudge` if it has none."""
    if inputs.expected is None:
        raise CannotJudge("the case has no `expected` to compare the output with. Give it one.")
    return inputs.expected


def metadata_of(inputs: EvaluatorInputs, side: str) -> Mapping[str, Any]:
    """Returns the metadata of the "case" or of the "response", which is empty if there is none."""
    metadata = inputs.metadata.get(side)
    return metadata if isinstance(metadata, Mapping) else {}
