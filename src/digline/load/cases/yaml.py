"""Reads a YAML document as JSON data, from the events of PyYAML's parser.

PyYAML's own loaders would read `no` as false and `1:30` as 90, keep the last of two equal keys, and follow
aliases without limit. Here a plain scalar is a number, a boolean or null only where JSON spells it so, and
one that its author may have meant otherwise, such as `12e34` or `order #12`, is refused. `19.90` is a number
that keeps its spelling. An alias shares its anchor's value, but counts at full size, since every later step
walks all of it.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from digline._util.files import MOST_MEGABYTES
from digline.core.data import WrittenFloat
from digline.core.errors import Refusal
from digline.core.wording import shorten
from digline.load.locations import UNREADABLE, KeyPath, Location
from digline.load.syntax import MAX_DEPTH, TOO_DEEP

MAX_VALUES = 5_000_000

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_JSON_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]{0,300})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")
_PREFIX = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_PREFIX}str", f"{_PREFIX}timestamp")
_DATA_TAGS = [_PREFIX + name for name in ("int", "float", "bool", "null", "seq", "map")]
_TAGS = (None, *_TEXT_TAGS, *_DATA_TAGS)
_HALF_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]")
_SETTINGS = frozenset({"assertions", "calibration"})
_EXPONENT = re.compile(r"[eE]\d")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_FALSE_SPACE = re.compile(r"^[ -]*(?:\w+:)?[\u00a0\u202f\u3000]", re.MULTILINE)
_NO_BREAK = "YAML does not take a no-break or a wide space for a space. Replace it with a plain one."


def parse_yaml(text: str, location: Location, *, read_plain: Callable[[str], Any] | None = None) -> Any:
    """Returns the document, or `UNREADABLE` after reporting why.

    `read_plain` reads unquoted values as another program does, whose file this is. None is then in doubt.
    """
    builder = _Builder(text, read_plain)
    try:
        document = builder.read()
        for line, doubt in builder.doubts:
            location.on_line(line).report(doubt)
        if not builder.doubts:
            return document
    except Refusal as refusal:
        location.on_line(builder.line).report(str(refusal))
    except yaml.MarkedYAMLError as error:
        _report_syntax(error, text, location)
    except (yaml.YAMLError, UnicodeError):
        location.report(
            "YAML allows no control character. Remove it, or write it as an escape in double quotes."
        )
    return UNREADABLE


def _report_syntax(error: yaml.MarkedYAMLError, text: str, location: Location) -> None:
    if cause := re.search(r"^```", text, re.MULTILINE):
        message = "a Markdown code fence is not YAML. Remove the lines with ```."
    elif cause := _FALSE_SPACE.search(text):
        message = _NO_BREAK
    else:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        location.on_line(line).report(
            f"this is not YAML: {error.problem}. Indent with spaces, and put quotes round text that "
            "holds `: ` or starts with a symbol."
        )
        return
    location.on_line(text.count("\n", 0, cause.start()) + 1).report(message)


def find_yaml_key_lines(text: str) -> dict[KeyPath, int]:
    """Returns the line of each key and list item. `parse_yaml` must have accepted the text."""
    builder = _Builder(text, str)
    builder.read()
    return builder.lines


@dataclass(slots=True)
class _Node:
    """A value with its size, aliases expanded."""

    value: Any
    depth: int = 0
    characters: int = 0
    values: int = 1

    def count(self, member: "_Node") -> None:
        self.values += member.values
        self.characters += member.characters
        self.depth = max(self.depth, member.depth + 1)
        if self.values > MAX_VALUES or self.characters > MOST_MEGABYTES * 2**20:
            raise Refusal(
                f"with its aliases written out, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MOST_MEGABYTES} MB. Split it up."
            )


class _Builder:
    def __init__(self, text: str, read_plain: Callable[[str], Any] | None) -> None:
        self.line = 1
        self.lines: dict[KeyPath, int] = {}
        self.doubts: list[tuple[int, str]] = []
        """The line of each plain scalar that may not be what its author meant, and what to do about it."""
        self._read_plain = read_plain
        self._source = _LINE_BREAK.split(text + "\n")  # An empty value may end below the last line.
        self._has_halves = bool(_HALF_ESCAPE.search(text))  # As JSON writes an emoji. libyaml refuses them.
        self._events = yaml.parse(text, yaml.BaseLoader if self._has_halves else _PARSER)
        self._anchors: dict[str, _Node] = {}

    def read(self) -> Any:
        documents: list[Any] = []
        for event in self._list_members():
            if documents and getattr(event, "value", None) != "":
                raise Refusal("a second document starts here. Put the cases in one list.")
            self.lines[()] = self.line
            documents.append(self._read_node(event, ()).value)
        return next(iter(documents), None)

    def _list_members(self) -> Iterator[Any]:
        """Yields the first event of each member of the collection that is open. The caller reads the rest."""
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            if isinstance(event, yaml.NodeEvent) and event.start_mark:
                self.line = event.start_mark.line + 1
                yield event

    def _read_node(self, event: Any, key_path: KeyPath, *, is_key: bool = False) -> _Node:
        if getattr(event, "tag", None) not in _TAGS:
            raise Refusal(f"the tag `{shorten(event.tag)}` is not plain data. Put the value in quotes.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Refusal(f"`*{event.anchor}` names no anchor that ends above it. Put text in quotes.")
            node = self._anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            if self._has_halves:
                event.value = _join_halves(event.value)
            value = event.value if is_key else _read_scalar(event, self._read_plain)
            if not (event.style or event.tag or self._read_plain):
                self._question(event, value, key_path, is_key)
            node = _Node(value, characters=len(event.value))
        elif isinstance(event, yaml.MappingStartEvent):
            node = _Node({}, depth=1)
        else:
            node = _Node([], depth=1)
        if is_key and not isinstance(node.value, str):
            raise Refusal("a key must be text. Put a value that starts with `{` in quotes.")
        if len(key_path) + node.depth > MAX_DEPTH:
            raise Refusal(TOO_DEEP)
        if isinstance(event, yaml.MappingStartEvent):
            self._fill_mapping(node, key_path)
        elif isinstance(event, yaml.SequenceStartEvent):
            for index, first in enumerate(self._list_members()):
                node.value.append(self._read_member(node, first, (*key_path, index), self.line))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _read_member(self, parent: _Node, event: Any, key_path: KeyPath, line: int) -> Any:
        self.lines[key_path] = line
        member = self._read_node(event, key_path)
        parent.count(member)
        return member.value

    def _fill_mapping(self, node: _Node, key_path: KeyPath) -> None:
        members = self._list_members()
        for event in members:
            line = self.line
            key = self._read_node(event, key_path, is_key=True).value
            if key in node.value:
                raise Refusal(
                    f"the key `{shorten(key)}` is there twice in one mapping, so one value would be lost. "
                    "Remove one, or put back the `-` that starts the next case."
                )
            node.characters += len(key)
            node.value[key] = self._read_member(node, next(members), (*key_path, key), line)
        # Its own keys win over those that are merged in, and then those of the earliest source.
        sources = node.value.pop("<<", [])
        if not isinstance(sources, list):
            sources = [sources]
        for source in sources:
            if not isinstance(source, dict):
                raise Refusal("`<<` takes a mapping, or a list of them, such as `<<: *defaults`.")
            for key, value in source.items():
                node.value.setdefault(key, value)

    def _question(self, event: Any, value: Any, key_path: KeyPath, is_key: bool) -> None:
        rest = self._source[event.end_mark.line][event.end_mark.column :]
        if _FALSE_SPACE.match(event.value):
            doubt = _NO_BREAK
        elif is_key:
            return
        elif re.match(r"[ \t]+#[^\s#]", rest) and (isinstance(value, str) or not event.value):
            doubt = "`#` starts a comment, which cuts this value short. Put the value in quotes."
            doubt += " If it is a comment, put a space after `#`."
        elif event.value.lower() in ("true", "false", "null") and isinstance(value, str):
            doubt = f"`{event.value}` may be text or not. Put it in quotes, or write `{event.value.lower()}`."
        elif isinstance(value, float) and _EXPONENT.search(event.value) and _SETTINGS.isdisjoint(key_path):
            doubt = f"this value would lose its spelling as a number. Put it in quotes, or write `{value}`."
        else:
            return
        self.doubts.append((self.line, doubt))


def _join_halves(text: str) -> str:
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise Refusal("a `\\u` escape here is half of a character. Write the character itself.") from None


def _read_scalar(event: Any, read_plain: Callable[[str], Any] | None) -> Any:
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return event.value
    if read_plain:
        return read_plain(event.value)
    if event.value in ("", "~"):
        return None
    if _JSON_SCALAR.fullmatch(event.value):
        value = json.loads(event.value)
        if re.fullmatch(r"-?\d+\.\d+", event.value) and repr(value) != event.value:
            return WrittenFloat(event.value)
        return value
    return event.value
