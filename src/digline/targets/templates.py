"""Fills a case's data into a prompt or a request body, and finds the cases that lack what either reads.

Stored answers are reused for as long as a target's fingerprint and the case stay the same. So the same case
must give the same text in every run, and a value with no stable JSON form is an error.
"""

import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import json
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from digline._util.files import read_text
from digline.core.calls import CallError
from digline.core.data import WrittenFloat, to_json
from digline.core.errors import Problem, Refusal
from digline.core.fields import FieldType, Mismatch
from digline.core.files import File
from digline.core.values import Message
from digline.core.wording import join_names, pluralize, shorten, suggest_near_miss
from digline.run.case import Case, list_recorded

_NAME = r"[^\W\d]\w*"
_MARKUP = re.compile(
    r"\{%\s*raw\s*%\}(?P<raw>.*?)\{%\s*endraw\s*%\}"
    rf"|\{{\{{\s*(?P<double>{_NAME})\s*\}}\}}"
    rf"|\{{(?P<single>{_NAME})\}}"
    r"|(?P<logic>\{%.*?%\}|\{#.*?#\})"
    # Only the first brace is consumed, since what is no expression may have variables inside it.
    r"|\{(?=\{(?P<expression>.*?)\}\})",
    re.DOTALL,
)
# What Jinja cannot parse, and yet is meant for a template: a name with spaces, a filter, a Handlebars block.
_NEAR_EXPRESSION = re.compile(rf"\s*(?:[#/]\w|{_NAME}(?:[ \w]*$|\s*\|))")
_HALF_DOUBLED = re.compile(rf"\{{\{{\s*{_NAME}\s*\}}(?!\}})|(?<!\{{)\{{\s*{_NAME}\s*\}}\}}")

_FIELDS = ("case.id", "case.expected", "case.context", "case.conversation_id")
_CONVERSATION = ("case.history", "case.earlier", "case.turn")
_TABLES = ("vars", "metadata")
_CARRIED = "case.carried."
_ALL_REFERENCES = (*_FIELDS, "case.vars.<key>", "case.metadata.<key>", *_CONVERSATION, f"{_CARRIED}<key>")
_LEFT_OUT = object()


class TextTemplate:
    """Text with `{name}` or `{{ name }}` placeholders.

    Rendering is one pass: other braces stay, and placeholders inside a variable's value are not replaced.
    Jinja's logic is refused, since the model would be sent it as text. A `{% raw %}` block is left as it is.
    """

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.sha = hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
        names = []
        for match in _MARKUP.finditer(text):
            self._refuse_logic(match)
            names.append(match["double"] or match["single"])
        self.variables = frozenset(filter(None, names))
        self._refuse_half_doubled()

    def _refuse_half_doubled(self) -> None:
        """Refuses `{{name}` and `{name}}`, unless the odd brace has a partner elsewhere, as in JSON."""
        text = _MARKUP.sub(lambda match: " " * len(match[0]) if match["raw"] else match[0], self.text)
        lone = _find_lone_braces(text)
        for match in _HALF_DOUBLED.finditer(text):
            if match.start() in lone or match.end() - 1 in lone:
                line = self.text.count("\n", 0, match.start()) + 1
                raise Refusal(
                    f"line {line} of {self.name} has a variable with two braces on one side and one on the "
                    "other. Write `{{name}}`, or put the odd brace between `{% raw %}` and `{% endraw %}`."
                )

    def _refuse_logic(self, match: re.Match[str]) -> None:
        logic = match["logic"]
        if match["expression"] and _is_expression(match["expression"]):
            logic = "{{" + match["expression"] + "}}"
        if not logic:
            return
        line = self.text.count("\n", 0, match.start()) + 1
        fix = "Work the text out beforehand, and give it as a variable such as `{{name}}`."
        if logic.startswith("{#"):
            fix = "Remove the comment."
        start = f"line {line} of {self.name} has Jinja logic, which digline does not run"
        end = f"{fix} To send it as written, put it between `{{% raw %}}` and `{{% endraw %}}`."
        quoted = shorten(" ".join(logic.split()))
        raise Refusal(Problem(f"{start}: `{quoted}`. {end}", redacted=f"{start}. {end}"))

    @property
    def version(self) -> str:
        """Stands for the template in a fingerprint. It is `sha` only if digline 0.1 rendered it as today."""
        for match in _MARKUP.finditer(self.text):
            if match.lastgroup in ("double", "raw"):
                return f"{self.sha}-2"
        return self.sha

    def render(self, vars: Mapping[str, Any]) -> str:
        if missing := sorted(self.variables - vars.keys()):
            names = join_names(missing)
            raise Refusal(f"{self.name} needs a value for {names}. Add it to the case's `vars`.")

        def fill(match: re.Match[str]) -> str:
            if name := match["double"] or match["single"]:
                return self._render_value(name, vars[name])
            return match[0] if match["raw"] is None else match["raw"]

        return _MARKUP.sub(fill, self.text)

    def _render_value(self, name: str, value: object) -> str:
        if type(value) in (str, WrittenFloat, File):
            return str(value)
        try:
            text = encode_json(value, sort_keys=True)
        except NotPlain as error:
            raise Refusal(
                f"{self.name} cannot render `{name}`: it holds {error}, which may not read the same in "
                "every run. Pass text, numbers, lists or tables."
            ) from None
        if text.startswith('"'):  # A date or an enum's value, say, which needs no quotes.
            return str(json.loads(text))
        return text


def _find_lone_braces(text: str) -> set[int]:
    opened: list[int] = []
    lone = set()
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            opened.pop()
        else:
            lone.add(brace.start())
    return lone.union(opened)


def _is_expression(text: str) -> bool:
    """Tells whether what stands between double braces is a template's expression, and not JSON or code."""
    from jinja2 import Environment, TemplateSyntaxError, nodes  # Slow to import, and seldom needed.

    try:
        tree = Environment().parse("{{" + text + "}}")
    except (TemplateSyntaxError, RecursionError):
        return bool(_NEAR_EXPRESSION.match(text))
    if text.lstrip().startswith(("'", '"')):
        return True
    return any(tree.find(kind) for kind in (nodes.Name, nodes.Filter, nodes.BinExpr))


class PromptTemplate(TextTemplate):
    """A template read from a file, once, at construction.

    A byte-order mark or CRLF line ends change neither `text` nor `sha`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if not os.path.isfile(self.path):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
            raise Refusal(f"there is no file at {self.path}. Create it, or correct the path.")
        if not (text := read_text(self.path)).strip():
            raise Refusal(f"{self.path} is empty. Write the prompt in it.")
        super().__init__(text, self.path.name)

    def __repr__(self) -> str:
        return f"PromptTemplate({str(self.path)!r})"


class Body:
    """A JSON request body in which a string such as `case.vars.question` refers to a part of the case."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._table = table
        self._references: dict[str, str] = {}
        """Each reference, with the first place where it stands."""
        _fill(table, "body", self._references.setdefault)

    @property
    def sends_history(self) -> bool:
        return "case.history" in self._references or "case.earlier" in self._references

    def build(self, case: Case) -> Any:
        """Replaces each reference by its value. One that reads a value not yet carried is left out."""
        return _fill(self._table, "body", lambda reference, place: _read_reference(reference, case))

    def find_problems(self, carried: Collection[str]) -> Iterator[Problem]:
        """Yields a problem for each reference that nothing fills, and each carried value that none reads."""
        for reference, place in self._references.items():
            name = reference.removeprefix(_CARRIED)
            if reference.startswith(_CARRIED) and name not in carried:
                fix = suggest_near_miss(name, carried) or f'Add `carry = {{ {name} = "its.path" }}`.'
                yield Problem(f"`{place}` reads `{reference}`, which `carry` does not name. {fix}", "body")
            known = [*_FIELDS, *_CONVERSATION]
            if reference in known or reference.startswith(_CARRIED) or _split_reference(reference):
                continue
            key = reference.rpartition(".")[2]
            if key and reference.count(".") > 1:
                known += [f"case.{table}.{key}" for table in _TABLES]
            guess = suggest_near_miss(reference, known, cutoff=0.85)
            fix = guess or f"A body can read {join_names(_ALL_REFERENCES)}."
            yield Problem(f"`{place}` reads `{reference}`, which is no part of a case. {fix}", "body")
        for name in carried:
            if _CARRIED + name not in self._references:
                message = f"`carry` keeps `{name}`, which is never sent. Have `body` read `{_CARRIED}{name}`."
                yield Problem(message, "carry")

    @property
    def variables(self) -> frozenset[str]:
        pairs = filter(None, map(_split_reference, self._references))
        return frozenset(key for table, key in pairs if table == "vars")

    def case_problems(self, cases: Sequence[Case]) -> Iterator[str]:
        """Yields a sentence for each way in which these cases do not fit the body."""
        cases = select_sent_cases(cases)
        for reference in self._references:
            if table_and_key := _split_reference(reference):
                table, key = table_and_key
                if without := [case for case in cases if key not in getattr(case, table)]:
                    yield describe_missing_key(f"the body reads `{reference}`", table, key, without)
        bare = [case for case in cases if case.expected is None]
        if bare and "case.expected" in self._references:
            yield f"the body reads `case.expected`, which is missing from {_name_cases(bare)}. Add it there."
        used = [reference for reference in _CONVERSATION if reference in self._references]
        single = [case for case in cases if not case.is_conversation]
        if single and used:
            yield (
                f"the body reads `{used[0]}`, but there are no `turns` in {_name_cases(single)}. "
                "Write a single question as a list of one turn."
            )
        conversations = [case for case in cases if case.is_conversation]
        if conversations and "case.history" not in used and "case.turn" not in used:
            yield (
                f"the body would never send the `turns` of {_name_cases(conversations)}. "
                "Have it read `case.history`, or `case.turn` with `case.earlier`."
            )
        recorded = [case for case in cases if len(list_recorded(case)) > 1]
        if recorded and used == ["case.turn"]:
            yield (
                f"the body would send only the last recorded message of {_name_cases(recorded)}. "
                "Have it read `case.earlier` too, or `case.history`."
            )


def _split_reference(reference: str) -> tuple[str, str] | None:
    """Splits `case.vars.KEY` or `case.metadata.KEY` into table and key. Returns None for any other."""
    table, _, key = reference.removeprefix("case.").partition(".")
    return (table, key) if table in _TABLES and key else None


def _fill(node: Any, place: str, read: Callable[[str, str], Any]) -> Any:
    """Returns a part of the body, with each reference replaced by what `read` makes of it and its place."""
    if isinstance(node, list):
        return list(_fill(dict(enumerate(node)), place, read).values())
    if isinstance(node, Mapping):
        table = {}
        for key, child in node.items():
            if (value := _fill(child, f"{place}.{key}", read)) is not _LEFT_OUT:
                table[key] = value
        return table
    if isinstance(node, str) and node.startswith("case."):
        return read(node, place)
    return node


def _read_reference(reference: str, case: Case) -> Any:
    if reference.startswith(_CARRIED):
        return case.carried.get(reference.removeprefix(_CARRIED), _LEFT_OUT)
    table_and_key = _split_reference(reference)
    if not table_and_key:
        return getattr(case, reference.removeprefix("case."))
    table, key = table_and_key
    try:
        return getattr(case, table)[key]
    except KeyError:
        raise CallError(describe_missing_key(f"the body reads `{reference}`", table, key, [case])) from None


def select_sent_cases(cases: Iterable[Case]) -> list[Case]:
    """Returns the cases that a target is called for."""
    return [case for case in cases if not case.suspended and not case.calibration]


def describe_missing_key(reader: str, table: str, key: str, cases: Sequence[Case]) -> str:
    """Returns one sentence for all the cases whose `vars` or `metadata` lack a key that `reader` needs."""
    present: set[str] = set()
    for case in cases:
        present.update(getattr(case, table))
    fix = suggest_near_miss(key, present) or "Add it there, or stop reading it."
    return f"{reader}, but `{key}` is not in the `{table}` of {_name_cases(cases)}. {fix}"


def _name_cases(cases: Sequence[Case]) -> str:
    return f"{pluralize(len(cases), 'case')} ({join_names(case.id for case in cases)})"


def raise_if_any(problems: Iterable[str]) -> None:
    """Raises the problems as one error that stops every call."""
    if message := " ".join(problems):
        raise CallError(message, systemic=True)


class NotPlain(Exception):
    """The value has no JSON form. The message says what it holds."""


def _simplify(write_message: Callable[[Message], Any], value: object) -> Any:
    """Returns what stands in JSON for a value that `json` does not know."""
    if isinstance(value, Message):
        return write_message(value)
    if isinstance(value, File):
        return value.data_url if value.text is None else value.text
    if isinstance(value, Set):
        return sorted(value, key=lambda item: encode_json(item, sort_keys=True))
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    raise NotPlain(f"a value of type `{type(value).__name__}`")


def encode_json(
    value: object, *, sort_keys: bool = False, write_message: Callable[[Message], Any] = asdict
) -> str:
    simplify = functools.partial(_simplify, write_message)
    try:
        return to_json(value, sort_keys=sort_keys, strict=True, fallback=simplify)
    except TypeError:
        raise NotPlain("a table with keys that are not text") from None
    except (ValueError, RecursionError):
        raise NotPlain("NaN, an infinity or nesting without end") from None


def read_json_table(value: object) -> dict[str, Any]:
    """Validates a parameter that must be a table of JSON data, and returns a deep copy."""
    if not isinstance(value, Mapping):
        raise Mismatch
    try:
        table: dict[str, Any] = json.loads(encode_json(value))
    except NotPlain as error:
        raise Mismatch(f"one that holds {error}") from None
    return table


JsonTable = Annotated[
    Mapping[str, Any], FieldType("a table of JSON data", read_json_table, {"type": "object"})
]


def read_source(function: Any) -> Any:
    """Returns the source of a function that stands in for a template, such as `request` or `parse`.

    It goes into the fingerprint, so that editing the function stops the reuse of stored answers. A function
    with no source is returned as it is. Stored fingerprints are of this text, so `code_digest` will not do.
    """
    if isinstance(function, functools.partial):
        return [read_source(function.func), function.args, function.keywords]
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return function
