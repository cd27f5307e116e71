"""Joins the pieces of an answer that a service streams in events of its own.

Pieces are joined unasked only if they are all of one kind and none repeats those before it. Anything else
may be a status line, an echo or the whole text so far, so the error gives each reading with its settings.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, Literal, NamedTuple

from digline.core.calls import CallError
from digline.core.fields import WHOLE
from digline.targets.events import (
    LABELS,
    NOT_JSON,
    UNNAMED,
    Event,
    format_setting,
    get_key,
    is_finish_key,
    is_identifier,
    list_values,
)
from digline.targets.http_errors import excerpt
from digline.targets.reply_parts import ABSENT, UnusableBody, describe_value, get_at_path

Join = Literal["all", "last"]

_CODE = re.compile(r"[a-z][a-z_./-]+|[A-Z][A-Z_]+")
_OTHER_SPEAKERS = {"human", "user", "system", "tool"}
_MOST_READINGS = 4
_SHORT_TOKEN = re.compile(r"\s*(\S{1,2}|[\W\d]{3,4})\s*")


class _Piece(NamedTuple):
    event: Event
    value: Any


@dataclass(frozen=True, slots=True)
class PieceJoiner:
    source: str
    path: str
    when: Mapping[str, Any] | None
    join: Join | None

    def read(self, events: Sequence[Event]) -> tuple[Any, float | None]:
        """Returns the output, or `ABSENT`, and the milliseconds to its first piece that is not empty."""
        pieces = self._list_pieces(events)
        if not pieces:
            return ABSENT, None
        filled = _drop_empty(pieces)
        if self.join is None:
            self._refuse_doubt(events, filled)
        return self._join(pieces), next((piece.event.ms for piece in filled), None)

    def _list_pieces(self, events: Sequence[Event]) -> list[_Piece]:
        holding = [event for event in events if event.holds_piece]
        if self.when:
            if self.path == WHOLE and not _select(holding, self.when):
                holding = [event for event in events if event.holds_object]
            if holding and not (holding := _select(holding, self.when)):
                line = format_setting("output_when", self.when)
                raise UnusableBody(f"no event that matches {line} and has its `output_path`, `{self.path}`")
        spoken = [event for event in holding if not event.is_aside]
        if holding and not (spoken or self.when):
            raise UnusableBody(f"only reasoning or tool events at its `output_path`, `{self.path}`")
        holding = spoken or holding
        for event in reversed(holding):
            if get_at_path(event.data, "replace") is True:
                holding = holding[holding.index(event) :]
                break
        if self.path == WHOLE and holding and not _are_json(holding):
            self._refuse_objects_between(events, holding)
            return [_Piece(event, event.text) for event in holding]  # `42` stays as it was written.
        return [_Piece(event, event.piece) for event in holding]

    def _refuse_objects_between(self, events: Sequence[Event], bare: Sequence[Event]) -> None:
        for event in events[events.index(bare[0]) : events.index(bare[-1])]:
            if event.name == bare[0].name and event.holds_object:
                raise UnusableBody(
                    "a JSON object between pieces of bare text, which may or may not be part of the answer "
                    "(send the pieces as JSON strings, or give other events a name)"
                )

    def _join(self, pieces: Sequence[_Piece]) -> Any:
        if self.join == "last" or len(pieces) == 1:
            return (_drop_empty(pieces) or pieces)[-1].value
        for piece in pieces:
            if not isinstance(piece.value, str):
                raise UnusableBody(
                    f"{describe_value(piece.value)} among the pieces at its `output_path`, `{self.path}` "
                    '(only text can be joined; if the last piece is the whole answer, add `join = "last"`)'
                )
        # A character beyond U+FFFF may have come as two escapes, in two events.
        text = "".join(piece.value for piece in pieces)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _refuse_doubt(self, events: Sequence[Event], pieces: Sequence[_Piece]) -> None:
        kinds = self._list_kinds(pieces)
        if len(kinds) > 1:
            doubt = "events of several kinds"
            readings = [self._narrow(kind, events) for kind in kinds]
        elif self._repeats(pieces):
            doubt = "pieces that repeat those before them"
            readings = [replace(self, join="last")]
        else:
            return
        choices = [reading._describe(events, self) for reading in [*readings, replace(self, join="all")]]
        raise CallError(
            f"{self.source} sent {doubt} at its `output_path`, `{self.path}`. "
            f"Say in the target what the answer is: {'; or '.join(filter(None, choices))}."
        )

    def _list_kinds(self, pieces: Sequence[_Piece]) -> list[dict[str, Any]]:
        """Returns a selector for each kind of piece, the likeliest answer first."""
        tables = [self._read_traits(piece.event) for piece in pieces]
        every_place = dict.fromkeys(place for table in tables for place in table)
        places = [place for place in every_place if _tells_kinds(place, tables)]
        rows = []
        for table in reversed(tables):  # Of two kinds that are otherwise alike, the later is the likelier.
            rows.append(tuple(table.get(place, UNNAMED if place == "event" else False) for place in places))
        counts: dict[tuple[Any, ...], int] = {}
        for values, run in groupby(rows):  # An answer's pieces come in the longest run.
            counts[values] = max(counts.get(values, 0), len(list(run)))
        kinds = []
        for values in sorted(
            counts, key=lambda values: (not _OTHER_SPEAKERS.isdisjoint(values), -counts[values])
        ):
            kinds.append(dict(zip(places, values, strict=True)))
        shortened = [_shorten(kind, pieces) for kind in kinds[:_MOST_READINGS]]
        return [*_list_replacements(kinds), *shortened]

    def _read_traits(self, event: Event) -> dict[str, Any]:
        """Returns the fields that may tell its kind. LangGraph sends those in a table after the piece."""
        fields = dict(event.fields)
        match event.data:
            case [_, {"langgraph_node": node}]:
                fields["1.langgraph_node"] = node
        traits: dict[str, Any] = {}
        piece = str(event.piece).strip()
        for place, value in fields.items():
            key = get_key(place)
            if place in event.labels and isinstance(value, str | int):
                traits[place] = value
            elif key == "status" and value:
                traits[place] = value if is_identifier(value) else True
            elif is_finish_key(place) or key.lower().endswith("id") or key in ("model", "partial", "replace"):
                continue
            elif value is True or (isinstance(value, str) and value.strip() not in ("", piece)):
                traits[place] = value
        return traits

    def _repeats(self, pieces: Sequence[_Piece]) -> bool:
        """Whether the pieces look like states of the answer, each of which replaces those before it."""
        if len(pieces) < 2:
            return False
        first, last = pieces[0].event, pieces[-1].event
        if last.name == "values" or first.matches({"partial": True}) > last.matches({"partial": True}):
            return True  # As LangGraph and Google ADK mark them.
        if not all(isinstance(piece.value, str) for piece in pieces):
            return False
        texts = [piece.value for piece in pieces]
        is_marked = self._read_traits(last).items() - self._read_traits(first).items()
        if _SHORT_TOKEN.fullmatch(texts[-1]) and not is_marked:
            return False  # Tokens repeat by chance, as in 11.
        earlier = "".join(texts[:-1]).strip()
        if earlier and texts[-1].startswith(earlier):
            return True
        steps = list(pairwise(text for text in texts if text.strip()))
        grown = [after != before for before, after in steps if after.startswith(before)]
        if steps and (len(grown) == len(steps) or sum(grown) > len(steps) / 2):
            return True
        return self._extends_list(first, last)

    def _extends_list(self, first: Event, last: Event) -> bool:
        """Whether a list on the way to the piece has grown, as the messages in an agent's state do."""
        steps = self.path.split(".")
        for depth in range(len(steps)):
            place = ".".join(steps[:depth]) or WHOLE
            match get_at_path(first.data, place), get_at_path(last.data, place):
                case list(before), list(after) if len(before) < len(after) and after[: len(before)] == before:
                    return True
        return False

    def _narrow(self, kind: Mapping[str, Any], events: Sequence[Event]) -> "PieceJoiner":
        """Returns the joiner that reads one kind of piece."""
        narrowed = replace(self, when={**(self.when or {}), **kind})
        pieces = _drop_empty(narrowed._list_pieces(events))
        name = pieces[-1].event.name
        # One state may be all that this case has of the kind, where the next case has several.
        named = [piece for piece in self._list_pieces(events) if piece.event.name == name]
        is_state = name == "values" or self._extends_list(named[0].event, named[-1].event)
        if is_state or self._repeats(pieces):
            return replace(narrowed, join="last")
        return narrowed

    def _describe(self, events: Sequence[Event], declared: "PieceJoiner") -> str | None:
        """Gives the settings by which it differs from `declared`, and the answer that they lead to."""
        lines = []
        if self.when and self.when != declared.when:
            lines.append(format_setting("output_when", self.when))
        if self.join:
            lines.append(f'`join = "{self.join}"`')
        try:
            output = self._join(self._list_pieces(events))
        except UnusableBody:
            return None
        return f'{" and ".join(lines)} for "{excerpt(str(output), 40)}"'


def _select(events: Sequence[Event], selector: Mapping[str, Any]) -> list[Event]:
    """Returns the events that match. Of a list of values, only the first that any event has counts."""
    chosen = [event for event in events if event.matches(selector)]
    for path, wanted in selector.items():
        for value in list_values(wanted):
            if preferred := [event for event in chosen if event.matches({path: value})]:
                chosen = preferred
                break
    return chosen


def _drop_empty(pieces: Sequence[_Piece]) -> list[_Piece]:
    return [piece for piece in pieces if piece.value != ""]


def _are_json(events: Sequence[Event]) -> bool:
    """Whether bare events are JSON, as opposed to text that may happen to be a number."""
    are_valid = all(event.data is not NOT_JSON for event in events)
    return are_valid and any(isinstance(event.data, str) or event.holds_object for event in events)


def _tells_kinds(place: str, tables: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a field sets some pieces apart: a label that varies, or a code or a flag that does."""
    values = [table.get(place) for table in tables]
    if len(set(values)) == 1:
        return False
    if get_key(place) in (*LABELS, "status"):
        return True
    present = {value for value in values if value is not None}
    if not all(value is True or _CODE.fullmatch(value) for value in present):
        return False
    if len(present) > 1 or present & _OTHER_SPEAKERS:
        return True
    # Many protocols name the speaker only in the first piece, and mark the last.
    return present != {"assistant"} and any(values[:-1])


def _shorten(kind: dict[str, Any], pieces: Sequence[_Piece]) -> dict[str, Any]:
    """Returns one field of a selector, if that alone picks the same pieces."""
    for place, value in kind.items():
        if all(piece.event.matches({place: value}) == piece.event.matches(kind) for piece in pieces):
            return {place: value}
    return kind


def _list_replacements(kinds: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields a selector for a kind that only some answers have, and that replaces the rest, as in Dify."""
    for kind in kinds:
        for place, value in kind.items():
            if "replace" in str(value):
                others = [other[place] for other in kinds if other[place] != value]
                yield {place: [value, others[0]]}
