"""Whether a service's own events prove that its answer is whole.

They do if no field reports a failure, the finish reason is a known one, and the stream reached its end
marker. `end_when` names that marker, and any field that the target accepts although it looks like a failure.

No list of words can name every failure, so the words here only give an early and exact message. The proof is
the end marker, and the baseline: the gate holds against it the codes that are not known to be good
(`list_signals`) and, where there is no marker, the last event (`describe_ending`).
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from digline.core.calls import CallError
from digline.core.fields import WHOLE
from digline.targets.events import (
    LABELS,
    NOT_JSON,
    Event,
    Selector,
    format_setting,
    get_key,
    is_finish_key,
    is_identifier,
    list_values,
)
from digline.targets.http_errors import excerpt
from digline.targets.model import Finish, read_finish
from digline.targets.streams import AppReply

UNFRAMED = (
    "sent a body with neither chunks nor a length, and a closed socket is no end marker: "
    "a server that is killed closes it too."
)
# These match a whole key, however it is spelled: see `_is_named`.
_STATUS = "(http)?status(code)?|state"
_ERROR = "(errors?|exception|traceback)(code|message|msg|type|details?)?"
_DONE = "done|finished|completed?|final"
_CUT = "partial|truncated|incomplete|interrupted|aborted|failed|timedout|timeout"
_BAD_FLAGS = {f"{_DONE}|success|ok": "false", _CUT: "true"}
_GOOD = re.compile(r"ok|success(ful)?|succeeded|completed?|done|finished|stop|2\d\d", re.I)
_OFF = ("", "0", "false", "none", "null")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_FAILURES = frozenset({"error", "errored", "exception", "fail", "failed", "failure", "timeout"})
# In a reply that is not streamed, these are more often about the user's order than about the call.
_STREAM_FAILURES = _FAILURES | {"abort", "aborted", "canceled", "cancelled"}


def is_last(end_when: Selector, event: Event) -> bool:
    """Whether a stream has nothing more to say after this event."""
    if event.is_done or (end_when and event.matches(end_when)):
        return True
    return _reports_failure(event, event.fields, end_when)


def describe_failure(reply: AppReply, end_when: Selector, *, is_own: bool) -> str | None:
    """Says how a reply failed, if it reports that it did. A protocol's reply is not `is_own`."""
    if reply.is_stream:
        # A failure in an inner table, such as a step's, counts too, unless the answer goes on after it.
        inspected = {event for event in _list_closing(reply.events) if is_own and not event.holds_piece}
        for event in reply.events:
            if _reports_failure(event, event.deep_fields if event in inspected else event.fields, end_when):
                return f"{reply.source} sent an error event: `{excerpt(event.text or event.name)}`."
    elif is_own:
        (event,) = reply.events
        fields = event.fields
        if event.path == WHOLE:  # Its other fields are the answer's own.
            fields = {"error": fields.get("error")}
        if failed := _find_failed_field(fields, end_when, _FAILURES):
            line = format_setting("end_when", failed)
            return f"{reply.describe('an error')} If that is a whole answer, add {line} to the target."
    return reply.failure


def _reports_failure(event: Event, fields: Mapping[str, Any], end_when: Selector) -> bool:
    if event.is_aside:  # An agent may recover from a tool's failure.
        return False
    if event.text.startswith("[ERROR]") or _has_word(event.name, _STREAM_FAILURES):
        return True
    if event.data is NOT_JSON and event.path != WHOLE:
        return _has_word(event.text, _STREAM_FAILURES)
    if event.holds_object and event.data.keys() == {"detail"} and event.path != "detail":
        return True
    return bool(_find_failed_field(fields, end_when, _STREAM_FAILURES))


def _find_failed_field(
    fields: Mapping[str, Any], end_when: Selector, words: frozenset[str]
) -> Selector | None:
    """Returns the field that reports a failure, as the `end_when` that would accept it."""
    for place, value in fields.items():
        if _is_named(place, _ERROR):
            has_failed = _is_error(value)
        elif _is_named(place, "success|ok"):
            has_failed = str(value).lower() == "false"
        elif _is_named(place, _STATUS) and re.fullmatch(r"[45]\d\d", str(value)):
            has_failed = True
        else:
            is_verdict = _is_named(place, _STATUS) or is_finish_key(place) or place in LABELS
            has_failed = is_verdict and is_identifier(value) and _has_word(value, words)
        if has_failed and not _is_accepted(place, value, end_when):
            return {place: _name_value(value)}
    return None


def require_end(stream: AppReply, end_when: Selector, *, has_proof: bool) -> None:
    """Raises `CallError` unless the stream reached its end. `has_proof` says that its protocol did."""
    events, source = stream.events, stream.source
    for event in events:
        if event.path != WHOLE and event.data is NOT_JSON and event.text.lstrip().startswith("{"):
            raise CallError(f"{source} sent an event that is not JSON: `{excerpt(event.text)}`.")
    if end_when and not (events and events[-1].matches(end_when)):
        raise CallError(
            f"the stream from {source} ended before {format_setting('end_when', end_when)}, "
            f"with `{excerpt(describe_ending(events))}`. It broke off, or has another marker."
        )
    if end_when or has_proof or not (closing := _list_closing(events)):
        return
    last = closing[-1]
    if last.fields.get("done") is False or last.fields.get("partial") is True:
        raise CallError(f"the stream from {source} broke off: its end promises more, `{excerpt(last.text)}`.")
    if not (stream.is_framed or last.is_done):
        fix = "Have it send chunks, or end with `[DONE]` or with an event that `end_when` names."
        if likely := _suggest_end(last, events[: events.index(last)]):
            fix = f"If its last event is one, add {format_setting('end_when', likely)} to the target."
        raise CallError(f"{source} {UNFRAMED} {fix}")


def _suggest_end(last: Event, earlier: Sequence[Event]) -> Selector | None:
    """Returns an `end_when` that the last event matches, and no event before it."""
    codes: list[Selector] = []
    marks: list[Selector] = []
    for place, value in last.fields.items():
        if (place in last.labels or _is_named(place, _STATUS)) and is_identifier(value):
            if earlier:  # Otherwise it may be a code of every piece.
                codes.append({place: value})
        elif value is True or is_finish_key(place) or (value is not False and not last.holds_piece):
            marks.append({place: True})
    if last.data is NOT_JSON and not last.holds_piece:
        marks.append({"data": last.text.strip()})
    for selector in codes + marks:
        if not any(event.matches(selector) for event in earlier):
            return selector
    return None


def find_finish(reply: AppReply, end_when: Selector) -> Finish | None:
    """Returns our word for the last finish reason, if there is one. Raises `CallError` for an unknown one."""
    for event in reversed(_list_closing(reply.events)):
        for place, reason in event.deep_fields.items():
            if not (is_finish_key(place) and isinstance(reason, str) and reason):
                continue
            if (finish := read_finish(reason)) != "other":
                return finish
            if _is_accepted(place, reason, end_when):
                return "stop"
            raise CallError(
                f"{reply.source} ended its answer with `{excerpt(reason, 60)}`, which is no known ending of "
                f"a whole one. If it is, add {format_setting('end_when', {place: reason})} to the target."
            )
    return None


def list_signals(events: Sequence[Event], end_when: Selector) -> list[str]:
    """Returns, as `place=code`, what the closing events last said of the call that is not known to be good.

    A table or a `reason` beside the answer is usually the user's data, unlike one in an event of its own.
    """
    codes: dict[str, str | None] = {}
    for event in _list_closing(events):
        is_own = not event.holds_piece
        for place, value in event.deep_fields.items():
            if event.is_aside or _is_accepted(place, value, end_when) or isinstance(value, list):
                continue
            is_near = place in event.fields or _is_named(place.split(".")[-2], "meta(data)?|status")
            word = str(value).lower()
            if _is_named(place, _ERROR):
                codes[place] = "set" if _is_error(value) else None
            elif not (is_own or is_near) or isinstance(value, dict):
                continue
            elif _is_named(place, _STATUS) or (is_own and get_key(place) == "reason"):
                code = word if is_identifier(value) or re.fullmatch(r"-?\d{1,3}", word) else "other"
                codes[place] = None if _GOOD.fullmatch(word) or not word else code
                if _is_named(word, _CUT):  # As a flag of its own, it counts even where the field is data.
                    codes[f"{place}.{code}"] = "true"
            elif event is events[-1] or is_own:  # A piece before the end is rightly not done.
                for flag, bad in _BAD_FLAGS.items():
                    if _is_named(place, flag):
                        codes[place] = word if word == bad else None
    return sorted(f"{place}={code}" for place, code in codes.items() if code and is_identifier(place))


def describe_ending(events: Sequence[Event]) -> str:
    """Names the last event by its codes, or by its keys if those do not set it apart from the pieces.

    Many services send `[DONE]` after a failure too, so the event before it is named as well.
    """
    closing = _list_closing(events)
    if not closing:
        return "no event"
    last = closing[-1]
    if last.is_done:
        return f"{describe_ending(events[:-1])}, then [DONE]"
    codes = dict(last.labels)
    for place, value in last.deep_fields.items():
        if is_finish_key(place) and read_finish(str(value)) == "tool_use":
            codes[place] = value  # An agent that stops here has not answered yet.
    parts = [f"{place}={value}" for place, value in codes.items() if is_identifier(value)]
    if marks := [place for place, value in last.fields.items() if value is True and _is_named(place, _DONE)]:
        parts += marks  # Its other keys are data, which may come and go.
    elif closing[0].matches(last.labels):
        if last.holds_piece:
            parts.append("text" if last.path == WHOLE else last.path)
        for place, value in last.fields.items():
            if place not in codes and is_identifier(get_key(place)):
                parts.append(f"{place}=false" if value is False else place)
    return " ".join(sorted(parts)) or "an event with no keys"


def _list_closing(events: Sequence[Event]) -> list[Event]:
    """Returns the last event that holds a piece, and all after it but keep-alives."""
    closing = []
    for event in reversed(events):
        if not event.is_keep_alive:
            closing.append(event)
            if event.holds_piece:
                break
    return closing[::-1]


def _is_named(place: str, pattern: str) -> bool:
    return bool(re.fullmatch(f"(is|has|was)?({pattern})", re.sub("[_-]", "", get_key(place)), re.I))


def _is_set(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return bool(value) and str(value).lower() not in _OFF


def _is_error(value: object) -> bool:
    return _is_set(value) and not _GOOD.fullmatch(str(value))


def _has_word(label: str, words: frozenset[str]) -> bool:
    return any(word.lower() in words for word in _WORDS.findall(label))


def _name_value(value: object) -> str | int:
    """Returns what a selector can hold of a value."""
    return value if isinstance(value, str | int) else True


def _is_accepted(place: str, value: Any, end_when: Selector) -> bool:
    return place in end_when and _name_value(value) in list_values(end_when[place])
