"""Turns a JSON Schema into a test, or refuses one that would quietly check less than it says."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jsonschema
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from digline.core.checks.comparing import written_path
from digline.core.checks.patterns import syntax_error
from digline.core.checks.schema_vacuity import accepts_everything
from digline.core.checks.schema_validators import timed_validator
from digline.core.errors import Problem, refuse_any
from digline.core.wording import near_miss, shortened

_DEFAULT = jsonschema.Draft202012Validator
_DRAFTS = (jsonschema.Draft4Validator, jsonschema.Draft7Validator, jsonschema.Draft201909Validator, _DEFAULT)
_RULES = frozenset(keyword for draft in _DRAFTS for keyword in draft.VALIDATORS)
# These have no function of their own, but a typo in one weakens the schema all the same.
_HELPERS = frozenset({"then", "else", "minContains", "maxContains", "$schema"})
_NAMED_IN_MESSAGE = ("required", "dependentRequired", "dependencies", "additionalProperties")


def read_schema(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """A function that says how a value breaks the schema, or None when it does not."""
    try:
        problems = list(dict.fromkeys(_problems(schema)))
    except RecursionError:
        problems = ["refers to itself without end, or is nested too deeply. Break the loop."]
    refuse_any((Problem(f"`schema` {problem}", "schema") for problem in problems), "JsonSchema")
    validator = _validator(schema)

    def violation(value: Any) -> str | None:
        errors = list(validator.iter_errors(value))
        if not errors:
            return None
        more = f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        return _described(best_match(errors)) + more

    return violation


def _validator(schema: Mapping[str, Any]) -> Any:
    # With a registry given, the library fetches nothing. This one holds the meta-schemas alone.
    return timed_validator(validator_for(schema, default=_DEFAULT))(schema, registry=REGISTRY)


def _described(error: Any) -> str:
    """The library's own messages quote the value, which may be personal data."""
    place = f"`{written_path(tuple(error.absolute_path))}`"
    if error.validator is None:
        return f"the schema allows no such value in {place}"
    if error.validator in _NAMED_IN_MESSAGE:
        return f"at {place}: {error.message}"
    rule = shortened(json.dumps(error.validator_value, ensure_ascii=False), 120)
    return f"{place} breaks the rule `{error.validator}`: {rule}"


def _problems(schema: Mapping[str, Any]) -> Iterator[str]:
    if unreadable := _unreadable(schema, _DEFAULT):
        yield unreadable
        return
    draft = validator_for(schema, default=_DEFAULT)
    resolver = REGISTRY.resolver_with_root(_resource(schema, draft))
    if problems := list(_problems_below(schema, draft, resolver, set())):
        yield from problems
    elif accepts_everything(schema, draft.VALIDATORS):
        yield "accepts every output. Add a rule such as `type` or `required` (`format` alone is not one)."
    else:
        # A reference that loops without consuming anything shows on the simplest value.
        list(_validator(schema).iter_errors(None))


def _unreadable(schema: Any, draft: Any) -> str | None:
    if isinstance(schema, dict) and "$schema" in schema:
        named = schema["$schema"]
        draft = validator_for(schema, default=None) if isinstance(named, str) else None  # type: ignore[arg-type]
        if draft is None:
            return f"names the unknown draft `{named}`. Correct `$schema`, or leave it out for 2020-12."
    try:
        # The library would hold patterns to the syntax of `re`, which lacks `\p{L}`.
        draft.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        place = written_path(tuple(error.absolute_path))
        return f"is not a valid JSON Schema at `{place}`: {shortened(error.message, 200)}."
    return None


def _resource(schema: Any, draft: Any) -> Any:
    return specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(schema)


def _problems_below(schema: Any, draft: Any, resolver: Any, seen: set[int]) -> Iterator[str]:
    """The library meets a bad reference or pattern only when some output leads it there."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    draft = validator_for(schema, default=draft)
    yield from _keyword_problems(schema, draft)
    yield from _pattern_problems(schema)
    for below in _resource(schema, draft).subresources():
        if isinstance(below.contents, dict):
            yield from _problems_below(below.contents, draft, resolver.in_subresource(below), seen)
    for reference in (schema[key] for key in ("$ref", "$dynamicRef") if key in schema):
        yield from _reference_problems(reference, draft, resolver, seen)


def _reference_problems(reference: Any, draft: Any, resolver: Any, seen: set[int]) -> Iterator[str]:
    try:
        target = resolver.lookup(str(reference))
    except (Unresolvable, ValueError, TypeError):
        yield f"refers to `{reference}`, which is not in it. Nothing is fetched: put that under `$defs`."
        return
    if id(target.contents) in seen or "//json-schema.org/" in reference:
        return
    if unreadable := _unreadable(target.contents, draft):
        yield f"refers to `{reference}`, which {unreadable}"
    else:
        yield from _problems_below(target.contents, draft, target.resolver, seen)


def _keyword_problems(schema: Mapping[str, Any], draft: Any) -> Iterator[str]:
    for key in schema:
        if key in draft.VALIDATORS or key in _HELPERS or key.startswith("x-"):
            continue
        if key in _RULES and not _is_draft_4_flag(key, schema):
            yield f"uses `{key}`, which its draft ignores. Set `$schema` to a draft that has it."
        elif key not in _RULES and (close := near_miss(key, sorted(_RULES | _HELPERS), cutoff=0.75)):
            yield f"has the unknown keyword `{key}`, which would check nothing. Did you mean `{close}`?"


def _is_draft_4_flag(key: str, schema: Mapping[str, Any]) -> bool:
    return key.startswith("exclusive") and isinstance(schema[key], bool)


def _pattern_problems(schema: Mapping[str, Any]) -> Iterator[str]:
    patterns = [*schema.get("patternProperties", ()), *([schema["pattern"]] if "pattern" in schema else [])]
    for pattern in patterns:
        if error := syntax_error(pattern):
            yield f"has the pattern `{shortened(pattern)}`, which is not a regular expression: {error}."
