"""Turns promptfoo's assertions into checks that mean the same, or are stricter.

One assertion gives a list of checks that must all pass. Its `not-` form passes if any of them fails. Where a
test or a set has a `threshold` for the mean of its scores, each score must reach it, which is stricter.
"""

import csv
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from digline._util.files import read_text
from digline.core.errors import Refusal
from digline.core.wording import make_unique, shorten
from digline.importing.document import Node, collect_gap
from digline.importing.model import SCRIPTS, Configuration, ImportedCase, Table, name_function
from digline.importing.patterns import JSON_OBJECT, translate_pattern
from digline.importing.providers import choose_judge, read_judge
from digline.importing.templates import render, to_text
from digline.load.artifacts import resolve_declared_file
from digline.load.forms import CheckReader
from digline.load.locations import Location

_KEYS = ("type", "value", "threshold", "weight", "metric", "provider", "transform", "config", "description")
_DEFAULT_EMBEDDER = "openai/text-embedding-3-large"
_JSON_PART = re.compile(r"\s*(?:return\s+)?JSON\.parse\(\s*output\s*\)((?:\.\w+|\[\d+\])+)\s*;?\s*")
_JSON_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,20})(?:\.[0-9]*[1-9])?")
_TOLERANCE = 0.1
_FUNCTIONS = {
    "javascript": re.compile(r"file://(.+\.[cm]?js)(?::([\w$]+))?"),
    "python": re.compile(r"file://(.+\.py)(?::(\w+))?"),
}
# What promptfoo puts in `context`, and the helper does not. A script might pass on finding nothing there.
_NOT_IN_CONTEXT = re.compile(
    r"\b(providerResponse|logProbs)\b"
    r"""|\bcontext\??(?:\.get\(["']|\.|\[["'])(provider|trace|metadata|test(?!\W+vars))\b"""
)


@dataclass(frozen=True)
class Assertion:
    """One assertion of a test, or the test or set that holds several."""

    node: Node
    case: ImportedCase
    config: Configuration
    options: Mapping[str, Node]
    least_score: float = 0

    def hold_to(self, threshold: Node) -> Self:
        """Applies the `threshold` of a test or a set."""
        if threshold.number is None:
            return self
        if threshold.number > 1:
            raise threshold.gap("no mean of digline's scores reaches a `threshold` over 1")
        reason = "stricter here: every assertion must pass, and not only their mean"
        self.config.gaps.append(threshold.gap(reason))
        return replace(self, least_score=max(self.least_score, threshold.number))

    def add_all(self, nodes: list[Node]) -> None:
        """Adds each assertion to the case, as checks or as a gap that suspends it."""
        for node in nodes:
            with collect_gap(self.case.gaps):
                if node.names_file:
                    self.add_all(node.load().entries())
                elif node["type"].value == "assert-set":
                    self.case.gaps += node.list_unknown(("type", "assert", "threshold", "weight", "metric"))
                    self.hold_to(node["threshold"]).add_all(node["assert"].entries())
                else:
                    _add_checks(replace(self, node=node))

    @property
    def kind(self) -> str:
        return self.node["type"].text.removeprefix("not-")

    @property
    def is_negated(self) -> bool:
        return self.kind != self.node["type"].text

    @property
    def value(self) -> Node:
        given = self.node["value"]
        if given.value is None:
            raise self.node.gap(f"`{self.kind}` has no `value`")
        if given.names_file:
            return given.load()
        return given.holding(render(given, self.case.vars))

    def list_texts(self) -> list[str]:
        texts = []
        for entry in self.value.entries():
            if isinstance(entry.value, dict | list | None):
                raise entry.gap(f"`{self.kind}` needs text here")
            texts.append(to_text(entry.load().value))
        if not texts:
            raise self.node.gap(f"`{self.kind}` has an empty `value`")
        return texts

    @property
    def text(self) -> str:
        if isinstance(self.value.value, list):
            raise self.node.gap(f"`{self.kind}` takes one value, not a list")
        return self.list_texts()[0]

    def threshold(self, default: float = 0) -> float:
        """Returns the lowest score that passes, or 0 if any does."""
        own = self.node["threshold"].number
        if self.is_negated and self.least_score:
            raise self.node.gap("a `not-` score cannot be held to its test's `threshold`")
        return max(default if own is None else own, self.least_score)

    def limit(self) -> float:
        if (limit := self.node["threshold"].number) is None:
            raise self.node.gap(f"`{self.kind}` has no `threshold`")
        return limit

    def find_model(self, kind: str) -> str | None:
        for node in (self.node["provider"], self.options.get("provider")):
            if node and (model := read_judge(node, self.config, kind)):
                return model
        return None

    def judged(self, type: str, **parameters: Any) -> Table:
        if prompt := self.options.get("rubricPrompt"):
            raise prompt.gap("a judge's own `rubricPrompt` is not carried over")
        judge = self.find_model("text") or choose_judge(self.node, self.config)
        if "threshold" in parameters:
            parameters["tolerance"] = _TOLERANCE
        return {"type": type, **parameters, "judge": judge}

    def note(self, reason: str) -> None:
        self.config.gaps.append(self.node.gap(reason))


def _add_checks(assertion: Assertion) -> None:
    node, case = assertion.node, assertion.case
    name = str(node["metric"].value or node["type"].text)
    case.gaps += node.list_unknown(_KEYS)
    if node["weight"].value == 0:
        assertion.note("stricter here: an assertion of weight 0 must pass too")
    for check in _translate(assertion):
        if not any({**check, "name": other["name"]} == other for other in case.checks):
            taken = [other["name"] for other in case.checks]
            case.checks.append({"type": check["type"], "name": make_unique(name, taken), **check})


def _translate(assertion: Assertion) -> list[Table]:
    if assertion.kind in SCRIPTS:
        return [_read_script(assertion)]
    node = assertion.node
    written = node["type"].text
    at = _read_transforms(assertion)
    if assertion.kind not in _TRANSLATORS or (assertion.is_negated and assertion.kind in _NEVER_NEGATED):
        raise node.gap(f"the assertion `{shorten(written)}` has no equivalent")
    if node["config"].value:
        raise node["config"].gap(f"the `config` of `{written}` is not carried over")
    checks = _TRANSLATORS[assertion.kind](assertion)
    if assertion.is_negated:
        checks = _negate(checks)
    for check in checks:
        if at:
            check["at"] = at
        location = Location(node.location.file)
        if not CheckReader().read(check, location):
            raise node.gap(f"`{written}` is refused: {location.problems[0].message.rstrip('.')}")
    return checks


def _read_transforms(assertion: Assertion) -> str | None:
    """Returns the dotted path that a `transform` picks from a JSON answer. Any other is code."""
    options = assertion.options
    given = [options.get("transform"), options.get("postprocess"), assertion.node["transform"]]
    at = None
    for node in given:
        if node and node.value is not None:
            match = _JSON_PART.fullmatch(node.text)
            if at or not match or match[1].endswith(".length") or assertion.kind in ("cost", "latency"):
                raise node.gap("this `transform` is code")
            at = ".".join(re.findall(r"\w+", match[1]))
    return at


def _read_script(assertion: Assertion) -> Table:
    """Returns a `javascript` or `python` assertion with the parameters of `promptfoo_scripts.Script`."""
    node = assertion.node
    if _read_transforms(assertion):
        raise node.gap("a script's `transform` is not carried over")
    code = (node["value"].text if node["value"].names_file else assertion.text).strip()
    script: Table = {"type": assertion.kind, "code": code}
    if named := _FUNCTIONS[assertion.kind].fullmatch(code):
        script = name_function(*named.groups())
        try:
            code = read_text(resolve_declared_file(node.folder, named[1]))
        except Refusal as refusal:
            raise node.gap(str(refusal).rstrip(".")) from None
    elif code.startswith(("file://", "package:")):
        raise node.gap("a script can be run only if it is inline, or a function of a .js or .py file")
    if missing := _NOT_IN_CONTEXT.search(code):
        raise node.gap(f"the script reads `context.{missing[1] or missing[2]}`, which it is not given here")

    if assertion.is_negated:
        script["negated"] = True
    if assertion.least_score:
        script["min_score"] = assertion.threshold()
    elif node["threshold"].number is not None:
        script["min_score"] = node["threshold"].number
    if node["config"].table:
        script["config"] = node["config"].table
    parsing = {_parses_output(place.target) for place in assertion.config.environments.values()}
    if len(parsing) > 1:
        raise node.gap("the script's `output` is parsed JSON with some providers, and text with others")
    if True in parsing:
        script["parse_output"] = True
    return script


def _parses_output(target: Table) -> bool:
    """Tells whether promptfoo gives this target's scripts the parsed answer."""
    match target:
        case {"extra_body": {"response_format": {"type": "json_schema"}}}:
            return True
    return False


def _negate(checks: list[Table]) -> list[Table]:
    if len(checks) > 1:
        return _any_of([_negate([check])[0] for check in checks])
    [check] = checks
    if check["type"] == "any_of":
        return [_negate([inner])[0] for inner in check["checks"]]
    if check["type"] == "contains":
        return [{**check, "type": "not_contains"}]
    return [{"type": "not", "inner": check}]


def _any_of(checks: list[Table]) -> list[Table]:
    return checks if len(checks) == 1 else [{"type": "any_of", "checks": checks}]


def _contains(assertion: Assertion) -> list[Table]:
    if not assertion.kind.endswith(("-all", "-any")):
        needles = [assertion.text]
    elif isinstance(assertion.value.value, str):
        cells = next(csv.reader([assertion.text.replace("\n", " ")], skipinitialspace=True), [""])
        needles = [cell.strip() for cell in cells or [""]]
    else:
        needles = assertion.list_texts()
    checks = []
    for needle in dict.fromkeys(needles):
        check: Table = {"type": "contains", "needle": needle}
        if assertion.kind.startswith("i"):
            check["case_sensitive"] = False
        checks.append(check)
    return _any_of(checks) if assertion.kind.endswith("-any") else checks


def _equals(assertion: Assertion) -> list[Table]:
    if isinstance(assertion.value.value, dict | list):
        if assertion.is_negated:
            raise assertion.node.gap("`not-equals` is carried over for text only")
        schema = {"const": assertion.value.value}
        return [{"type": "is_json"}, {"type": "json_schema", "schema": schema}]
    text = assertion.text
    if _read_transforms(assertion) and _JSON_SCALAR.fullmatch(text):
        # promptfoo compares a field by its spelling, whatever its type. `equals` takes one type.
        if assertion.is_negated:
            return [{"type": "json_schema", "schema": {"enum": [text, json.loads(text)]}}]
        return [{"type": "equals", "expected": assertion.value.value}]
    return [{"type": "equals", "expected": text}]


def _is_json(assertion: Assertion) -> list[Table]:
    if not assertion.node["value"].value:
        return [{"type": "is_json"}]
    node = assertion.node["value"].load()
    if isinstance(node.value, str):
        node = node.parse_text()
    if _names_format(node.table):
        raise node.gap("promptfoo checks a schema's `format`, and digline does not")
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **node.table}
    return [{"type": "is_json"}, {"type": "json_schema", "schema": schema}]


def _names_format(schema: Any) -> bool:
    if isinstance(schema, dict):
        return isinstance(schema.get("format"), str) or _names_format(list(schema.values()))
    return isinstance(schema, list) and any(map(_names_format, schema))


def _contains_json(assertion: Assertion) -> list[Table]:
    if not assertion.node["value"].value:
        return [{"type": "regex", "pattern": JSON_OBJECT}]
    assertion.note("stricter here: the whole answer must be the JSON that fits the schema")
    return _is_json(assertion)


def _rubric(assertion: Assertion) -> list[Table]:
    """promptfoo needs the judge's own verdict, and with a `threshold` a score as well."""
    rubric = assertion.text.strip()
    checks = [assertion.judged("criteria", criteria=[rubric])]
    if assertion.kind == "llm-rubric" and (threshold := assertion.threshold()):
        checks.append(assertion.judged("llm_rubric", rubric=rubric, threshold=threshold))
    return checks


def _g_eval(assertion: Assertion) -> list[Table]:
    threshold = assertion.threshold(0.7)
    return [
        assertion.judged("llm_rubric", rubric=text, threshold=threshold) for text in assertion.list_texts()
    ]


def _grounded(assertion: Assertion) -> list[Table]:
    context = assertion.case.vars.get("context")
    if not context:
        raise assertion.node.gap(f"`{assertion.kind}` needs the variable `context`")
    passages = context if isinstance(context, list) else [context]
    assertion.case.fields["context"] = [to_text(passage) for passage in passages]
    threshold = assertion.threshold()
    if not threshold:
        threshold = 0.5
        assertion.note("stricter here: with no `threshold` any score passed, and now half is needed")
    if assertion.kind == "context-recall":
        return [assertion.judged("context_recall", expected=assertion.text, threshold=threshold)]
    return [assertion.judged("faithfulness", threshold=threshold)]


def _relevance(assertion: Assertion) -> list[Table]:
    if threshold := assertion.threshold():
        assertion.note(f"the `threshold` of {threshold} is not carried over: the judge decides on relevance")
    return [assertion.judged("answer_relevance")]


def _similar(assertion: Assertion) -> list[Table]:
    settings = {
        "embedder": assertion.find_model("embedding") or _DEFAULT_EMBEDDER,
        "threshold": assertion.threshold(0.75),
        "tolerance": _TOLERANCE,
    }
    return _any_of([{"type": "similarity", "expected": text, **settings} for text in assertion.list_texts()])


def _levenshtein(assertion: Assertion) -> list[Table]:
    edits = assertion.node["threshold"].number
    if edits is None:
        edits = 5
    length = len(assertion.text)
    if not length or edits < 1:
        return _equals(assertion)
    # An answer with this score is no further away, however long it is.
    return [
        {"type": "levenshtein", "expected": assertion.text, "threshold": f"{length}/{length + int(edits)}"}
    ]


def _word_count(assertion: Assertion) -> list[Table]:
    node = assertion.value
    bounds = {"minimum": node.value, "maximum": node.value}
    if isinstance(node.value, dict):
        assertion.case.gaps += node.list_unknown(("min", "max"))
        bounds = {"minimum": node["min"].number, "maximum": node["max"].number}
    return [{"type": "length", "unit": "words", **{key: n for key, n in bounds.items() if n is not None}}]


def _cost(assertion: Assertion) -> list[Table]:
    if any("pricing" in place.target for place in assertion.config.environments.values()):
        raise assertion.node.gap("`cost` cannot fail while a model has no price")
    return [{"type": "cost_budget", "max_usd": assertion.limit(), "tolerance": _TOLERANCE}]


_TRANSLATORS: dict[str, Callable[[Assertion], list[Table]]] = {
    **dict.fromkeys(("contains", "contains-all", "contains-any"), _contains),
    **dict.fromkeys(("icontains", "icontains-all", "icontains-any"), _contains),
    "equals": _equals,
    "starts-with": lambda given: [{"type": "affix", "affix": given.text}],
    "regex": lambda given: [{"type": "regex", "pattern": translate_pattern(given.node.holding(given.text))}],
    "is-json": _is_json,
    "contains-json": _contains_json,
    "levenshtein": _levenshtein,
    "word-count": _word_count,
    "llm-rubric": _rubric,
    "model-graded-closedqa": _rubric,
    "g-eval": _g_eval,
    **dict.fromkeys(
        ("factuality", "model-graded-factuality"),
        lambda given: [given.judged("correctness", expected=given.text)],
    ),
    "answer-relevance": _relevance,
    "context-faithfulness": _grounded,
    "context-recall": _grounded,
    "similar": _similar,
    "latency": lambda given: [{"type": "latency_budget", "max_ms": given.limit(), "tolerance": 0.25}],
    "cost": _cost,
}
_STRICTER = ("contains-json", "levenshtein", "g-eval", "factuality", "model-graded-factuality")
_NEVER_NEGATED = (*_STRICTER, "answer-relevance", "context-faithfulness", "context-recall", "latency", "cost")
"""The opposite of a stricter check would be a looser one."""
