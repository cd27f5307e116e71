"""The shapes of baselines and runs, their format number, and their conversion to JSON and back.

msgspec converts between records and plain data, and checks the types. The text is left to `json`, because
msgspec's own encoder refuses a lone surrogate, which a model's answer may hold, and writes NaN as null.

A file is always written in the newest format, and every older one is read. The records below, with those that
they hold, declare every stored key. Once `NEWEST_FORMAT` has been released, any change to a key or to its
meaning raises that number, so that an older digline says to upgrade and does not misread the file. A new key
needs only a default. For any other change, `read_record` must bring the older data up to date.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import field, inspect

from digline.core.data import to_json
from digline.gate.baseline import BaselineEntry, Sources
from digline.gate.spec import CaseSpec, GateConfig, SuiteSpec
from digline.run.results import (
    Answer,
    FiniteNumber,
    JudgeRecord,
    Record,
    RunFiles,
    Spend,
    StoredResult,
    convert_data,
)
from digline.run.target import Scalar

NEWEST_FORMAT = 3

RunKind = Literal["live", "replay", "resume"]

T = TypeVar("T")
R = TypeVar("R", bound=Record)


class Malformed(ValueError):
    """The data does not have the expected shape."""


class NewerFormat(Malformed):
    """The file is whole, but only a newer digline can read it."""


def to_builtins(value: object) -> Any:
    """Returns a value as dicts, lists, tuples and scalars. A record's keys at their default are left out."""
    return msgspec.to_builtins(value, enc_hook=_to_base_type)


def _to_base_type(value: object) -> object:
    """Converts what `json` would take and msgspec does not, such as NumPy's floats."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def from_builtins(data: object, shape: type[T], place: str = "") -> T:
    """Returns JSON data as a value of this type. Raises `Malformed`, whose words open with `place`."""
    try:
        return convert_data(data, shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        # The second is for a lone surrogate where one of a few fixed words must stand.
        raise Malformed(f"{place}{error}") from None


def to_line(value: object) -> str:
    """Returns a value as one line of ASCII JSON, for a file. Raises `ValueError` for NaN or an infinity."""
    return to_json(to_builtins(value), ascii=True, compact=True, strict=True)


def pack(value: object) -> str:
    """Returns a value as text for another process, in which NaN and the infinities survive."""
    return to_json(to_builtins(value), ascii=True, compact=True)


def unpack(text: str, shape: type[T]) -> T:
    """Reads what `pack` or `to_line` wrote. Raises `ValueError`."""
    return from_builtins(json.loads(text), shape)


class StoredAggregate(BaselineEntry, kw_only=True):
    """An aggregate's entry, without what its cases' entries tell: see `gaps.py`."""

    case_digest: str | None = field(default=None, name="case")  # type: ignore[assignment]
    score: FiniteNumber | None = None  # type: ignore[assignment]
    gap: FiniteNumber | None = None


class BaselineCase(Record, kw_only=True):
    """All that a baseline file holds of one case. It stands together, so that diffs are small."""

    gaps: Mapping[str, FiniteNumber] = field(default_factory=dict)
    spec: CaseSpec = field(name="rule")
    answer_digest: str | None = None
    """Never read. It makes two changes to a long answer conflict, where git would splice their lines."""
    answer: tuple[str, ...] | None = None
    """As a list of lines."""
    entries: tuple[BaselineEntry, ...] = ()


class BaselineFile(Record, kw_only=True):
    format: int
    file: str
    """`paths.py` reads this key too, in projects that must import nothing more."""
    promoted: tuple[Mapping[str, str], ...] = ()
    """Places for lines of figures: see `figure_lines.py`."""
    config: GateConfig = field(name="rules")
    """Without its artifacts and cases, which follow."""
    artifacts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each as a list of lines."""
    reported_config: Mapping[str, Scalar] = field(default_factory=dict)
    rates: Mapping[str, Scalar] = field(default_factory=dict)
    sources: Sources | None = None
    aggregates: tuple[StoredAggregate, ...] = ()
    cases: Mapping[str, BaselineCase]


class RunStart(Record):
    """What the first line of a run file holds under `start`, beside the file's `format`."""

    key: str
    kind: RunKind
    spec: SuiteSpec = field(name="outline")
    oldest_source: str = field(name="answered")
    """The key of the run that got the oldest of its answers from the target."""
    folder: str | None = None
    """The suite's folder, from the top of the project. It tells twin suites apart."""
    selected: tuple[str, ...] | None = None
    """The cases of a live run that left others out."""


class RunEnd(Record):
    spend: Spend
    interrupted: bool = False
    resumable: bool = False
    """This suite, or another of the same session, was cut short or had errors."""


class RunLine(Record):
    """A line of a run file after the first. It is written with one of these keys."""

    answer: Answer | None = None
    reply: JudgeRecord | None = None
    result: StoredResult | None = None
    files: RunFiles | None = None
    end: RunEnd | None = None


def read_format_number(data: object) -> int:
    """Returns the format of the file that opens with this data. Raises `Malformed` or `NewerFormat`."""
    number = data.get("format") if isinstance(data, dict) else None
    if type(number) is not int or number < 1:
        raise Malformed("it has no `format` number")
    if number > NEWEST_FORMAT:
        raise NewerFormat(
            f"it is in format {number}, and this digline reads up to {NEWEST_FORMAT}. "
            "Upgrade digline to the version that wrote it."
        )
    return number


def read_record(data: object, shape: type[R], format_number: int, place: str = "") -> R:
    """Reads a part of a file in any format up to the newest. Raises `Malformed`."""
    try:
        return from_builtins(data, shape, place)
    except Malformed:
        # Format 2 alone allows unknown keys. Few files have any, so they are looked for only now.
        if format_number != 2:
            raise
    return from_builtins(_drop_unknown_keys(data, _describe_type(shape)), shape, place)


_describe_type = cache(inspect.type_info)


def _drop_unknown_keys(data: Any, shape: inspect.Type) -> Any:
    match shape, data:
        case inspect.StructType(fields=fields), dict():
            known = {declared.encode_name: declared.type for declared in fields}
            return {key: _drop_unknown_keys(data[key], known[key]) for key in data if key in known}
        case inspect.DictType(value_type=value_type), dict():
            return {key: _drop_unknown_keys(value, value_type) for key, value in data.items()}
        case inspect.VarTupleType(item_type=item_type), list():
            return [_drop_unknown_keys(item, item_type) for item in data]
        case inspect.UnionType(types=members), _:
            for member in members:
                data = _drop_unknown_keys(data, member)
    return data
