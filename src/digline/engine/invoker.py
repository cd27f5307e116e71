"""Gets one answer from the target: one call, or one for each turn of a conversation."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

from msgspec import structs

from digline.calls import policy
from digline.calls.deadline import CLOCK, Awaiter, call_with_deadline, wait_for
from digline.calls.endpoint import Endpoint, bind_attempt
from digline.calls.policy import CallScope, CircuitBreaker
from digline.core.calls import CallError
from digline.core.fields import is_amount
from digline.core.jsontext import to_data, to_json
from digline.core.judges import format_variables
from digline.core.models import dump_models
from digline.core.values import Message, output_kind
from digline.core.wording import describe
from digline.engine.debugging import EntryBreakpoint, describe_failure
from digline.engine.settings import NO_COST
from digline.engine.streams import StreamCall
from digline.run.case import Case, at_turn, copy_containers, list_recorded
from digline.run.response import Activity, Response, SelfTimedResponse, add_list_price, read_activity
from digline.run.results import Answer
from digline.run.secrets import scrub
from digline.run.steps import join_traces
from digline.run.target import Target

if TYPE_CHECKING:
    from digline.calls.loops import HostLoop

_NOTHING_REPORTED = Response(None)


@dataclass(frozen=True, slots=True)
class TargetSetup:
    """What the engine's caller provides for a batch of calls to the target."""

    fixtures: Mapping[str, object] = field(default_factory=dict)
    """The target's arguments after the case."""
    awaiter: Awaiter = wait_for
    """How to wait for an `async` target. By default it runs on digline's own event loop."""
    loop: "HostLoop | None" = None
    """The loop that `awaiter` submits to, if the caller's thread has to run it."""


class TargetInvoker:
    """Calls one suite's target. Shared by all its cases, on any thread."""

    def __init__(
        self,
        target: Target,
        callee: Endpoint,
        cases: Sequence[Case],
        *,
        needs_cost: bool,
        trace: bool = False,
    ) -> None:
        self._target = target
        self._callee = callee
        self._cases = cases
        self._needs_cost = needs_cost
        self._trace = trace
        self._breaker = CircuitBreaker()
        self._preflight_lock = threading.Lock()
        self._preflight_due = callable(getattr(target, "preflight", None))

    def ask(self, caller: CallScope, case: Case, sample: int, setup: TargetSetup) -> Answer:
        """Returns one sample's answer. Raises `CallError`."""
        if self._preflight_due:
            self._preflight(self._callee.timeout, setup)
        if not case.turns:
            return self._ask_once(caller, case, (), sample, setup)
        if recorded := list_recorded(case):
            answer = self._ask_once(caller, case, recorded, sample, setup)
            return _join_turns([answer], (*recorded, Message("assistant", _format_reply(answer.output))))
        case = at_turn(case, ())  # Starts the session that the turns share.
        history: list[Message] = []
        answers = []
        for number, turn in enumerate(case.turns, 1):
            history.append(Message("user", str(turn)))
            answers.append(self._ask_once(caller, case, history, sample, setup))
            if not isinstance(reply := answers[-1].output, str):
                raise CallError(f"the reply to turn {number} is {describe(reply)}; a conversation needs text")
            history.append(Message("assistant", reply))
        return _join_turns(answers, tuple(history))

    def _preflight(self, timeout: float, setup: TargetSetup) -> None:
        with self._preflight_lock:
            if not self._preflight_due:
                return
            try:
                preflight = partial(self._target.preflight, self._cases)  # type: ignore[attr-defined]
                call_with_deadline(timeout, preflight, awaiter=setup.awaiter)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._breaker.cause = describe_failure("the target's preflight", error, timeout)
            self._preflight_due = False

    def _invoke(self, run: Callable[[], Any], reader: StreamCall) -> Any:
        started = CLOCK.now()
        value = reader.read_rest(run)
        if not isinstance(value, Response) or value.model is None:
            return value
        if value.latency_ms is None:  # Timed here, so that loading the price list does not count.
            value = replace(value, latency_ms=round((CLOCK.now() - started) * 1000, 3))
        return add_list_price(value)

    def _ask_once(
        self, caller: CallScope, case: Case, history: Sequence[Message], sample: int, setup: TargetSetup
    ) -> Answer:
        case_at_turn = at_turn(case, history)
        reader = StreamCall(
            self._callee.timeout,
            bind_attempt(self._target, case_at_turn, **setup.fixtures),
            partial(_describe_question, case_at_turn),
            EntryBreakpoint(self._target).watch,
        )

        def around(run: Callable[[], Any]) -> Any:
            if self._trace:
                from digline.engine.tracing.traced_call import call_traced

                return call_traced(partial(self._invoke, run, reader), self._callee.timeout)
            return self._invoke(run, reader)

        call = policy.call(
            self._callee, reader.start, caller, self._breaker, awaiter=setup.awaiter, around=around
        )
        if traced := call.value if self._trace else None:
            call = replace(call, value=traced.value, elapsed_ms=traced.elapsed_ms)
        if isinstance(call.value, Response):
            response, output, asked = call.value, call.value.output, call.value.input
        else:
            response, output, asked = _NOTHING_REPORTED, call.value, _describe_question(case)
        response, trace = (traced.fill_in(response), traced.trace) if traced else (response, None)
        if self._needs_cost and not is_amount(response.cost_usd):
            self._breaker.cause = cause = "\n".join([NO_COST, *(trace.gaps if trace else ())])
            raise CallError(cause)
        is_timed = response.latency_ms is not None or isinstance(response, SelfTimedResponse)
        latency_ms = response.latency_ms if is_timed else round(call.elapsed_ms, 3)
        return build_answer(
            case.id, sample, output, asked, response, latency_ms, in_flight=call.in_flight, trace=trace
        )


def build_answer(
    case_id: str,
    sample: int,
    output: Any,
    asked: str | None,
    response: Response,
    latency_ms: Any,
    **more: Any,
) -> Answer:
    """Returns an output as checks read it, with what the response reports about it."""
    output = dump_models(output)
    return Answer(
        case_id,
        sample,
        tuple(output) if output_kind(output) == "conversation" else copy_containers(output),
        input=asked,
        cost_usd=response.cost_usd,
        latency_ms=latency_ms,
        first_token_ms=response.first_token_ms,
        usage=response.usage,
        metadata={**copy_containers(dict(response.metadata)), **read_activity(response).as_metadata()},
        **more,
    )


def _describe_question(case: Case) -> str | None:
    """Returns the input of a bare output: the case's variables. A conversation is its own input."""
    return format_variables(case.vars, scrub) if case.vars and not case.turns else None


def _format_reply(output: object) -> str:
    """Returns a recorded conversation's reply as a message's text. It is never sent on, so it may be data."""
    return output if isinstance(output, str) else to_json(to_data(output, lambda each: each), fallback=repr)


def _join_turns(turns: Sequence[Answer], history: tuple[Message, ...]) -> Answer:
    """Returns the last reply, with the whole conversation's cost, time and tool calls.

    The time to the first token is the slowest turn's, since a user waits for it at every turn.
    """
    activities, hides_a_call = [turn.activity for turn in turns], any(map(_hides_a_call, turns))
    earlier = [each.passages for each in activities[:-1] if each.passages is not None]
    activity = Activity(
        activities[-1].passages,  # A ranking belongs to one query. Judges are given the earlier ones too.
        None if hides_a_call else _join_lists([each.tool_calls for each in activities]),
        None if hides_a_call else _join_lists([each.tool_names for each in activities]),
        _join_lists(earlier) if earlier else activities[-1].earlier_passages,
    )
    metadata = {key: value for key, value in turns[-1].metadata.items() if key not in ("tools", "tool_calls")}
    usages = [turn.usage for turn in turns]
    return structs.replace(
        turns[-1],
        input=None,
        cost_usd=_combine(sum, [turn.cost_usd for turn in turns]),
        latency_ms=_combine(sum, [turn.latency_ms for turn in turns]),
        first_token_ms=_combine(max, [turn.first_token_ms for turn in turns]),
        usage=reduce(add, usages) if all(usages) else None,
        metadata={**metadata, **activity.as_metadata()},
        conversation=history,
        trace=join_traces([turn.trace for turn in turns]),
        in_flight=max(turn.in_flight for turn in turns),
    )


def _join_lists(lists: Sequence[Sequence[Any] | None]) -> list[Any] | None:
    """One turn that reported nothing makes the whole unknown: absent is not empty."""
    return None if None in lists else [item for each in lists for item in each or ()]


def _hides_a_call(turn: Answer) -> bool:
    return turn.metadata.get("finish") == "tool_use" and not turn.activity.tool_names


def _combine(how: Callable[[Sequence[Any]], Any], amounts: Sequence[Any]) -> Any:
    """Returns the amounts as one, or the first amount that is missing or bad, for the budget to report."""
    bad = [amount for amount in amounts if not is_amount(amount)]
    return bad[0] if bad else how(amounts)
