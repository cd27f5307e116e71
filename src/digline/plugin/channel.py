"""Lets an xdist worker call the coordinator on the controller, over an execnet channel.

A request is the JSON list `[number, method, arguments]`. A method that returns nothing is not waited for, so
answers and spend stream to the controller while calls go on. Any other gets the reply `(number, JSON)`.
Messages are handled in the order sent. Both ends run the same digline, so these shapes are not a promise.
"""

import dataclasses
import itertools
import json
import threading
import traceback
import typing
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pytest

from digline.calls.limiter import EndpointKey, Outcome, Slot
from digline.engine.coordinator import CaseStatus, Coordinator, SuiteHandle
from digline.engine.plan import Concurrency, RunPlan
from digline.engine.suite_run import Lease
from digline.engine.unchecked import UncheckedBaseline
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.gate import GateMode
from digline.plugin import compat
from digline.plugin.options import read_engine_settings
from digline.run.results import CaseResult, ReusableCalls
from digline.store.codec import ANY, COUNT, FLAG, TEXT, Codec, Items, Key, Record, Table, to_line
from digline.store.format import (
    ANSWER,
    CASE_RESULT,
    ENTRY,
    GATE_CONFIG,
    JUDGE_RECORD,
    SPEND,
    SUITE_INFO,
    SUITE_SPEC,
)


def _all_fields(cls: Any, **codecs: Codec) -> Record[Any]:
    """Returns a record of all the fields of a dataclass. Those with no codec named hold plain JSON values."""
    names = getattr(cls, "__struct_fields__", None) or [each.name for each in dataclasses.fields(cls)]
    keys = (Key(name, codecs.get(name, ANY), None) for name in names)
    return Record(cls, *keys)


_COORDINATOR = pytest.StashKey[Coordinator]()
_TEXTS = Items(TEXT)
_PLAN = _all_fields(
    RunPlan,
    spec=SUITE_SPEC,
    checks_by_case=Table(_TEXTS),
    mode=_all_fields(GateMode),
    concurrency=_all_fields(Concurrency),
)
_BASELINE = _all_fields(Baseline, config=GATE_CONFIG, entries=Table(Table(ENTRY)), aggregates=Table(ENTRY))
_HANDLE = _all_fields(
    SuiteHandle, lookup=_all_fields(BaselineLookup, baseline=_BASELINE, older=_TEXTS, undeclared=_TEXTS)
)
_STORED = _all_fields(ReusableCalls, answers=Items(ANSWER), replies=Items(JUDGE_RECORD))
_LEASE = _all_fields(Lease, stored=_STORED)
# A run file holds costs and latencies with the answers, but the controller keeps no answers. Nor can it mask
# the kept answer, since it loads no suite.
_RESULT = Record(
    CaseResult,
    *CASE_RESULT.keys.values(),
    Key("costs", Items(ANY), ()),
    Key("latencies", Items(ANY), ()),
    Key("kept_answer", TEXT, None),
    Key("seconds", ANY, 0.0),
)

_METHODS: Mapping[str, tuple[tuple[Codec, ...], Codec | None]] = {
    # The codecs of the arguments, and of the result.
    "open": ((TEXT, _PLAN), _HANDLE),
    "refuse": ((TEXT,), None),
    "add_unchecked": ((_all_fields(UncheckedBaseline, info=SUITE_INFO),), None),
    "request_case": ((TEXT, COUNT, TEXT), _all_fields(CaseStatus, result=_RESULT, lease=_LEASE)),
    "lease_next": ((TEXT, COUNT, TEXT), _LEASE),
    "confirm_receipt": ((), FLAG),
    "is_stopping": ((), FLAG),
    "release": ((COUNT, TEXT), None),
    "abandon": ((TEXT, TEXT), None),
    "finish": ((COUNT, _RESULT, COUNT), None),
    "get_results": ((COUNT, _TEXTS), Table(_RESULT)),
    "is_stored": ((COUNT,), FLAG),
    "admit_call": ((ANY,), TEXT),
    "take_slot": ((TEXT, COUNT, _all_fields(EndpointKey)), _all_fields(Slot)),
    "give_back_slot": ((_all_fields(EndpointKey), _all_fields(Outcome)), None),
    "add_spend": ((ANY, SPEND), None),
    "add_expectation": ((_TEXTS,), None),
    "add_answer": ((COUNT, ANSWER), None),
    "add_reply": ((COUNT, JUDGE_RECORD), None),
}


def serve(coordinator: Coordinator, channel: Any, message: str) -> None:
    """Answers one request. This runs on execnet's thread, so nothing here may wait."""
    number, method, arguments = json.loads(message)
    parameters, returns = _METHODS[method]
    try:
        values = [codec.read(argument) for codec, argument in zip(parameters, arguments, strict=True)]
        result = getattr(coordinator, method)(*values)
        reply = returns and to_line(None if result is None else returns.write(result))
    except Exception:
        # A closed channel makes the worker fail; a silent one would make it wait for ever.
        channel.close(traceback.format_exc())
        return
    if reply:
        channel.send((number, reply))


class _RemoteCoordinator:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._asking = threading.Lock()
        self._numbers = itertools.count()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        (parameters, returns), number = _METHODS[method], next(self._numbers)
        written = [codec.write(argument) for codec, argument in zip(parameters, arguments, strict=True)]
        message = to_line([number, method, written])
        if returns is None:
            self._channel.send(message)
            return None
        with self._asking:
            self._channel.send(message)
            answered = None
            # A timeout may have cut an earlier wait short, leaving its reply here.
            while answered != number:
                answered, reply = self._channel.receive()
        return None if (data := json.loads(reply)) is None else returns.read(data)


def find_coordinator(config: pytest.Config) -> Coordinator:
    """Returns the session's coordinator. On an xdist worker, a proxy that has the methods in `_METHODS`."""
    if _COORDINATOR not in config.stash:
        if link := compat.get_controller_channel(config):
            config.stash[_COORDINATOR] = typing.cast(Coordinator, _RemoteCoordinator(link[1]))
        else:
            config.stash[_COORDINATOR] = Coordinator(read_engine_settings(config), config.rootpath)
    return config.stash[_COORDINATOR]
