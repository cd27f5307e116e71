"""Gets one answer from the target: one call, or one for each turn of a conversation."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

from digline.core.errors import CallError
from digline.core.fields import is_amount
from digline.core.values import Message
from digline.core.wording import described
from digline.run.answers import EARLIER_CONTEXT, Answer, held
from digline.run.calls import Breaker, Callee, Caller
from digline.run.case import Case, at_turn
from digline.run.copies import detached
from digline.run.deadline import blame, within
from digline.run.response import Response, reported
from digline.run.target import BuiltInTarget, Target, is_async

_NOTHING_REPORTED = Response(None)
_LISTS_OVER_TURNS = ("tools", "tool_calls")


class Asker:
    def __init__(self, target: Target, cases: Sequence[Case], *, needs_cost: bool) -> None:
        self._target = target
        self._cases = cases
        self._needs_cost = needs_cost
        self._preflight_lock = threading.Lock()
        self._preflight_due = callable(getattr(target, "preflight", None))
        bounded = is_async(target) or (isinstance(target, BuiltInTarget) and target.keeps_own_deadline)
        self._callee = Callee("the target", Breaker(), blocking=not bounded)

    def ask(self, caller: Caller, case: Case, sample: int, fixtures: Mapping[str, object]) -> Answer:
        """Raises `CallError`."""
        if self._preflight_due:
            self._preflight(caller.timeout)
        if not case.turns:
            return self._call(caller, at_turn(case, ()), sample, fixtures)
        history: list[Message] = []
        answers = []
        for turn in case.turns:
            history.append(Message("user", turn))
            answers.append(self._call(caller, at_turn(case, history), sample, fixtures))
            history.append(Message("assistant", _reply_text(answers[-1], len(answers))))
        return _joined(answers, tuple(history))

    def _preflight(self, timeout: float) -> None:
        with self._preflight_lock:
            if not self._preflight_due:
                return
            try:
                within(timeout, partial(self._target.preflight, self._cases))  # type: ignore[attr-defined]
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._callee.breaker.cause = blame("the target's preflight", error, timeout)
            self._preflight_due = False

    def _call(self, caller: Caller, case: Case, sample: int, fixtures: Mapping[str, object]) -> Answer:
        returned = caller.call(self._callee, partial(self._target, case, **fixtures))
        response = returned.value if isinstance(returned.value, Response) else _NOTHING_REPORTED
        output = response.output if response is returned.value else returned.value
        if self._needs_cost and not is_amount(response.cost_usd):
            self._callee.breaker.cause = NO_COST
            raise CallError(NO_COST)
        latency = round(returned.elapsed_ms, 3) if response.latency_ms is None else response.latency_ms
        return Answer(
            case.id,
            sample,
            input=response.input,
            cost_usd=response.cost_usd,
            latency_ms=latency,
            usage=response.usage,
            metadata=detached(reported(response)),
            in_flight=returned.in_flight,
            **held(detached(output)),
        )


NO_COST = (
    "--digline-max-usd cannot hold, because the target reports no cost. "
    "Set `cost_path` or `Response(cost_usd=...)`, or cap the run with --digline-max-calls."
)


def _reply_text(answer: Answer, turn: int) -> str:
    if not isinstance(answer.value, str):
        raise CallError(f"the reply to turn {turn} is {described(answer.value)}; a conversation needs text")
    return answer.value


def _joined(turns: Sequence[Answer], history: tuple[Message, ...]) -> Answer:
    """The last reply, with the whole conversation's cost, time and tool calls."""
    metadata = {key: value for key, value in turns[-1].metadata.items() if key not in _LISTS_OVER_TURNS}
    for key in _LISTS_OVER_TURNS:
        lists: list[Any] = [turn.metadata.get(key) for turn in turns]
        # One silent turn makes the whole unknown: absent is not empty.
        if all(isinstance(each, list | tuple) for each in lists) and not any(map(_hides_a_call, turns)):
            metadata[key] = [item for each in lists for item in each]
    # A ranking belongs to one query, so `context` stays the last turn's; judges are given these too.
    if earlier := [
        turn.metadata["context"] for turn in turns[:-1] if isinstance(turn.metadata.get("context"), list)
    ]:
        metadata[EARLIER_CONTEXT] = [passage for passages in earlier for passage in passages]
    usages = [turn.usage for turn in turns]
    return replace(
        turns[-1],
        input=None,
        cost_usd=_total([turn.cost_usd for turn in turns]),
        latency_ms=_total([turn.latency_ms for turn in turns]),
        usage=reduce(add, usages) if all(usages) else None,
        metadata=metadata,
        conversation=history,
        in_flight=max(turn.in_flight for turn in turns),
    )


def _hides_a_call(turn: Answer) -> bool:
    return turn.metadata.get("finish") == "tool_use" and not turn.metadata.get("tools")


def _total(amounts: Sequence[Any]) -> Any:
    """The sum, or the first amount that is missing or bad, for the budget to report."""
    bad = [amount for amount in amounts if not is_amount(amount)]
    return bad[0] if bad else sum(amounts)
