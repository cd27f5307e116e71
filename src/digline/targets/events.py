"""What a service's own events say of themselves, and whether they prove that the answer is whole.

An event speaks through its *fields*: its name, and the values in the tables that lie on the way to the
answer. A reply that is not streamed counts as one event. An answer is whole if no field reports a failure,
its finish reason is a known one, and the stream reached its end marker.

No list of words can name every failure, so the words here only give an early and exact message. The proof is
the end marker, and the baseline: the gate holds against it the codes that are not known to be good
(`list_signals`) and, where there is no marker, the last event (`describe_ending`).
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from digline.core.calls import CallError
from digline.core.fields import WHOLE, FieldType, Mismatch, is_path
from digline.targets.http_errors import excerpt
from digline.targets.model import Finish, read_finish
from digline.targets.reply_parts import get_at_path, get_optional
from digline.targets.streams import NOT_JSON, UNNAMED, AppReply, Event

UNFRAMED = (
    "sent a body with neither chunks nor a length, and a closed socket is no end marker: "
    "a server that is killed closes it too."
)
LABELS = ("type", "event", "object", "kind")
# These match a whole key, however it is spelled: see `_is_named`.
_STATUS = "(http)?status(code)?|state"
_ERROR = "(errors?|exception|traceback)(code|message|msg|type|details?)?"
_DONE = "done|finished|completed?|final"
_CUT = "partial|truncated|incomplete|interrupted|aborted|failed|timedout|timeout"
_GOOD = re.compile(r"ok|success(ful)?|succeeded|completed?|done|finished|stop|2\d\d", re.I)
_OFF = ("", "0", "false", "none", "null")
_FINISH_KEY = re.compile(r"(finish|stop|done)_?reason", re.I)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_IDENTIFIER = re.compile(r"[A-Za-z][\w./-]{0,59}", re.A)

_FAILURES = frozenset({"error", "errored", "exception", "fail", "failed", "failure", "timeout"})
# In a reply that is not streamed, these are more often about the user's order than about the call.
_STREAM_FAILURES = _FAILURES | {"abort", "aborted", "canceled", "cancelled"}
_ASIDE = re.compile(
    r"((on|response)[._])?(reasoning|thinking|thought|tool|function_call)s?([._-]|$)"
    r"|response\.(mcp_|\w+_call)",
    re.I,
)
_KEEP_ALIVES = ("ping", "heartbeat", "keepalive")


def _read_selector(table: object) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise Mismatch
    if not table:
        raise Mismatch("an empty one, which every event matches")
    selector: dict[str, Any] = {}
    for path, wanted in table.items():
        if not is_path(path):
            raise Mismatch("a table with a key that is no dotted path")
        if isinstance(wanted, Mapping):  # TOML reads a dotted key that has no quotes as tables.
            selector |= {f"{path}.{rest}": value for rest, value in _read_selector(wanted).items()}
        elif _list_values(wanted) and all(isinstance(value, str | int) for value in _list_values(wanted)):
            selector[path] = wanted
        else:
            raise Mismatch(
                f"a table whose `{path}` is not text, a whole number, true, false or a list of those"
            )
    return selector


_SELECTOR_SCHEMA = {
    "type": "object",
    "minProperties": 1,
    "additionalProperties": {"type": ["string", "integer", "boolean", "array", "object"]},
}
_SELECTOR_WORDS = 'a table of what an event must hold, such as { type = "done" }'
Selector = Annotated[Mapping[str, Any], FieldType(_SELECTOR_WORDS, _read_selector, _SELECTOR_SCHEMA)]


def _list_values(wanted: Any) -> Sequence[Any]:
    return wanted if isinstance(wanted, list | tuple) else [wanted]


def matches(event: Event, selector: Mapping[str, Any]) -> bool:
    return all(
        any(_holds(event, path, value) for value in _list_values(wanted)) for path, wanted in selector.items()
    )


def _holds(event: Event, path: str, wanted: Any) -> bool:
    found = get_optional(event.data, path)
    if isinstance(wanted, bool):
        return wanted == (found is not None and found is not False)
    if path == "event" and wanted == event.name and (found is None or event.name != UNNAMED):
        return True
    return bool(found == wanted or (path == "data" and event.text.strip() == wanted))


def select(events: Sequence[Event], selector: Mapping[str, Any]) -> list[Event]:
    """Returns the events that match. Of a list of values, only the first that any event has counts."""
    chosen = [event for event in events if matches(event, selector)]
    for path, wanted in selector.items():
        for value in _list_values(wanted):
            if preferred := [event for event in chosen if _holds(event, path, value)]:
                chosen = preferred
                break
    return chosen


def format_setting(key: str, selector: Mapping[str, Any]) -> str:
    """Returns the line of TOML that sets `key` to a selector, quoted for a message."""
    pairs = []
    for path, wanted in selector.items():
        is_bare = re.fullmatch(r"[\w-]+", path, re.A)
        pairs.append(f"{path if is_bare else json.dumps(path)} = {json.dumps(wanted, ensure_ascii=False)}")
    return f"`{key} = {{ {excerpt(', '.join(pairs))} }}`"


def read_fields(event: Event, path: str, *, deep: bool = False) -> dict[str, Any]:
    """Returns the values around the answer at `path`, by their paths, without nulls.

    `deep` adds what the tables among those values hold. An event's name is its `event`, unless it has one.
    """
    steps = [] if path == WHOLE else path.split(".")
    fields = {}
    for depth in range(max(len(steps), 1)):
        table = get_at_path(event.data, ".".join(steps[:depth]) or WHOLE)
        if not isinstance(table, dict):
            continue
        for key, value in table.items():
            if value is None or steps[depth : depth + 1] == [key]:
                continue
            place = ".".join([*steps[:depth], key])
            fields[place] = value
            if deep and isinstance(value, dict):
                fields |= {f"{place}.{inner}": item for inner, item in value.items() if item is not None}
    if event.name != UNNAMED:
        fields.setdefault("event", event.name)
    return fields


def get_key(place: str) -> str:
    return place.rpartition(".")[2]


def _is_named(place: str, pattern: str) -> bool:
    return bool(re.fullmatch(f"(is|has|was)?({pattern})", re.sub("[_-]", "", get_key(place)), re.I))


def _is_set(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return bool(value) and str(value).lower() not in _OFF


def is_identifier(value: object) -> bool:
    """Tells a code, which may be printed and stored, from text that a person or a model wrote."""
    return isinstance(value, str) and bool(_IDENTIFIER.fullmatch(value))


def is_finish_key(place: str) -> bool:
    return bool(_FINISH_KEY.fullmatch(get_key(place)))


def _list_labels(event: Event, path: str) -> list[str]:
    fields = read_fields(event, path)
    return [event.name, *(str(value) for place, value in fields.items() if get_key(place) in LABELS)]


def is_aside(event: Event, path: str) -> bool:
    """Whether it is about reasoning or a tool, which several protocols send under the answer's key."""
    return get_at_path(event.data, "thought") is True or any(map(_ASIDE.match, _list_labels(event, path)))


def is_last(event: Event, path: str, end_when: Mapping[str, Any]) -> bool:
    """Whether a stream has nothing more to say after this event."""
    return (
        event.is_done
        or bool(end_when and matches(event, end_when))
        or _reports_failure(event, path, end_when)
    )


def _reports_failure(event: Event, path: str, accepted: Mapping[str, Any], *, deep: bool = False) -> bool:
    """Whether the event says that the reply failed. A field that `accepted` names does not count."""
    if is_aside(event, path):  # An agent may recover from a tool's failure.
        return False
    if event.text.startswith("[ERROR]") or _has_word(event.name, _STREAM_FAILURES):
        return True
    if event.data is NOT_JSON and path != WHOLE:
        return _has_word(event.text, _STREAM_FAILURES)
    if isinstance(event.data, dict) and event.data.keys() == {"detail"} and path != "detail":
        return True
    return bool(_find_failed_field(read_fields(event, path, deep=deep), accepted, _STREAM_FAILURES))


def _find_failed_field(
    fields: Mapping[str, Any], accepted: Mapping[str, Any], words: frozenset[str] = _FAILURES
) -> dict[str, Any] | None:
    """Returns the field that reports a failure, as the `end_when` that would accept it."""
    for place, value in fields.items():
        if _is_named(place, _ERROR):
            has_failed = _is_set(value) and not _GOOD.fullmatch(str(value))
        elif _is_named(place, "success|ok"):
            has_failed = str(value).lower() == "false"
        elif _is_named(place, _STATUS) and re.fullmatch(r"[45]\d\d", str(value)):
            has_failed = True
        else:
            is_verdict = _is_named(place, _STATUS) or is_finish_key(place) or place in LABELS
            has_failed = is_verdict and is_identifier(value) and _has_word(value, words)
        if has_failed and not _is_accepted(place, value, accepted):
            return {place: _name_value(value)}
    return None


def _has_word(label: str, words: frozenset[str]) -> bool:
    return any(word.lower() in words for word in _WORDS.findall(label))


def _name_value(value: object) -> str | int:
    """Returns what a selector can hold of a value."""
    return value if isinstance(value, str | int) else True


def _is_accepted(place: str, value: Any, end_when: Mapping[str, Any]) -> bool:
    return place in end_when and _name_value(value) in _list_values(end_when[place])


def list_signals(events: Sequence[Event], path: str, accepted: Mapping[str, Any]) -> list[str]:
    """Returns, as `place=code`, what the closing events last said of the call that is not known to be good.

    A table or a `reason` beside the answer is usually the user's data, unlike one in an event of its own.
    """
    codes: dict[str, str | None] = {}
    for event in list_closing(events, path):
        if is_aside(event, path):
            continue
        near = read_fields(event, path)
        is_own = not holds_piece(event, path)
        for place, value in read_fields(event, path, deep=True).items():
            if _is_accepted(place, value, accepted) or isinstance(value, list):
                continue
            is_about_call = is_own or place in near or _is_named(place.split(".")[-2], "meta(data)?|status")
            word = str(value).lower()
            if _is_named(place, _ERROR):
                codes[place] = "set" if _is_set(value) and not _GOOD.fullmatch(word) else None
            elif not is_about_call or isinstance(value, dict):
                continue
            elif _is_named(place, _STATUS) or (is_own and get_key(place) == "reason"):
                code = word if is_identifier(value) or re.fullmatch(r"-?\d{1,3}", word) else "other"
                codes[place] = None if _GOOD.fullmatch(word) or not word else code
                if _is_named(word, _CUT):  # As a flag of its own, it counts even where the field is data.
                    codes[f"{place}.{code}"] = "true"
            elif event is events[-1] or is_own:  # A piece before the end is rightly not done.
                if _is_named(place, f"{_DONE}|success|ok"):
                    codes[place] = word if word == "false" else None
                elif _is_named(place, _CUT):
                    codes[place] = word if word == "true" else None
    return sorted(f"{place}={code}" for place, code in codes.items() if code and is_identifier(place))


def list_closing(events: Sequence[Event], path: str) -> list[Event]:
    """Returns the last event that holds a piece, and all after it but keep-alives."""
    closing = []
    for event in reversed(events):
        if not any(label in _KEEP_ALIVES for label in _list_labels(event, path)):
            closing.append(event)
            if holds_piece(event, path):
                break
    return closing[::-1]


def holds_piece(event: Event, path: str) -> bool:
    if path != WHOLE:
        return get_optional(event.data, path) is not None
    is_signal = event.name in (*_KEEP_ALIVES, "start", "end", "done", "close")
    is_bare_name = event.name != UNNAMED and not event.text
    return not (is_signal or is_bare_name or event.is_done or holds_object(event))


def holds_object(event: Event) -> bool:
    return isinstance(event.data, dict) and bool(event.data)


def describe_failure(
    reply: AppReply, events: Sequence[Event], output_path: str | None, end_when: Mapping[str, Any]
) -> str | None:
    """Says how a reply failed, if it reports that it did. Without an `output_path`, its protocol tells."""
    path = output_path or WHOLE
    if reply.is_stream:
        # A failure in an inner table, such as a step's, counts too, unless the answer goes on after it.
        closing = set(list_closing(events, path) if output_path else ())
        for event in events:
            if _reports_failure(
                event, path, end_when, deep=event in closing and not holds_piece(event, path)
            ):
                return f"{reply.source} sent an error event: `{excerpt(event.text or event.name)}`."
    elif output_path:
        fields = read_fields(events[0], path)
        if path == WHOLE:  # Its other fields are the answer's own.
            fields = {"error": fields.get("error")}
        if failed := _find_failed_field(fields, end_when):
            line = format_setting("end_when", failed)
            return f"{reply.describe('an error')} If that is a whole answer, add {line} to the target."
    return reply.failure


def require_end(stream: AppReply, path: str, end_when: Mapping[str, Any], *, has_proof: bool) -> None:
    """Raises `CallError` unless the stream reached its end. `has_proof` says that its protocol did."""
    events, source = stream.events, stream.source
    for event in events:
        if path != WHOLE and event.data is NOT_JSON and event.text.lstrip().startswith("{"):
            raise CallError(f"{source} sent an event that is not JSON: `{excerpt(event.text)}`.")
    if end_when and not (events and matches(events[-1], end_when)):
        raise CallError(
            f"the stream from {source} ended before {format_setting('end_when', end_when)}, "
            f"with `{excerpt(describe_ending(events, path))}`. It broke off, or has another marker."
        )
    if end_when or has_proof or not (closing := list_closing(events, path)):
        return
    last = closing[-1]
    fields = read_fields(last, path)
    if fields.get("done") is False or fields.get("partial") is True:
        raise CallError(f"the stream from {source} broke off: its end promises more, `{excerpt(last.text)}`.")
    if not (stream.is_framed or last.is_done):
        fix = "Have it send chunks, or end with `[DONE]` or with an event that `end_when` names."
        if likely := _suggest_end(last, events[: events.index(last)], path):
            fix = f"If its last event is one, add {format_setting('end_when', likely)} to the target."
        raise CallError(f"{source} {UNFRAMED} {fix}")


def find_finish(
    source: str, events: Sequence[Event], path: str, end_when: Mapping[str, Any]
) -> Finish | None:
    """Returns our word for the last finish reason, if there is one. Raises `CallError` for an unknown one."""
    for event in reversed(list_closing(events, path)):
        for place, reason in read_fields(event, path, deep=True).items():
            if not (is_finish_key(place) and isinstance(reason, str) and reason):
                continue
            if (finish := read_finish(reason)) != "other":
                return finish
            if _is_accepted(place, reason, end_when):
                return "stop"
            raise CallError(
                f"{source} ended its answer with `{excerpt(reason, 60)}`, which is no known ending of a "
                f"whole one. If it is one, add {format_setting('end_when', {place: reason})} to the target."
            )
    return None


def describe_ending(events: Sequence[Event], path: str) -> str:
    """Names the last event by its codes, or by its keys if those do not set it apart from the pieces.

    Many services send `[DONE]` after a failure too, so the event before it is named as well.
    """
    closing = list_closing(events, path)
    if not closing:
        return "no event"
    last = closing[-1]
    if last.is_done:
        return f"{describe_ending(events[:-1], path)}, then [DONE]"
    fields = read_fields(last, path)
    codes = {place: value for place, value in fields.items() if get_key(place) in LABELS}
    is_like_piece = not codes or matches(closing[0], codes)
    for place, value in read_fields(last, path, deep=True).items():
        if is_finish_key(place) and read_finish(str(value)) == "tool_use":
            codes[place] = value  # An agent that stops here has not answered yet.
    parts = [f"{place}={value}" for place, value in codes.items() if is_identifier(value)]
    if marks := [place for place, value in fields.items() if value is True and _is_named(place, _DONE)]:
        parts += marks  # Its other keys are data, which may come and go.
    elif is_like_piece:
        if holds_piece(last, path):
            parts.append("text" if path == WHOLE else path)
        for place, value in fields.items():
            if place not in codes and is_identifier(get_key(place)):
                parts.append(f"{place}=false" if value is False else place)
    return " ".join(sorted(parts)) or "an event with no keys"


def _suggest_end(last: Event, earlier: Sequence[Event], path: str) -> dict[str, Any] | None:
    """Returns an `end_when` that the last event matches, and no event before it."""
    is_piece = holds_piece(last, path)
    codes: list[dict[str, Any]] = []
    marks: list[dict[str, Any]] = []
    for place, value in read_fields(last, path).items():
        if (get_key(place) in LABELS or _is_named(place, _STATUS)) and is_identifier(value):
            codes.append({place: value})
        elif value is True or is_finish_key(place) or (value is not False and not is_piece):
            marks.append({place: True})
    if last.data is NOT_JSON and not is_piece:
        marks.append({"data": last.text.strip()})
    if not earlier:
        codes.clear()  # They may be those of every piece.
    for selector in codes + marks:
        if not any(matches(event, selector) for event in earlier):
            return selector
    return None
