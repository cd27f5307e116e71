"""Finds the arguments that made a `ToolCalledWith` row fail, for a report to mark."""

import json
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from digline.checks.expected import find_difference
from digline.core.data import to_json
from digline.run.results import AnswerView, CheckResult


class WrongArguments(NamedTuple):
    place: int
    """Which of the answer's calls is the closest to the expected one."""
    expected: list[str]
    made: list[str]
    """Both are JSON in pieces, with the wrong arguments at the odd places."""


def find_wrong_arguments(result: CheckResult, answer: AnswerView) -> WrongArguments | None:
    """Compares the expected call with the closest that was made, as they read after masking."""
    if result.status != "fail" or not result.expected_calls:
        return None
    wanted = result.expected_calls[0]
    expected = _parse(wanted.arguments)
    calls = {
        place: made
        for place, call in enumerate(answer.tool_calls or ())
        if call.tool == wanted.tool and (made := _parse(call.arguments)) is not None
    }
    if expected is None or not calls:
        return None
    wrong = {
        place: [key for key in expected if _differs(key, made, expected)] for place, made in calls.items()
    }
    place = min(wrong, key=lambda place: len(wrong[place]))
    keys, made = wrong[place], calls[place]
    # Further keys are the fault only where the check found nothing else: `match = "subset"` allows them.
    if not keys and result.metadata.get("arguments_matched") == len(expected):
        keys = [key for key in made if key not in expected]
    return WrongArguments(place, _split(expected, keys), _split(made, keys)) if keys else None


def _differs(key: str, made: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    return key not in made or find_difference(made[key], expected[key]) is not None


def _parse(arguments: str | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(arguments or "")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _split(arguments: Mapping[str, Any], wrong: Container[str]) -> list[str]:
    pieces = ["{"]
    for place, (key, value) in enumerate(arguments.items()):
        pieces[-1] += ", " if place else ""
        pair = f"{to_json(key)}: {to_json(value)}"
        if key in wrong:
            pieces += [pair, ""]
        else:
            pieces[-1] += pair
    pieces[-1] += "}"
    return pieces
