"""The base of every check, built in or custom."""

from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args

from digline.core.errors import Problem, refuse_any
from digline.core.fields import Share, Text, Threshold, conform, only, read_share, takes, value_problems
from digline.core.values import ALL_KINDS, CheckKind, EvaluatorInputs, OutputKind, output_kind
from digline.core.verdict import DECIMALS, Score, Verdict, is_score, status_of
from digline.core.wording import described, listed

COMMON_FIELDS = {"name": takes(Text), "threshold": takes(Threshold), "tolerance": takes(Share)}

Accepts = Annotated[
    frozenset[OutputKind],
    only(
        "a set of output kinds, such as `TEXT_ONLY` or `ALL_KINDS`",
        lambda kinds: isinstance(kinds, Set) and kinds and kinds <= ALL_KINDS,
    ),
]
_DECLARED = {**COMMON_FIELDS, "accepts": takes(Accepts)}


class AssertionBase:
    """Subclass it as a frozen dataclass with `name`, `threshold`, `tolerance` and `accepts`."""

    __slots__ = ()

    KIND: ClassVar[CheckKind] = "deterministic"
    BINARY: ClassVar[bool] = False
    """True when one sample only ever scores 0 or 1."""

    if TYPE_CHECKING:
        name: str
        threshold: float | str
        tolerance: float | str
        accepts: frozenset[OutputKind]

    def __post_init__(self) -> None:
        refuse_any(declaration_problems(self), type(self).__name__)
        conform(self, COMMON_FIELDS)

    def __call__(self, inputs: EvaluatorInputs) -> Verdict:
        raise NotImplementedError(f"`{type(self).__name__}` needs a `__call__(self, inputs)` method")

    def _accept(self, output: object) -> Verdict | None:
        """An error verdict when this check cannot read such an output, else None."""
        kind = output_kind(output)
        if kind is None:
            found = "null" if output is None else f"of type `{type(output).__name__}`"
            return self._error(
                f"the output is {found}, but an output is text, a mapping or a list of `Message`. "
                "Have the target return one of those, for example by putting the value under a key."
            )
        if kind not in self.accepts:
            wanted = " or ".join(sorted(self.accepts))
            return self._error(f"`{self.name}` reads {wanted} output, and this output is {kind}")
        return None

    def _error(self, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        score = Score(self.name, None, metadata or {})
        return Verdict(score, _number(self.threshold), "error", reason, _number(self.tolerance))

    def _graded(self, value: float, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        if not is_score(value):
            return self._error(f"a score is a number from 0 to 1, and this one is {described(value)}")
        threshold = _number(self.threshold)
        score = Score(self.name, round(float(value), DECIMALS), metadata or {})
        return Verdict(score, threshold, status_of(value, threshold), reason, _number(self.tolerance))

    def _binary(self, ok: bool, reason: str, metadata: Mapping[str, Any] | None = None) -> Verdict:
        return self._graded(1.0 if ok else 0.0, reason, metadata)


def declaration_problems(check: AssertionBase) -> Iterator[Problem]:
    """What a custom check lacks. Its own `__init__` or `__post_init__` may have skipped ours."""
    declared = {key: getattr(check, key) for key in _DECLARED if hasattr(check, key)}
    if missing := [key for key in _DECLARED if key not in declared]:
        message = f"it lacks {listed(missing)}. Every check declares {listed(_DECLARED)}."
        yield Problem(message, missing[0])
    yield from value_problems(_DECLARED, declared)
    if check.KIND not in get_args(CheckKind):
        yield Problem(f"`KIND` is one of {listed(get_args(CheckKind))}, not {described(check.KIND)}.", "KIND")
    if type(check).__call__ is AssertionBase.__call__:
        yield Problem("it has no `__call__(self, inputs)` method. Add one that returns a verdict.")


def _number(limit: float | str) -> float:
    # A subclass with its own `__post_init__` may have left a fraction as text.
    return limit if isinstance(limit, float) else read_share(limit)
