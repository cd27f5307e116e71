"""Compiles the schema of a `JsonSchema` check. Import it on first use, because it loads jsonschema.

It adds two things to that library:

- A schema that would check less than it appears to is refused at once. The library ignores a misspelt
  keyword, and notices a bad reference or pattern only when some output reaches it.
- Every regular expression has a timeout. The library calls `re.search`, which cannot be interrupted,
  and has no setting for it. So its keyword functions are copied, with `re` replaced in their globals.
  The library itself is not patched, since the application under test may use it too.
"""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from jsonschema import Draft4Validator, Draft7Validator, Draft201909Validator, Draft202012Validator
from jsonschema.exceptions import SchemaError, best_match
from jsonschema.validators import extend, validator_for
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from digline.checks.expected import format_json_path
from digline.checks.part_names import hide_key, name_path
from digline.checks.text import find_regex_error, search_with_timeout
from digline.core.data import to_json
from digline.core.errors import Problem, refuse_any
from digline.core.wording import find_near_miss, shorten

_DEFAULT_DRAFT = Draft202012Validator
_DRAFTS = (Draft4Validator, Draft7Validator, Draft201909Validator, _DEFAULT_DRAFT)
_VALIDATION_KEYWORDS = frozenset(keyword for draft in _DRAFTS for keyword in draft.VALIDATORS)
# The library has no function for these, but a typo in one weakens the schema all the same.
_AUXILIARY_KEYWORDS = frozenset({"then", "else", "minContains", "maxContains", "$schema"})
# The library's messages for these name only keys, and quote no value.
_KEYWORDS_WITH_SAFE_MESSAGE = ("required", "dependentRequired", "dependencies", "additionalProperties")

# Keywords whose value is a schema or a list of them, and those that map names to schemas or lists.
_SUBSCHEMA_KEYWORDS = {
    "allOf", "items", "prefixItems", "additionalProperties", "propertyNames",
    "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies"}
_NO_EFFECT_WHEN_FALSY = {"required", "uniqueItems", "minLength", "minItems", "minProperties", "pattern"}
# The helper that the library's function for each of these keywords calls.
_FINDERS_OF_EVALUATED = {
    "unevaluatedProperties": "find_evaluated_property_keys_by_schema",
    "unevaluatedItems": "find_evaluated_item_indexes_by_schema",
}

_RE_WITH_TIMEOUT = SimpleNamespace(search=search_with_timeout)


class Violation(NamedTuple):
    description: str
    rules: list[str]
    """Each broken rule, named by its place in the schema, and by the answer's own keys and indices."""


def compile_schema(schema: Mapping[str, Any]) -> Callable[[Any], Violation | None]:
    """Returns a function that describes how a value breaks the schema, or gives None for a valid value.

    Raises `Refusal` if the schema is invalid or would check less than it appears to.
    """
    try:
        problems = list(dict.fromkeys(_find_problems(schema)))
    except RecursionError:
        problems = ["refers to itself without end, or is nested too deeply. Break the loop."]
    refuse_any((Problem(f"`schema` {problem}", "schema") for problem in problems), "JsonSchema")
    return partial(_find_violation, _build_validator(schema))


def _find_violation(validator: Any, value: Any) -> Violation | None:
    errors = list(validator.iter_errors(value))
    if not errors:
        return None
    description = _describe_error(best_match(errors))
    if len(errors) > 1:
        description += f" (and {len(errors) - 1:,} more)"
    return Violation(description, _name_rules(errors))


def _build_validator(schema: Mapping[str, Any]) -> Any:
    # With a registry given, the library fetches nothing. This one holds the meta-schemas alone.
    return _add_regex_timeout(validator_for(schema, default=_DEFAULT_DRAFT))(schema, registry=REGISTRY)


def _name_rules(errors: Iterable[Any]) -> list[str]:
    """Names the rules that errors break, each once for every key or item of the answer's that does."""
    rules = []
    for error in errors:
        # An `anyOf` or `oneOf` of which no branch fits is named by the errors of its branches.
        rules += _name_rules(error.context) or _name_rule(error)
    return rules


def _name_rule(error: Any) -> list[str]:
    steps = list(error.absolute_schema_path)
    declared = []
    path = list(error.absolute_path)
    walk = iter(steps)
    for step in walk:
        if step == "properties":
            declared.append(next(walk, None))
        elif step in _MAP_KEYWORDS:
            next(walk, None)  # A name, which may look like a keyword.
        elif step == "propertyNames":
            path.append(error.instance)  # The rule is on the key itself.
    place = ".".join([name_path(steps), *(_name_step(step) for step in path if step not in declared)])
    return [f"{place}.{name}" for name in _name_culprits(error)] or [place]


def _name_step(step: str | int) -> str:
    return hide_key(step) if isinstance(step, str) else str(step)


def _name_culprits(error: Any) -> list[str]:
    """Names the keys or items at fault, where the library's error points only at what holds them."""
    rule, value = error.validator_value, error.instance
    if error.validator == "additionalProperties":
        return [hide_key(key) for key in value if _is_additional(key, error.schema)]
    if error.validator in _FINDERS_OF_EVALUATED:
        return list(map(_name_step, error.unevaluated))
    required = []
    if error.validator == "required" and isinstance(rule, list):
        required = rule
    elif error.validator in ("dependentRequired", "dependencies"):
        for key, others in rule.items():
            if key in value and isinstance(others, list):
                required += others
    return [name_path([key]) for key in required if key not in value]


def _is_additional(key: str, schema: Mapping[str, Any]) -> bool:
    if key in schema.get("properties", ()):
        return False
    return not any(search_with_timeout(pattern, key) for pattern in schema.get("patternProperties", ()))


def _describe_error(error: Any) -> str:
    """Describes a validation error without quoting the value, which may be personal data."""
    place = f"`{format_json_path(tuple(error.absolute_path))}`"
    if error.validator is None:
        return f"the schema allows no such value in {place}"
    if error.validator in _KEYWORDS_WITH_SAFE_MESSAGE:
        return f"at {place}: {error.message}"
    rule = shorten(to_json(error.validator_value), 120)
    return f"{place} breaks the rule `{error.validator}`: {rule}"


def _find_problems(schema: Mapping[str, Any]) -> Iterator[str]:
    """Yields each reason to refuse the schema, worded to follow "`schema` " in a message."""
    if problem := _find_syntax_problem(schema, _DEFAULT_DRAFT):
        yield problem
        return
    draft = validator_for(schema, default=_DEFAULT_DRAFT)
    resolver = REGISTRY.resolver_with_root(_make_resource(schema, draft))
    if problems := list(_find_subschema_problems(schema, draft, resolver, set())):
        yield from problems
    elif _accepts_everything(schema, draft.VALIDATORS):
        yield "accepts every output. Add a rule such as `type` or `required` (`format` alone is not one)."
    else:
        # A reference cycle that never descends into the value raises `RecursionError` even for null.
        list(_build_validator(schema).iter_errors(None))


def _find_syntax_problem(schema: Any, draft: Any) -> str | None:
    """Returns why the schema is not valid under its draft's meta-schema, or None if it is."""
    if isinstance(schema, dict) and "$schema" in schema:
        named = schema["$schema"]
        draft = isinstance(named, str) and validator_for(schema, default=None)  # type: ignore[arg-type]
        if not draft:
            return f"names the unknown draft `{named}`. Correct `$schema`, or leave it out for 2020-12."
    try:
        # The format checker would limit patterns to the syntax of `re`, which lacks `\p{L}`.
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        place = format_json_path(tuple(error.absolute_path))
        return f"is not a valid JSON Schema at `{place}`: {shorten(error.message, 200)}."
    return None


def _make_resource(schema: Any, draft: Any) -> Any:
    return specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(schema)


def _find_subschema_problems(schema: Any, draft: Any, resolver: Any, seen: set[int]) -> Iterator[str]:
    """Walks the schema, its subschemas and all that they refer to. `seen` holds the `id` of each visited."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    draft = validator_for(schema, default=draft)
    yield from _find_keyword_problems(schema, draft)
    for pattern in (*schema.get("patternProperties", ()), schema.get("pattern", "")):
        if pattern and (error := find_regex_error(pattern)):
            yield f"has the pattern `{shorten(pattern)}`, which is not a regular expression: {error}."
    for child in _make_resource(schema, draft).subresources():
        if isinstance(child.contents, dict):
            yield from _find_subschema_problems(child.contents, draft, resolver.in_subresource(child), seen)
    for key in ("$ref", "$dynamicRef"):
        if key in schema:
            yield from _find_reference_problems(schema[key], draft, resolver, seen)


def _find_reference_problems(reference: Any, draft: Any, resolver: Any, seen: set[int]) -> Iterator[str]:
    try:
        target = resolver.lookup(str(reference))
    except (Unresolvable, ValueError, TypeError):
        yield f"refers to `{reference}`, which is not in it. Nothing is fetched: put that under `$defs`."
        return
    if id(target.contents) in seen or "//json-schema.org/" in reference:
        return
    if problem := _find_syntax_problem(target.contents, draft):
        yield f"refers to `{reference}`, which {problem}"
    else:
        yield from _find_subschema_problems(target.contents, draft, target.resolver, seen)


def _find_keyword_problems(schema: Mapping[str, Any], draft: Any) -> Iterator[str]:
    """Finds keywords from another draft, and likely typos. Other unknown keys pass as annotations."""
    for key in schema:
        if key in draft.VALIDATORS or key in _AUXILIARY_KEYWORDS or key.startswith("x-"):
            continue
        if key in _VALIDATION_KEYWORDS:
            # In draft 4, `exclusiveMinimum` is a boolean that `minimum` reads, and likewise for the maximum.
            is_draft_4_flag = key.startswith("exclusive") and isinstance(schema[key], bool)
            if not is_draft_4_flag:
                yield f"uses `{key}`, which its draft ignores. Set `$schema` to a draft that has it."
        elif close := find_near_miss(key, sorted(_VALIDATION_KEYWORDS | _AUXILIARY_KEYWORDS), cutoff=0.75):
            yield f"has the unknown keyword `{key}`, which would check nothing. Did you mean `{close}`?"


def _accepts_everything(schema: Any, rules: Container[str]) -> bool:
    """Returns whether no value can break the schema, or any in a list of schemas. False when in doubt.

    `rules` are the keywords that the schema's draft acts on.
    """
    if isinstance(schema, list):
        return all(_accepts_everything(subschema, rules) for subschema in schema)
    if not isinstance(schema, Mapping):
        return schema is True
    return all(_has_no_effect(keyword, schema, rules) for keyword in schema if keyword in rules)


def _has_no_effect(keyword: str, schema: Mapping[str, Any], rules: Container[str]) -> bool:
    value = schema[keyword]
    if keyword in _SUBSCHEMA_KEYWORDS:
        return _accepts_everything(value, rules)
    if keyword in _MAP_KEYWORDS:
        return _accepts_everything(list(value.values()), rules)
    if keyword in _NO_EFFECT_WHEN_FALSY:
        return not value
    if keyword == "anyOf":
        return any(_accepts_everything(subschema, rules) for subschema in value)
    if keyword == "if":
        return _accepts_everything([schema.get("then", True), schema.get("else", True)], rules)
    if keyword == "not":
        return value is False or (isinstance(value, Mapping) and _accepts_everything(value.get("not"), rules))
    if keyword == "additionalItems":
        return not isinstance(schema.get("items"), list) or _accepts_everything(value, rules)
    if keyword == "contains":
        return schema.get("minContains") == 0 and "maxContains" not in schema
    return keyword == "format"


@cache
def _add_regex_timeout(original: Any) -> Any:
    """Returns a version of one of the library's validator classes whose patterns have a timeout."""
    scopes: dict[str, dict[str, Any]] = {}
    keywords = {key: _copy_with_timeout(function, scopes) for key, function in original.VALIDATORS.items()}
    for key in keywords.keys() & _FINDERS_OF_EVALUATED:
        keywords[key] = _note_unevaluated(keywords[key], _FINDERS_OF_EVALUATED[key])
    timed = extend(original, keywords)  # type: ignore[no-untyped-call]

    def choose_class(schema: Any, default: object) -> Any:
        _limit_recursion()
        return _add_regex_timeout(validator_for(schema, default=original))

    # `evolve` steps into a subschema, and would go back to the library's class at each `$schema`.
    timed.evolve = _copy_function(timed.evolve, {**timed.evolve.__globals__, "validator_for": choose_class})
    return timed


def _note_unevaluated(keyword: FunctionType, finder: str) -> Any:
    """Has a keyword's errors list the keys or indices at fault, which the library puts only in a message."""
    find_evaluated = keyword.__globals__[finder]

    def validate(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Any]:
        for error in keyword(validator, rule, value, schema):
            evaluated = set(find_evaluated(validator, value, schema))
            error.unevaluated = []
            for step in value if isinstance(value, dict) else range(len(value)):
                if step not in evaluated and any(validator.descend(value[step], rule)):
                    error.unevaluated.append(step)
            yield error

    return validate


def _copy_with_timeout(function: Any, scopes: dict[str, dict[str, Any]]) -> FunctionType:
    """Copies a library function so that it, and the helpers that it calls, see our `re`.

    `scopes` caches the replacement globals of each library module.
    """
    if function.__module__ not in scopes:
        scope = {**function.__globals__, "re": _RE_WITH_TIMEOUT}
        scopes[function.__module__] = scope
        for name, value in function.__globals__.items():
            if isinstance(value, FunctionType) and value.__module__.startswith("jsonschema."):
                scope[name] = _copy_with_timeout(value, scopes)
    return _copy_function(function, scopes[function.__module__])


def _copy_function(function: Any, scope: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _limit_recursion() -> None:
    """Raises `RecursionError` once the stack reaches two thirds of Python's limit."""
    # Reaching Python's own limit inside the library's Rust maps is a panic, not an `Exception`.
    try:
        sys._getframe(sys.getrecursionlimit() * 2 // 3)
    except ValueError:
        return
    raise RecursionError
