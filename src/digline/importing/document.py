"""Reads promptfoo's YAML and JSON files as values that know their file and line.

Whatever reads a value raises a `Gap` for one that has no equivalent here. Its caller decides what that
costs: a case is suspended, or a provider is left out.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from digline._util.files import make_relative, read_text
from digline._util.secrets import (
    find_written_keys,
    keep_secret,
    looks_like_key,
    may_name_credential,
    names_credential,
    reads_as_words,
)
from digline.core.errors import Refusal
from digline.core.wording import shorten
from digline.load.cases.yaml import find_yaml_key_lines, parse_yaml
from digline.load.locations import UNREADABLE, Location
from digline.load.syntax import parse_json, scan_json_key_lines

FILE = "file://"
DATA_SUFFIXES = (".yaml", ".yml", ".json")
_CODE = re.compile(r"\.(?:[cm]?[jt]s|py|rb|go|sh)(?::[\w.]+)?$")
_SETTINGS = ("config", "env", "headers")
_MOST_REFERENCES = 20


class Place(NamedTuple):
    file: str
    """From the configuration's folder."""
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(order=True, unsafe_hash=True)
class Gap(Exception):
    """Something that is not carried over."""

    place: Place
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@contextmanager
def collect_gap(gaps: list[Gap]) -> Iterator[None]:
    try:
        yield
    except Gap as gap:
        gaps.append(gap)


@dataclass(frozen=True)
class Node:
    """A value in a file. A key that is missing gives a node whose value is None."""

    value: Any
    location: Location
    folder: Path
    """The configuration's, from which paths start."""
    document: Any = None
    """The whole file, for `$ref`."""

    @property
    def place(self) -> Place:
        return Place(make_relative(self.location.file, self.folder), self.location.line or 1)

    def gap(self, reason: str) -> Gap:
        return Gap(self.place, reason)

    def unreadable(self, reason: str) -> "Node":
        """Returns a stand-in for a mapping, which raises the gap when it is read."""
        return self.holding(self.gap(reason))

    def holding(self, value: Any) -> "Node":
        return replace(self, value=value)

    def __getitem__(self, key: str) -> "Node":
        return self._step(key, self.table.get(key))

    @property
    def table(self) -> dict[str, Any]:
        if isinstance(self.value, Gap):
            raise self.value
        if not isinstance(self.value, dict | None):
            raise self.gap("this should be a mapping of keys to values")
        return self.value or {}

    @property
    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.gap("this needs a text")
        return self.value

    @property
    def number(self) -> float | None:
        if isinstance(self.value, bool) or not isinstance(self.value, int | float | None):
            raise self.gap("this should be a number")
        return self.value

    def entries(self) -> list["Node"]:
        """Returns a list's items. Any other value counts as a list of one."""
        if isinstance(self.value, list):
            return [self._step(index, item) for index, item in enumerate(self.value)]
        return [] if self.value is None else [self]

    def members(self) -> dict[str, "Node"]:
        return {key: self[key] for key in self.table}

    def list_unknown(self, known: Collection[str]) -> list[Gap]:
        unknown = [key for key in self.table if key not in known]
        return [self[key].gap(f"`{shorten(key)}` is not carried over") for key in unknown]

    def _step(self, step: str | int, value: Any) -> "Node":
        node = replace(self, value=value, location=self.location.at(step))
        for _ in range(_MOST_REFERENCES):
            if not isinstance(node.value, dict) or "$ref" not in node.value:
                return node
            node = node._follow()
        raise self.gap("`$ref` leads in a circle")

    def _follow(self) -> "Node":
        """Returns what `$ref` names. Keys beside it win."""
        file, _, pointer = str(self.value["$ref"]).partition("#")
        node = replace(self, value=self.document, location=replace(self.location, key_path=()))
        if file:
            node = self.open(self.location.file.parent / file.removeprefix(FILE))
        for name in pointer.split("/")[1:]:
            step: str | int = name.replace("~1", "/").replace("~0", "~")
            try:
                if isinstance(node.value, list):
                    step = int(step)
                node = replace(node, value=node.value[step], location=node.location.at(step))
            except (LookupError, TypeError, ValueError):
                raise self.gap("`$ref` leads nowhere") from None
        beside = {key: value for key, value in self.value.items() if key != "$ref"}
        return node.holding(node.table | beside) if beside else node

    @property
    def names_file(self) -> bool:
        return isinstance(self.value, str) and self.value.startswith(FILE)

    def find_files(self) -> list[Path]:
        """Returns the files that this path or glob names. There is at least one, and none is code."""
        name = re.sub("^file://?", "", self.text)
        if _CODE.search(name):
            raise self.gap(f"`{shorten(name)}` is code, which the importer does not run")
        for folder in (self.folder, self.location.file.parent):
            if paths := _match_files(folder, name):
                return paths
        raise self.gap(f"there is no file `{shorten(name)}`")

    def find_file(self) -> Path:
        first, *others = self.find_files()
        if others:
            raise self.gap("this names several files, where one is needed")
        return first

    def read(self, path: Path) -> str:
        try:
            text = read_text(path)
        except Refusal as refusal:
            raise self.gap(str(refusal).rstrip(".")) from None
        if path.suffix not in DATA_SUFFIXES:  # `parse` looks at each of their values.
            keep_keys(text)
        return text

    def open(self, path: Path) -> "Node":
        return parse(self.read(path), Location(path), self.folder)

    def parse_text(self, suffix: str = ".yaml") -> "Node":
        """Returns the data that this text spells."""
        try:
            return self.holding(parse(self.text, Location(Path(f"text{suffix}")), self.folder).value)
        except Gap as gap:
            raise self.gap(gap.reason) from None

    def load(self) -> "Node":
        """Returns the data or the text of the file that a `file://` value names, or else this node."""
        if not self.names_file:
            return self
        path = self.find_file()
        if path.suffix in DATA_SUFFIXES:
            return self.open(path)
        return self.holding(self.read(path).strip())


def _match_files(folder: Path, name: str) -> list[Path]:
    try:
        if (folder / name).is_file():
            return [folder / name]
        return sorted(path for path in folder.glob(name) if path.is_file())
    except (OSError, ValueError, NotImplementedError):  # It cannot be a path, or is an absolute glob.
        return []


def parse(text: str, location: Location, folder: Path) -> Node:
    """Reads YAML, or JSON if the file's name says so. From then on, the keys in it are masked."""
    location = replace(location, problems=[])
    if location.file.suffix in (".json", ".jsonl"):
        value = parse_json(text, location, location.line or 1)
        lines = cache(lambda: dict(scan_json_key_lines(text)))
    else:
        value = parse_yaml(text, location, read_plain=_read_plain)
        lines = cache(lambda: find_yaml_key_lines(text))
    if value is UNREADABLE:
        problem = location.problems[0]
        raise Node(None, problem.location, folder).gap(problem.message.rstrip("."))
    keep_keys(value)
    if not location.line:  # Otherwise the text is a part of its file, and stays on that line.
        location = replace(location, lines=lines)
    return Node(value, location, folder, value)


def _read_plain(text: str) -> Any:
    """Reads an unquoted value by YAML 1.2's core schema, as promptfoo does."""
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,300}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]{1,99}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        number = float(text)
        return int(number) if number.is_integer() else number  # JavaScript has one kind of number.
    return text


def keep_keys(value: Any, name: str = "", is_setting: bool = False) -> None:
    """Has every credential in this data masked. Among settings, a hint in a random text's name is enough."""
    if isinstance(value, dict):
        for key, member in value.items():
            keep_keys(member, key, is_setting or name in _SETTINGS)
    elif isinstance(value, list):
        for member in value:
            keep_keys(member, name, is_setting)
    elif isinstance(value, str):
        for key in find_written_keys(name, value):
            keep_secret(key)
        key = re.sub(r"^(Bearer|Basic|Token) +", "", value.strip())
        is_hinted = is_setting and may_name_credential(name) and not reads_as_words(key)
        if (names_credential(name) or is_hinted) and looks_like_key(key) and not re.search(r"\{\{|^\$", key):
            keep_secret(key)
