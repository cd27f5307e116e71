"""What `parse = "json"` does: decides which checks read structure, and gives them the answer as JSON data.

It happens as each check runs, so the stored answer stays the text that the target gave, and a replay may turn
`parse` on or off.
"""

import re
from dataclasses import replace
from typing import Any

from digline.checks.custom import FromAutoevals
from digline.checks.expected import Equals, Levenshtein, is_structure, starts_like_json
from digline.checks.fields import Fields
from digline.checks.retrieval import Selection
from digline.checks.structure import IsJson, JsonSchema, NotJson, parse_strict_json
from digline.checks.wrappers import Wrapper, mark_unread, unwrap, walk
from digline.core.base import AssertionBase, CannotJudge
from digline.core.data import RepeatedKey, dump_expected, dump_models
from digline.core.values import EvaluatorInputs, JsonList
from digline.core.verdict import Verdict

_OPENING_FENCE = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+(?:[a-z][\w+-]*+(?=\s*[\n{\[]))?", re.IGNORECASE)


def parse_inputs(check: AssertionBase, inputs: EvaluatorInputs) -> EvaluatorInputs | Verdict:
    """Returns the inputs as this check is to see them, or its verdict if the answer does not parse."""
    if any(isinstance(inner, Wrapper) and not inner.PASSES_INPUTS for inner in walk(check)):
        return inputs  # It comes here again for each check inside it.
    try:
        return _parse_inputs(unwrap(check), inputs)
    except CannotJudge as gap:
        return check._error(str(gap))
    except RecursionError:
        return check._error("the data is nested too deeply to be checked")


def _parse_inputs(check: AssertionBase, inputs: EvaluatorInputs) -> EvaluatorInputs | Verdict:
    # These two compare one text with another.
    if not isinstance(check, Levenshtein | FromAutoevals):
        inputs = replace(inputs, expected=read_expected(inputs.expected))
    output = mark_list(inputs.output)
    if isinstance(output, str):
        if not _reads_structure(check, inputs.expected):
            return inputs
        try:
            output = _parse_answer(check, output)
        except NotJson as error:
            verdict = fail_unparsed(check, inputs, str(error))
            return verdict if isinstance(check, IsJson) else mark_unread(verdict)
    return replace(inputs, output=output, expected=mark_list(dump_expected(inputs.expected, output)))


def fail_unparsed(check: AssertionBase, inputs: EvaluatorInputs, reason: str) -> Verdict:
    if isinstance(check, Fields):
        return check.fail_every_field(inputs, reason)
    if isinstance(check, IsJson):
        return check._binary(False, reason, {"json_kind": "invalid"})
    if isinstance(check, JsonSchema):
        return check._with_wrong_parts(check._binary(False, reason), ["type"])  # It has no JSON type at all.
    return check._binary(False, reason)


def _reads_structure(check: AssertionBase, expected: object) -> bool:
    if isinstance(check, Equals):
        return is_structure(dump_models(expected))
    if isinstance(check, IsJson | JsonSchema | Selection):
        return True
    return "structured" in check.accepts and "text" not in check.accepts


def _parse_answer(check: AssertionBase, answer: str) -> Any:
    """Returns the output for a check that reads structure, or raises `NotJson`."""
    takes_text = isinstance(check, IsJson | JsonSchema)  # They parse it themselves, and take a scalar too.
    value = parse_json_answer(answer, shape_only=takes_text)
    if takes_text:
        return _remove_fence(answer)
    if not is_structure(value):
        raise NotJson("it is a single value, where an object or a list is needed")
    return mark_list(value)


def parse_json_answer(answer: str, *, shape_only: bool = False) -> Any:
    """Returns the data in an answer, which may be in a code fence. Raises `NotJson`."""
    try:
        return parse_strict_json(_remove_fence(answer), shape_only=shape_only, unique_keys=True)
    except RepeatedKey as repeated:
        raise NotJson(f"an object has the key `{repeated}` twice") from None


def _remove_fence(answer: str) -> str:
    """Returns what is inside a Markdown code fence that encloses the whole answer, or else the answer."""
    text = answer.strip()
    opening = _OPENING_FENCE.match(text)
    if not opening:
        return answer
    fence = opening[1]
    inside = text[opening.end() :]
    if not inside.endswith(fence):
        raise NotJson("it opens with a code fence, and does not end with one")
    inside = inside.rstrip(fence[0])
    if inside.lstrip().startswith("```"):
        raise NotJson("it has one code fence inside another")
    return inside


def mark_list(value: Any) -> Any:
    """Marks a list as JSON data, so that it is not taken for a conversation."""
    if isinstance(value, list | tuple) and is_structure(value):
        return JsonList(value)
    return value


def read_expected(expected: Any) -> Any:
    """Returns a case's `expected` as `parse` reads it."""
    return parse_strict_json(expected) if starts_like_json(expected) else expected


def explain_broken_json(expected: object, *, redacted: bool = False) -> str | None:
    """Says why an `expected` that starts like JSON cannot be read, if so, and how to correct it."""
    if not (isinstance(expected, str) and starts_like_json(expected)):
        return None
    try:
        parse_strict_json(expected, unique_keys=True)
    except NotJson as error:
        return f"{error.cause}. Correct it; JSON puts keys and text in double quotes."
    except CannotJudge as error:
        return f"{error}. Put it in double quotes."
    except RepeatedKey as repeated:
        key = "one key" if redacted else f"the key `{repeated}`"
        return f"an object has {key} twice. Remove one of the two."
    except RecursionError:
        return "it is nested too deeply. Flatten it."
    return None
