"""JSON as the standard has it, without Python's additions."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

from digline.core.checks.built_in import CannotJudge
from digline.core.fields import Mismatch, Takes


class NotJson(CannotJudge):
    """Holds the cause, and none of the data."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the output is not JSON: {cause}")
        self.cause = cause


def _refuse_constant(word: str) -> NoReturn:
    raise NotJson(f"`{word}` is not a JSON number")


_VALUES = json.JSONDecoder(parse_constant=_refuse_constant)
# Python will not read an integer of thousands of digits, yet it is well-formed.
_SHAPES = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=float)


def decoded(text: str, *, shape_only: bool = False) -> Any:
    try:
        return (_SHAPES if shape_only else _VALUES).decode(text)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("```"):
            raise NotJson("it opens with a Markdown code fence") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise NotJson(f"{error.msg.removesuffix(' at')} at {place}") from None
    except ValueError:
        raise CannotJudge("the JSON holds an integer with too many digits to read") from None


def plain(value: object) -> Any:
    """A copy made of dicts and lists: a validator would pass over any other container unseen."""
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJson(f"`{value}` is not a JSON number")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if not isinstance(value, Mapping):
        raise NotJson(f"it holds a value of type `{type(value).__name__}`")
    if not all(isinstance(key, str) for key in value):
        raise NotJson("it has a key that is not text")
    return {key: plain(each) for key, each in value.items()}


def _read_table(value: object) -> Any:
    if not isinstance(value, Mapping):
        raise Mismatch
    try:
        return plain(value)
    except NotJson as error:
        raise Mismatch(f"this one: {error.cause}") from None
    except RecursionError:
        raise Mismatch("one that is nested this deeply") from None


JsonTable = Annotated[Mapping[str, Any], Takes("a table of JSON values", _read_table, {"type": "object"})]
