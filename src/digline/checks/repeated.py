"""`Repeated`, which runs another check several times on the same answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from digline.checks.context import CHECK_CONTEXT
from digline.checks.reading import hand_down
from digline.checks.wrappers import Wrapper, is_unread, mark_unread, unwrap
from digline.core.base import AssertionBase
from digline.core.errors import refuse_any
from digline.core.fields import Threshold, set_fields, whole_number
from digline.core.values import EvaluatorInputs, OutputKind
from digline.core.verdict import Verdict, find_agreement_problems, reduce_samples


@dataclass(frozen=True, slots=True)
class Repeated(Wrapper):
    """Runs another check several times on the same answer, and takes the mean."""

    TYPE = "repeated"
    PASSES_INPUTS = True

    inner: AssertionBase
    samples: Annotated[int, whole_number(2)]
    min_agreement: Threshold
    name: str = field(init=False, repr=False)
    threshold: float = field(init=False, repr=False)
    tolerance: float = field(init=False, repr=False)
    accepts: frozenset[OutputKind] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._validate()
        hand_down(self)
        refuse_any(find_agreement_problems(self.samples, float(self.min_agreement)), "Repeated")
        self._take_limits(self.inner)
        set_fields(self, name=self.inner.name, accepts=frozenset(self.inner.accepts))

    def _accept(self, output: object) -> Verdict | None:
        return self.inner._accept(output)  # It may read more than `accepts` can say, as `Number` does.

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        context = CHECK_CONTEXT.get()
        verdicts = context.run_all([partial(context.run_inner, self.inner, inputs)] * self.samples)
        verdict = reduce_samples(verdicts, float(self.min_agreement), worst=unwrap(self).KIND == "budget")
        return mark_unread(verdict) if any(map(is_unread, verdicts)) else verdict


def count_runs(check: AssertionBase, counts: Callable[[AssertionBase], object]) -> int:
    """Returns how often, on one answer, a check runs those of its leaves that count."""
    if not isinstance(check, Wrapper):
        return 1 if counts(check) else 0
    runs = sum(count_runs(inner, counts) for inner in check.inner_checks)
    return runs * check.samples if isinstance(check, Repeated) else runs
