"""What the policy must know of a target, a judge or an embedder, and how it gets one attempt out of it.

A function is one attempt. A built-in target or judge retries when it is called, so it also has
`prepare_attempt`, which builds the request and returns a function that sends it once. `bind_attempt` picks
the right one of the two.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any

from digline.calls.errors import read_attribute
from digline.calls.limiter import EndpointKey
from digline.core.fields import bounded_number, is_amount
from digline.core.judges import Role, coordinate_of, judge_label, settings_of
from digline.run.suite import Suite
from digline.run.target import BuiltInTarget, Target, is_async

_SECONDS = bounded_number("a number of seconds above 0 and at most 86400", exclusiveMinimum=0, maximum=86400)
Seconds = Annotated[float, _SECONDS]


class _Unset(int):
    """A default that can be told from the same number written by the user."""


DEFAULT_RETRIES: int = _Unset(2)


@dataclass(frozen=True, slots=True)
class LatencyAllowance:
    """How long a latency budget lets the target take. Calls that queue at the server could turn it red."""

    measure: str
    cap_ms: float
    threshold: float
    tolerance: float

    def find_slack_ms(self, measured_ms: float) -> float:
        """Returns the delay at which a row would turn red: by its tolerance, or else by the cap."""
        # A call that is over this cap may belong to a case with another.
        score = 1 / (1 + min(measured_ms / self.cap_ms, 1))
        floor = self.threshold if score > self.threshold else 0.01
        lowest = max(score - self.tolerance, floor)
        return (1 / lowest - 1 / score) * max(self.cap_ms, measured_ms)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A target, a judge or an embedder, as the policy sees it."""

    key: EndpointKey
    timeout: float
    """The suite's deadline for one attempt."""
    is_blocking: bool = True
    """False if it cannot hang the thread that calls it: it is `async`, or keeps a deadline of its own."""
    is_function: bool = True
    """It is the user's code, which may have done anything before it failed."""
    retries: int = DEFAULT_RETRIES
    own_timeout: float | None = None
    """Its own deadline for one attempt, if that is the one that ends it."""
    budgets: tuple[LatencyAllowance, ...] = ()

    @property
    def is_patient(self) -> bool:
        """The user has not set `retries`, so a busy server may be given more attempts than that."""
        return isinstance(self.retries, _Unset)

    @property
    def longest_attempt(self) -> float:
        return self.own_timeout or self.timeout

    def find_headroom(self, seconds: float, returned: object) -> float:
        """Returns how many times as long an attempt could have taken without harm."""
        slack = self.longest_attempt / 2 - seconds
        for budget in self.budgets:
            measured_ms = read_attribute(returned, budget.measure)
            if not is_amount(measured_ms):
                measured_ms = seconds * 1000
            slack = min(slack, budget.find_slack_ms(measured_ms) / 1000)
        return 1 + max(0.0, slack) / max(seconds, 1e-6)


def choose_retries(suite: Suite, concurrency: object) -> int | None:
    """Returns the retries that a suite asks for, by name or through `auto`. `concurrency` is the option's."""
    if suite.retries is None and (concurrency or suite.concurrency) == "auto":
        return DEFAULT_RETRIES
    return suite.retries


def _find_retries(own: int, asked: int | None, *, is_function: bool) -> int:
    """A function may have done anything before it failed, so it is called again only if its suite asks."""
    if asked is None:
        return 0 if is_function else own
    return asked if isinstance(own, _Unset) else own


def describe_target(
    target: Target, place: str, timeout: float, retries: int | None, budgets: Iterable[LatencyAllowance]
) -> Endpoint:
    """Describes a suite's target. `place` names the suite and environment, which stand for a function."""
    tightest = _merge_budgets(budgets)
    if not isinstance(target, BuiltInTarget):
        key = EndpointKey("target", place, is_timed=bool(tightest))
        return Endpoint(
            key, timeout, is_blocking=not is_async(target), retries=retries or 0, budgets=tightest
        )
    address = f"{target!r} {getattr(target, 'config', {}).get('base_url')}"
    own_timeout = getattr(target, "timeout", timeout)
    if not target.keeps_own_deadline:
        own_timeout = min(own_timeout, timeout)
    return Endpoint(
        EndpointKey("target", address, is_timed=bool(tightest)),
        timeout,
        is_blocking=not (target.keeps_own_deadline or is_async(target)),
        is_function=False,
        retries=_find_retries(getattr(target, "retries", DEFAULT_RETRIES), retries, is_function=False),
        own_timeout=own_timeout,
        budgets=tightest,
    )


def describe_judge(judge: Any, role: Role, timeout: float, retries: int | None) -> Endpoint:
    """Describes a judge or an embedder."""
    is_blocking = not is_async(judge)
    coordinate = coordinate_of(judge)
    if coordinate is None:
        return Endpoint(
            EndpointKey(role, name=judge_label(judge)), timeout, is_blocking, retries=retries or 0
        )
    is_function = not hasattr(judge, "prepare_attempt")
    return Endpoint(
        EndpointKey(role, str(settings_of(judge).get("base_url")), coordinate),
        timeout,
        is_blocking,
        is_function=is_function,
        retries=_find_retries(getattr(judge, "retries", DEFAULT_RETRIES), retries, is_function=is_function),
        own_timeout=min(getattr(judge, "timeout", None) or timeout, timeout),
    )


def _merge_budgets(budgets: Iterable[LatencyAllowance]) -> tuple[LatencyAllowance, ...]:
    """Returns one budget for each measure, as tight as the tightest in every respect."""
    tightest: dict[str, LatencyAllowance] = {}
    for budget in budgets:
        so_far = tightest.get(budget.measure, budget)
        tightest[budget.measure] = LatencyAllowance(
            budget.measure,
            min(budget.cap_ms, so_far.cap_ms),
            max(budget.threshold, so_far.threshold),
            min(budget.tolerance, so_far.tolerance),
        )
    return tuple(tightest.values())


def bind_attempt(callee: Any, request: object, /, **fixtures: object) -> Callable[[], Any]:
    """Returns a function that makes one attempt to ask a target about a case, or a judge about a prompt."""
    if not _prepares_attempts(type(callee)):
        return partial(callee, request, **fixtures)
    # Prepared once, so that a retry sends the same request; but inside the first attempt, since it may fail.
    prepare = cache(partial(callee.prepare_attempt, request))
    return lambda: prepare()()


def _prepares_attempts(cls: type) -> bool:
    """A user's subclass with a `__call__` of its own is called through that, and retries inside it."""
    for base in cls.__mro__:
        if "__call__" in vars(base):
            return "prepare_attempt" in vars(base)
    return False
