"""The wrapper that runs one check several times on the same answer, to measure a judge's noise."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from digline.core.ambient import AMBIENT
from digline.core.base import AssertionBase, declaration_problems
from digline.core.checks.built_in import BuiltInCheck
from digline.core.errors import Problem, Refusal, explain, refuse_any
from digline.core.fields import Threshold, conform, read_share, whole_number
from digline.core.fold import floor_problems, fold
from digline.core.values import EvaluatorInputs, OutputKind
from digline.core.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Repeated(BuiltInCheck):
    """Runs another check several times on the same answer, and takes the mean."""

    TYPE = "repeated"
    KIND = "wrapper"

    inner: AssertionBase
    samples: Annotated[int, whole_number(2)]
    min_agreement: Threshold
    name: str = field(init=False, repr=False)
    threshold: float = field(init=False, repr=False)
    tolerance: float = field(init=False, repr=False)
    accepts: frozenset[OutputKind] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        conform(self)
        inner = self.inner
        if inner.KIND == "aggregate":
            message = "`inner` is an aggregate, which gives the same score each time. Wrap a per-case check."
            raise Refusal(Problem(message, "inner"), subject="Repeated")
        refuse_any(declaration_problems(inner), type(inner).__name__)
        refuse_any(floor_problems(self.samples, float(self.min_agreement)), "Repeated")
        object.__setattr__(self, "name", inner.name)
        object.__setattr__(self, "threshold", read_share(inner.threshold))
        object.__setattr__(self, "tolerance", read_share(inner.tolerance))
        object.__setattr__(self, "accepts", frozenset(inner.accepts))

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        verdicts = AMBIENT.get().spread([partial(self._run_once, inputs)] * self.samples)
        return fold(verdicts, float(self.min_agreement), worst=unwrapped(self).KIND == "budget")

    def _run_once(self, inputs: EvaluatorInputs) -> Verdict:
        try:
            verdict = AMBIENT.get().settle(self.inner(inputs))
        except Exception as error:
            return self._error(f"the check raised {explain(error)}")
        if not isinstance(verdict, Verdict):
            return self._error(f"the check must return a `Verdict`, not `{type(verdict).__name__}`")
        return verdict


def unwrapped(check: AssertionBase) -> AssertionBase:
    """Returns the check inside any number of `Repeated` wrappers, or the check itself if it has none."""
    while isinstance(check, Repeated):
        check = check.inner
    return check
