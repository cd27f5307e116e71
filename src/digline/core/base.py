"""The base of every check, built in or custom."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from digline.core.fields import Share, Text, Threshold, conform, read_share, takes
from digline.core.values import CheckKind, EvaluatorInputs, OutputKind, output_kind
from digline.core.verdict import DECIMALS, Score, Verdict, is_score, status_of
from digline.core.wording import described

COMMON_FIELDS = {"name": takes(Text), "threshold": takes(Threshold), "tolerance": takes(Share)}


class AssertionBase:
    """Subclass it as a frozen dataclass with `name`, `threshold`, `tolerance` and `accepts`."""

    __slots__ = ()

    KIND: ClassVar[CheckKind] = "deterministic"

    if TYPE_CHECKING:
        name: str
        threshold: float | str
        tolerance: float | str
        accepts: frozenset[OutputKind]

    def __post_init__(self) -> None:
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


def _number(limit: float | str) -> float:
    # A subclass with its own `__post_init__` may have left a fraction as text.
    return limit if isinstance(limit, float) else read_share(limit)
