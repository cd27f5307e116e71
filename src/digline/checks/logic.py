"""`Not` and `AnyOf`, which pass or fail by whether other checks do.

An inner check has a third result, an error, and a fourth: a failure because the answer lacks what it reads.
Neither says anything about the answer's content, so `Not` keeps both, and one error makes `AnyOf` an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from digline.checks.context import CHECK_CONTEXT
from digline.checks.reading import hand_down, name_at
from digline.checks.wrappers import Wrapper, is_unread, kind_of, mark_unread, unwrap, walk
from digline.core.base import AssertionBase, BuiltInCheck, is_built_in
from digline.core.fields import Share, Threshold, set_fields
from digline.core.values import ALL_KINDS, EvaluatorInputs
from digline.core.verdict import Verdict


class _Logic(Wrapper):
    __slots__ = ()

    KEEPS_SCORE = False
    BINARY = True
    accepts = ALL_KINDS

    def _conclude(self, ok: bool, reason: str, verdicts: Sequence[Verdict]) -> Verdict:
        errored = sum(verdict.score.metadata.get("errored_samples", 0) for verdict in verdicts)
        verdict = self._binary(ok, reason, {"errored_samples": errored} if errored else None)
        return mark_unread(verdict) if any(map(is_unread, verdicts)) else verdict


@dataclass(frozen=True, slots=True)
class Not(_Logic):
    """Another check fails."""

    TYPE = "not"

    inner: AssertionBase
    name: str = ""
    """Left empty, it becomes `not_` and the inner check's."""
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        self._validate()
        for inner in walk(self.inner):
            if isinstance(inner, BuiltInCheck) and (count := inner._count_demands()) > 1:
                self._refuse(
                    f"has a `{inner.TYPE}` that asks for {count} things, so its opposite would pass with "
                    "all but one of them there. To ban each, give each a `Not` of its own, or for tools use "
                    "`tools_not_called`."
                )
        hand_down(self)
        set_fields(self, name=self.name or f"not_{self.inner.name}")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        verdict = CHECK_CONTEXT.get().run_inner(self.inner, inputs)
        if verdict.status == "error":
            return self._error(verdict.reason)
        if is_unread(verdict):
            return self._conclude(False, verdict.reason, [verdict])
        outcome = "passes, and must not" if verdict.passed else "fails, as it should"
        reason = f"`{self.inner.name}` {outcome}: {verdict.reason}"
        return self._conclude(not verdict.passed, reason, [verdict])


@dataclass(frozen=True, slots=True)
class AnyOf(_Logic):
    """At least one of several checks passes."""

    TYPE = "any_of"
    _HOLDS = "checks"

    checks: Sequence[AssertionBase]
    name: str = ""
    """Left empty, it becomes `any_of`."""
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        self._validate()
        set_fields(self, name=self.name or name_at(self.TYPE, self.place))
        hand_down(self)

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        context = CHECK_CONTEXT.get()
        jobs = [partial(context.run_inner, check, inputs) for check in self.checks]
        verdicts = context.run_all(jobs) if kind_of(self) == "judged" else [job() for job in jobs]
        named = [(check.name, verdict) for check, verdict in zip(self.checks, verdicts, strict=True)]
        for name, verdict in named:
            if verdict.status == "error":
                return self._error(f"`{name}` could not judge: {verdict.reason}")
        for name, verdict in named:
            if verdict.passed:
                return self._conclude(True, f"`{name}` passes: {verdict.reason}", verdicts)
        reasons = [f"`{name}`: {verdict.reason}" for name, verdict in named]
        return self._conclude(False, "\n".join(["no check passes", *reasons]), verdicts)


def is_ban(check: AssertionBase) -> bool:
    """Tells whether a check forbids something, so that one failure is a violation and never noise.

    `Not` does only where it negates plain findings: a judge may be wrong once, and the opposite of a ban
    requires something.
    """
    check = unwrap(check)
    if isinstance(check, AnyOf):
        return all(map(is_ban, check.checks))
    if not isinstance(check, Not):
        return check.BAN
    for inner in walk(check.inner):
        if isinstance(inner, Not) or inner.BAN or inner.KIND == "judged" or not is_built_in(inner):
            return False
    return True
