"""What the checks that hold other checks share, and the one way to reach what they hold.

`Repeated` and `Reading` give their inner check's own kind of score, so `unwrap` looks through them. `Not` and
`AnyOf` give a verdict of their own, and only `list_leaves` and `replace_leaves` go further.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from digline.core.base import AssertionBase, BuiltInCheck, declaration_problems
from digline.core.digest import ADDED
from digline.core.errors import refuse, refuse_any
from digline.core.fields import TURN_NUMBER, DottedPath, read_share, set_fields, validate_fields
from digline.core.values import CheckKind
from digline.core.verdict import Verdict

UNREAD = "unread"
"""Metadata key: the check failed since the answer lacks what it reads, which `Not` must not turn round."""


@dataclass(frozen=True, slots=True)
class Wrapper(BuiltInCheck):
    """Base of the checks that run others. They keep one as `inner`, unless they override `_HOLDS`."""

    KIND = "wrapper"
    KEEPS_SCORE: ClassVar[bool] = True
    """Its score, limits and parts are those of its one inner check."""
    PASSES_INPUTS: ClassVar[bool] = False
    """It gives its one inner check the very inputs that it gets."""
    _HOLDS: ClassVar[str] = "inner"

    at: DottedPath | None = field(default=None, kw_only=True)
    on: Literal["state"] | None = field(default=None, kw_only=True, metadata=ADDED)
    turn: Annotated[int, TURN_NUMBER] | None = field(default=None, kw_only=True, metadata=ADDED)

    @property
    def place(self) -> dict[str, Any]:
        """Those of `turn`, `on` and `at` that are set, in the order in which they narrow what is read."""
        place = {"turn": self.turn, "on": self.on, "at": self.at}
        return {key: value for key, value in place.items() if value is not None}

    @property
    def inner_checks(self) -> Sequence[AssertionBase]:
        held = getattr(self, self._HOLDS)
        return held if isinstance(held, tuple) else (held,)

    def _convert_inner(self, convert: Callable[[AssertionBase], AssertionBase]) -> dict[str, Any]:
        """Returns the field that holds the inner checks, with each of those converted."""
        held = getattr(self, self._HOLDS)
        return {self._HOLDS: tuple(map(convert, held)) if isinstance(held, tuple) else convert(held)}

    def _accept(self, output: object) -> Verdict | None:
        return None  # Each inner check says so, of what it is given.

    def _take_limits(self, inner: AssertionBase) -> None:
        set_fields(self, threshold=read_share(inner.threshold), tolerance=read_share(inner.tolerance))

    def _validate(self) -> None:
        validate_fields(self)
        if not self.inner_checks:
            refuse(self, self._HOLDS, f"`{self._HOLDS}` is empty, so nothing could pass. Add one.")
        for inner in self.inner_checks:
            if inner.KIND == "aggregate":
                self._refuse("is an aggregate, which gives the same score each time. Wrap a per-case check.")
            if not self.KEEPS_SCORE and kind_of(inner) == "budget":
                self._refuse("is a budget, which is held to its cap and its baseline. Use it by itself.")
            if reads_approved(inner):
                kind, own = type(unwrap(inner)).__name__, type(self).__name__
                self._refuse(f"is a `{kind}`, which asks its judge twice already. Use it without `{own}`.")
            refuse_any(declaration_problems(inner), type(inner).__name__)

    def _refuse(self, predicate: str) -> None:
        subject = "`inner`" if self._HOLDS == "inner" else f"one of `{self._HOLDS}`"
        refuse(self, self._HOLDS, f"{subject} {predicate}")


def unwrap(check: AssertionBase) -> AssertionBase:
    """Returns the check whose score this one gives: itself, or that inside any `Repeated` and `Reading`."""
    while isinstance(check, Wrapper) and check.KEEPS_SCORE:
        [check] = check.inner_checks
    return check


def walk(check: AssertionBase) -> Iterator[AssertionBase]:
    """Yields a check, and then all that are inside it."""
    yield check
    if isinstance(check, Wrapper):
        for inner in check.inner_checks:
            yield from walk(inner)


def list_leaves(*checks: AssertionBase) -> list[AssertionBase]:
    """Returns the checks that do the work, from inside any wrappers."""
    return [inner for check in checks for inner in walk(check) if not isinstance(inner, Wrapper)]


def replace_leaves(check: AssertionBase, convert: Callable[[AssertionBase], AssertionBase]) -> AssertionBase:
    """Returns the check with each of its leaves converted, or the very same check if none changes."""
    if not isinstance(check, Wrapper):
        return convert(check)
    converted = {id(inner): replace_leaves(inner, convert) for inner in check.inner_checks}
    if all(converted[id(inner)] is inner for inner in check.inner_checks):
        return check
    return replace(check, **check._convert_inner(lambda inner: converted[id(inner)]))


def kind_of(check: AssertionBase) -> CheckKind:
    """Returns the kind of the work that a check does, which for a wrapper is that of its leaves."""
    kinds = [leaf.KIND for leaf in list_leaves(check)]
    return "judged" if "judged" in kinds else kinds[0]


def reads_approved(check: AssertionBase) -> bool:
    check = unwrap(check)
    return isinstance(check, BuiltInCheck) and check.READS_APPROVED


def mark_unread(verdict: Verdict) -> Verdict:
    if verdict.status != "fail":
        return verdict
    return replace(verdict, score=replace(verdict.score, metadata={**verdict.score.metadata, UNREAD: 1}))


def is_unread(verdict: Verdict) -> bool:
    return verdict.status == "fail" and UNREAD in verdict.score.metadata
