"""Gets one answer from a suite's target: one call, or one for each turn of a conversation.

`ask` makes each call through `calls.policy.call`, which limits, times out and retries it. `_TargetCall` is
what happens within one attempt, and the only place where the target is called.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

from msgspec import structs

from digline.calls.deadline import CLOCK, Awaiter, call_with_deadline, wait_for
from digline.calls.endpoint import LatencyAllowance, bind_attempt, choose_retries, describe_target
from digline.calls.policy import CallScope, CircuitBreaker, TimedCall, call
from digline.core.calls import CallError
from digline.core.data import dump_models, to_data, to_json
from digline.core.fields import is_amount
from digline.core.files import hide_files, list_files
from digline.core.judges import UserReply
from digline.core.values import Message, Turn
from digline.core.wording import describe
from digline.engine.debugging import EntryBreakpoint, StartDebugger, describe_failure
from digline.engine.settings import NO_COST, Settings
from digline.engine.streams import StreamReader, is_plain_stream, may_stream
from digline.gate.spec import GateConfig
from digline.run.case import (
    Case,
    at_turn,
    copy_containers,
    count_calls,
    get_conversation_state,
    list_recorded,
)
from digline.run.endings import read_endings
from digline.run.masking import describe_variables
from digline.run.response import Activity, Response, SelfTimedResponse, add_list_price, read_activity
from digline.run.results import Answer, join_traces
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

if TYPE_CHECKING:
    from digline.calls.loops import HostLoop  # It loads asyncio.
    from digline.engine.tracing.call import Traced

_NOTHING_REPORTED = Response(None)

Speak = Callable[[str, Sequence[Message]], UserReply]
"""Given a goal and the messages so far, returns what a simulated user says next. Raises `CallError`."""


@dataclass(frozen=True, slots=True)
class TargetSetup:
    """What the engine's caller provides for calls to the target."""

    fixtures: Mapping[str, object] = field(default_factory=dict)
    """The target's arguments after the case."""
    awaiter: Awaiter = wait_for
    """How to wait for an `async` target. By default it runs on digline's own event loop."""
    loop: "HostLoop | None" = None
    """The loop that `awaiter` submits to, if the caller's thread has to run it."""


class SuiteTarget:
    """A suite's target, with what its calls share on all threads."""

    def __init__(
        self,
        loaded: LoadedSuite,
        config: GateConfig,
        settings: Settings,
        start_debugger: StartDebugger | None,
    ) -> None:
        self.function = loaded.target
        self.timeout = settings.choose_timeout(loaded.suite.timeout)
        self.needs_cost = settings.max_usd is not None
        self.is_traced = loaded.suite.trace
        self.start_debugger = None if isinstance(loaded.target, BuiltInTarget) else start_debugger
        self.breaker = CircuitBreaker()
        place = f"{loaded.path.name} {loaded.suite.name} {loaded.environment}"
        retries = choose_retries(loaded.suite, settings.concurrency)
        budgets = _list_latency_allowances(config)
        self.endpoint = describe_target(loaded.target, place, self.timeout, retries, budgets)
        self._cases = loaded.suite.cases
        self._preflight = getattr(loaded.target, "preflight", None)
        self._trace_port = loaded.suite.trace_port
        self._processes = settings.processes
        self._preflight_lock = threading.Lock()

    def run_preflight(self, awaiter: Awaiter) -> None:
        """Runs the target's `preflight`, if it has one that has not run. A failure opens the breaker."""
        with self._preflight_lock:
            if self._trace_port and not self.breaker.cause:
                from digline.engine.tracing.receiver import open_trace_port

                self.breaker.cause = open_trace_port(self._trace_port, self._processes)
                self._trace_port = None
            if not callable(self._preflight):
                return
            try:
                call_with_deadline(self.timeout, partial(self._preflight, self._cases), awaiter=awaiter)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self.breaker.cause = describe_failure("the target's preflight", error, self.timeout)
            self._preflight = None


def ask(
    case: Case, sample: int, target: SuiteTarget, setup: TargetSetup, scope: CallScope, speak: Speak
) -> Answer:
    """Returns one sample's answer. Raises `CallError`."""
    target.run_preflight(setup.awaiter)
    conversation = _Conversation(case, speak)
    while turn := conversation.start_turn():
        attempt = _TargetCall(target, case, turn, setup)
        wrap = attempt.wrap_traced if target.is_traced else attempt.wrap
        timed = call(
            target.endpoint,
            attempt.enter,
            scope,
            target.breaker,
            awaiter=setup.awaiter,
            around=wrap,
            is_stateful=get_conversation_state(turn).is_stateful,
        )
        conversation.add_reply(_read_reply(case, sample, timed, target))
    return conversation.build_answer()


class _Conversation:
    """Says what the target is asked next, and joins its replies into one answer.

    A case with no turns takes one call, and so does a recorded conversation. A scripted one takes one a turn.
    A simulated user goes on from there until it is done. Its last message is sent too, since that may be the
    "yes" on which the target acts.
    """

    def __init__(self, case: Case, speak: Speak) -> None:
        self._messages = list(list_recorded(case))
        self._is_scripted = bool(case.turns) and not self._messages
        self._case = at_turn(case, ())  # Starts the session that the turns share.
        self._speak = speak
        self._is_user_done = case.user is None
        self._replies: list[Answer] = []

    def start_turn(self) -> Case | None:
        """Returns the case as the target sees it in the next call, or None if there is no further call."""
        number = len(self._replies)
        fixed, simulated = count_calls(self._case)
        if number < fixed:
            if self._is_scripted:
                self._messages.append(Message("user", str(self._case.turns[number])))
        elif self._case.user and not self._is_user_done and number < fixed + simulated:
            said = self._speak(self._case.user.goal, self._messages)
            self._messages.append(Message("user", said.message))
            self._is_user_done = said.done
        else:
            return None
        return at_turn(self._case, self._messages)

    def add_reply(self, reply: Answer) -> None:
        self._replies.append(reply)
        if not self._case.is_conversation:
            return
        text = reply.output
        if not isinstance(text, str):
            if self._is_scripted or self._case.user:
                number = len(self._replies)
                raise CallError(f"the reply to turn {number} is {describe(text)}; a conversation needs text")
            # The reply to a recording is never sent on, so it may be data.
            text = to_json(to_data(text, lambda value: value), fallback=repr)
        self._messages.append(Message("assistant", text))

    def build_answer(self) -> Answer:
        if not self._case.is_conversation:
            return self._replies[0]
        answer = _join_turns(self._replies, tuple(self._messages))
        answer.out_of_turns = not self._is_user_done
        return answer


class _TargetCall:
    """One call to the target. Each attempt runs `wrap`, which runs `enter` under the deadline."""

    def __init__(self, target: SuiteTarget, case: Case, turn: Case, setup: TargetSetup) -> None:
        self._target = target
        self._case = case
        self._call = bind_attempt(target.function, turn, **setup.fixtures)
        self._breakpoint = EntryBreakpoint(target.function, target.start_debugger)

    def enter(self) -> Any:
        """Calls the target. A stream is read here, so that it has the same deadline and the same thread."""
        started = CLOCK.now()
        with self._breakpoint.watch():
            value = self._call()
            if may_stream(value):
                return self._make_reader(started).read(value)
        return value

    def wrap(self, enter: Callable[[], Any]) -> Any:
        """Returns the finished reply, with its price, since the spend is counted from it."""
        started = CLOCK.now()
        value = enter()
        if is_plain_stream(value):
            # An `async` function returned it. Reading it on the loop would have stalled other cases.
            reader = self._make_reader(started)
            value = call_with_deadline(reader.check_deadline(), partial(reader.read, value))
        if not isinstance(value, Response) or value.model is None:
            return value
        if value.latency_ms is None:  # Timed here, so that loading the price list does not count.
            value = replace(value, latency_ms=round((CLOCK.now() - started) * 1000, 3))
        return add_list_price(value)

    def wrap_traced(self, enter: Callable[[], Any]) -> "Traced":
        """Does the same while the call's spans are gathered."""
        from digline.engine.tracing.call import call_traced  # Only a suite with `trace` loads it.

        return call_traced(partial(self.wrap, enter), self._target.timeout)

    def _make_reader(self, started: float) -> StreamReader:
        question = partial(_describe_question, self._case)
        return StreamReader(started, self._target.timeout, question, self._breakpoint.watch)


def _read_reply(case: Case, sample: int, timed: TimedCall, target: SuiteTarget) -> Answer:
    """Returns what one call gave as an answer. Raises `CallError` if it lacks a cost that is needed."""
    traced: Traced | None = timed.value if target.is_traced else None
    returned = traced or timed
    if isinstance(returned.value, Response):
        response = returned.value
        output = response.output
        asked = response.input
    else:
        response = _NOTHING_REPORTED
        output = returned.value
        asked = _describe_question(case)
    if traced:
        response = traced.fill_in(response)

    files = list_files(case.vars)
    answer = build_answer(case.id, sample, output, hide_files(asked, files), response)
    answer.in_flight = timed.in_flight
    if traced:
        answer.trace = traced.trace
        answer.models = answer.models or traced.findings.models
    if answer.trace and files:
        answer.trace = answer.trace.mask(lambda text: hide_files(text, files))
    if answer.latency_ms is None and not isinstance(response, SelfTimedResponse):
        answer.latency_ms = round(returned.elapsed_ms, 3)
    if target.needs_cost and not is_amount(answer.cost_usd):
        gaps = answer.trace.gaps if answer.trace else ()
        target.breaker.cause = "\n".join([NO_COST, *gaps])
        raise CallError(target.breaker.cause)
    return answer


def build_answer(case_id: str, sample: int, output: Any, asked: str | None, response: Response) -> Answer:
    """Returns an output as checks read it, with what the response reports about it."""
    return Answer(
        case_id,
        sample,
        copy_containers(dump_models(output)),
        input=asked,
        cost_usd=response.cost_usd,
        latency_ms=response.latency_ms,
        first_token_ms=response.first_token_ms,
        usage=response.usage,
        metadata={**copy_containers(dict(response.metadata)), **read_activity(response).as_metadata()},
        endings=read_endings(response.metadata),
        state=response.state,
        models=(response.model,) if response.model else (),
    )


def _list_latency_allowances(config: GateConfig) -> list[LatencyAllowance]:
    allowances = []
    for check in config.list_all_checks():
        if check.is_latency_budget:
            allowance = LatencyAllowance(
                check.measure or "", check.cap or 0, check.threshold, check.tolerance
            )
            allowances.append(allowance)
    return allowances


def _describe_question(case: Case) -> str | None:
    """Returns the input of a bare output: the case's variables. A conversation is its own input."""
    if case.is_conversation or not case.vars:
        return None
    return describe_variables(case.vars)


def _join_turns(turns: Sequence[Answer], messages: tuple[Message, ...]) -> Answer:
    """Returns the last reply, with the whole conversation's cost, time and tool calls.

    The time to the first token is the slowest turn's, since a user waits for it at every turn.
    """
    metadata = dict(turns[-1].metadata)
    metadata.pop("tools", None)
    metadata.pop("tool_calls", None)
    metadata.update(_join_activities(turns).as_metadata())
    usages = [turn.usage for turn in turns]
    return structs.replace(
        turns[-1],
        input=None,
        cost_usd=_combine(sum, turns, "cost_usd"),
        latency_ms=_combine(sum, turns, "latency_ms"),
        first_token_ms=_combine(max, turns, "first_token_ms"),
        usage=reduce(add, usages) if all(usages) else None,
        metadata=metadata,
        conversation=messages,
        turns=tuple(Turn(turn.metadata, turn.state) for turn in turns) if len(turns) > 1 else (),
        trace=join_traces([turn.trace for turn in turns]),
        endings=tuple(sorted(set[str]().union(*(turn.endings for turn in turns)))),
        models=tuple(sorted(set[str]().union(*(turn.models for turn in turns)))),
        in_flight=max(turn.in_flight for turn in turns),
    )


def _join_activities(turns: Sequence[Answer]) -> Activity:
    """Returns the tool calls of all the turns, and the passages of the last beside the earlier ones."""
    activities = [turn.activity for turn in turns]
    tool_calls = None
    tool_names = None
    if not any(map(_hides_a_call, turns)):
        if any(activity.tool_calls is not None for activity in activities):
            tool_calls = _join_lists([_fill_in_calls(activity) for activity in activities], "tool_calls")
        tool_names = _join_lists(activities, "tool_names")
    # A ranking belongs to one query, so the passages are the last turn's. Judges get the earlier ones too.
    last = activities[-1]
    earlier = [activity for activity in activities[:-1] if activity.passages is not None]
    earlier_passages = _join_lists(earlier, "passages") if earlier else last.earlier_passages
    return Activity(last.passages, tool_calls, tool_names, earlier_passages)


def _fill_in_calls(activity: Activity) -> Activity:
    """Makes calls of a turn's bare names, so that the other turns' calls keep their status and arguments."""
    if activity.tool_calls is not None or activity.tool_names is None:
        return activity
    calls = [{"tool": name, "arguments": None, "status": "not_reported"} for name in activity.tool_names]
    return activity._replace(tool_calls=calls)


def _join_lists(activities: Sequence[Activity], name: str) -> list[Any] | None:
    """Joins the turns' lists. One turn that reported nothing makes the whole unknown: absent is not empty."""
    joined: list[Any] = []
    for activity in activities:
        items = getattr(activity, name)
        if items is None:
            return None
        joined += items
    return joined


def _hides_a_call(turn: Answer) -> bool:
    """Tells whether the model stopped to call a tool that the turn does not list."""
    return turn.metadata.get("finish") == "tool_use" and not turn.activity.tool_names


def _combine(how: Callable[[Sequence[Any]], Any], turns: Sequence[Answer], measure: str) -> Any:
    """Returns the turns' amounts as one, or the first that is missing or bad, for the budget to report."""
    amounts = [getattr(turn, measure) for turn in turns]
    for amount in amounts:
        if not is_amount(amount):
            return amount
    return how(amounts)
