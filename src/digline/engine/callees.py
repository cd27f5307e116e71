"""What `concurrency = "auto"` must know of a target or judge: its endpoint, how slow it may get, and how it
says that it is too busy.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from digline.core.calls import CallError, Overload, Role
from digline.core.fields import is_amount
from digline.core.judges import coordinate_of, judge_label, settings_of
from digline.engine.endpoints import Endpoint
from digline.gate.spec import CheckSpec
from digline.run.target import BuiltInTarget, Target

_MOST_CAUSES = 8


@dataclass(frozen=True, slots=True)
class _Budget:
    """The tightest of a suite's latency budgets on one measure."""

    measure: str
    cap_ms: float
    threshold: float
    tolerance: float

    def find_slack_ms(self, measured_ms: float) -> float:
        """Returns the delay at which a row would turn red: by its tolerance, or else by the cap."""
        # A call that is over this cap may belong to a case with another.
        score = 1 / (1 + min(measured_ms / self.cap_ms, 1))
        lowest = max(score - self.tolerance, self.threshold if score > self.threshold else 0.01)
        return (1 / lowest - 1 / score) * max(self.cap_ms, measured_ms)


@dataclass(frozen=True, slots=True)
class Callee:
    endpoint: Endpoint
    is_built_in: bool
    """Its retries are digline's own, so it can leave a refused call to the engine."""
    timeout: float
    may_repeat: bool = True
    budgets: tuple[_Budget, ...] = ()

    def find_headroom(self, seconds: float, returned: object) -> float:
        """Returns how many times as long this call could have taken without harm."""
        slacks = [self.timeout / 2 - seconds]
        for budget in self.budgets:
            measured = read_attribute(returned, budget.measure)
            slacks.append(budget.find_slack_ms(measured if is_amount(measured) else seconds * 1000) / 1000)
        return 1 + max(0.0, min(slacks)) / max(seconds, 1e-6)


def describe_target(target: Target, place: str, timeout: float, checks: Iterable[CheckSpec]) -> Callee:
    """`place` names the suite and environment, which stand for a function's endpoint."""
    budgets = tuple(_list_budgets([check for check in checks if check.is_latency_budget]))
    if not isinstance(target, BuiltInTarget):
        return Callee(Endpoint("target", place, is_timed=bool(budgets)), False, timeout, budgets=budgets)
    key = f"{target!r} {getattr(target, 'config', {}).get('base_url')}"
    own = getattr(target, "timeout", timeout)
    return Callee(
        Endpoint("target", key, is_timed=bool(budgets)),
        True,
        own if target.keeps_own_deadline else min(own, timeout),
        getattr(target, "retries", None) != 0,
        budgets,
    )


def describe_judge(judge: Any, role: Role, timeout: float) -> Callee:
    if (coordinate := coordinate_of(judge)) is None:
        return Callee(Endpoint(role, name=judge_label(judge)), False, timeout)
    endpoint = Endpoint(role, str(settings_of(judge).get("base_url")), coordinate)
    own = getattr(judge, "timeout", None)
    return Callee(endpoint, True, min(own or timeout, timeout), getattr(judge, "retries", None) != 0)


def _list_budgets(checks: list[CheckSpec]) -> Iterator[_Budget]:
    for measure in {check.measure or "" for check in checks}:
        alike = [check for check in checks if check.measure == measure]
        yield _Budget(
            measure,
            min(check.cap or 0 for check in alike),
            max(check.threshold for check in alike),
            min(check.tolerance for check in alike),
        )


def find_overload(error: BaseException | None) -> Overload | None:
    """Returns the 429 or 503 behind an exception: ours, or one of an SDK or HTTP library."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if isinstance(error, CallError) and error.overload:
            return error.overload
        for holder in (read_attribute(error, "response"), error):
            statuses = [read_attribute(holder, name) for name in ("status_code", "status", "code")]
            if status := next((each for each in statuses if isinstance(each, int)), None):
                return Overload.of(status, _read_retry_after(read_attribute(holder, "headers")))
        error = error.__cause__ or error.__context__
    return None


def _read_retry_after(headers: Any) -> float | None:
    try:
        seconds = float(headers.get("retry-after"))
    except (AttributeError, TypeError, ValueError):
        return None
    return seconds if is_amount(seconds) else None


def read_attribute(value: object, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception:  # A table with attribute access may raise `KeyError` for one that it lacks.
        return None
