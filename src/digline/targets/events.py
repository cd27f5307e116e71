"""One event of a service's own, and the selectors by which a target picks events.

An event speaks through its *fields*: its name, and the values in the tables that lie on the way to the
answer. Its *labels* are those among them that say what kind of event it is. A reply that is not streamed
counts as one event.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from digline.core.fields import WHOLE, FieldType, Mismatch, is_path
from digline.targets.http_errors import excerpt
from digline.targets.reply_parts import get_at_path, get_optional

NOT_JSON: Any = object()
DONE = "[DONE]"
UNNAMED = "message"
LABELS = ("type", "event", "object", "kind")

_FINISH_KEY = re.compile(r"(finish|stop|done)_?reason", re.I)
_IDENTIFIER = re.compile(r"[A-Za-z][\w./-]{0,59}", re.A)
_ASIDE = re.compile(
    r"((on|response)[._])?(reasoning|thinking|thought|tool|function_call)s?([._-]|$)"
    r"|response\.(mcp_|\w+_call)",
    re.I,
)
_KEEP_ALIVES = {"ping", "heartbeat", "keepalive"}
_SIGNAL_NAMES = {*_KEEP_ALIVES, "start", "end", "done", "close"}


class Event:
    """An event as seen by a target whose answer is at `path`. `data` is its text as JSON, or `NOT_JSON`."""

    def __init__(self, path: str, data: Any, text: str = "", name: str = UNNAMED, ms: float = 0) -> None:
        self.path = path
        self.data = data
        self.text = text
        self.name = name
        self.ms = ms
        self.is_done = text.strip() == DONE
        self.piece = get_optional(data, path)
        self.fields = self._read_fields()
        self.labels = {place: value for place, value in self.fields.items() if get_key(place) in LABELS}
        kinds = [name, *map(str, self.labels.values())]
        self.is_keep_alive = not _KEEP_ALIVES.isdisjoint(kinds)
        self.is_aside = get_at_path(data, "thought") is True or any(map(_ASIDE.match, kinds))
        """Whether it is about reasoning or a tool, which several protocols send under the answer's key."""

    def _read_fields(self) -> dict[str, Any]:
        """Returns the values around the answer, by their paths, without nulls."""
        fields: dict[str, Any] = {}
        table, prefix = self.data, ""
        for step in self.path.strip(WHOLE).split("."):
            fields |= _name_entries(prefix, table)
            fields.pop(prefix + step, None)
            table, prefix = get_at_path(table, step), f"{prefix}{step}."
        if self.name != UNNAMED:
            fields.setdefault("event", self.name)
        return fields

    @property
    def deep_fields(self) -> dict[str, Any]:
        """The fields, and what the tables among them hold."""
        deep: dict[str, Any] = {}
        for place, value in self.fields.items():
            deep |= {place: value, **_name_entries(f"{place}.", value)}
        return deep

    @property
    def holds_object(self) -> bool:
        return isinstance(self.data, dict) and bool(self.data)

    @property
    def holds_piece(self) -> bool:
        if self.path != WHOLE:
            return self.piece is not None
        is_bare_name = self.name != UNNAMED and not self.text
        return not (self.name in _SIGNAL_NAMES or is_bare_name or self.is_done or self.holds_object)

    def matches(self, selector: Mapping[str, Any]) -> bool:
        for path, wanted in selector.items():
            if not any(self._holds(path, value) for value in list_values(wanted)):
                return False
        return True

    def _holds(self, path: str, wanted: Any) -> bool:
        found = get_optional(self.data, path)
        if isinstance(wanted, bool):
            return wanted == (found is not None and found is not False)
        if path == "event" and wanted == self.name and (found is None or self.name != UNNAMED):
            return True
        return bool(found == wanted or (path == "data" and self.text.strip() == wanted))


def _name_entries(prefix: str, table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        return {}
    return {prefix + key: value for key, value in table.items() if value is not None}


def get_key(place: str) -> str:
    return place.rpartition(".")[2]


def is_identifier(value: object) -> bool:
    """Tells a code, which may be printed and stored, from text that a person or a model wrote."""
    return isinstance(value, str) and bool(_IDENTIFIER.fullmatch(value))


def is_finish_key(place: str) -> bool:
    return bool(_FINISH_KEY.fullmatch(get_key(place)))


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
        elif list_values(wanted) and all(isinstance(value, str | int) for value in list_values(wanted)):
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


def list_values(wanted: Any) -> Sequence[Any]:
    return wanted if isinstance(wanted, list | tuple) else [wanted]


def format_setting(key: str, selector: Mapping[str, Any]) -> str:
    """Returns the line of TOML that sets `key` to a selector, quoted for a message."""
    pairs = []
    for path, wanted in selector.items():
        is_bare = re.fullmatch(r"[\w-]+", path, re.A)
        pairs.append(f"{path if is_bare else json.dumps(path)} = {json.dumps(wanted, ensure_ascii=False)}")
    return f"`{key} = {{ {excerpt(', '.join(pairs))} }}`"
