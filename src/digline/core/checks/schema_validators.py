"""jsonschema's validators, with a deadline on every pattern.

The library calls `re.search`, which cannot be stopped, from inside four keywords, and has no
setting for it. So its own functions are copied with `re` bound to our search. The library
itself is left untouched for whoever else uses it.
"""

import sys
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

from jsonschema import validators

from digline.core.checks.patterns import search

_TIMED_RE = SimpleNamespace(search=search)


def _copied(function: Any, scope: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _timed(function: Any, scopes: dict[str, dict[str, Any]]) -> FunctionType:
    """A copy of a keyword's function, which calls copies of the library's helpers."""
    if function.__module__ not in scopes:
        scope = scopes[function.__module__] = {**function.__globals__, "re": _TIMED_RE}
        for name, value in function.__globals__.items():
            if isinstance(value, FunctionType) and value.__module__.startswith("jsonschema."):
                scope[name] = _timed(value, scopes)
    return _copied(function, scopes[function.__module__])


def _stop_when_deep() -> None:
    # Reaching Python's own limit inside the library's Rust maps is a panic, not an `Exception`.
    try:
        sys._getframe(sys.getrecursionlimit() * 2 // 3)
    except ValueError:
        return
    raise RecursionError


@cache
def timed_validator(stock: Any) -> Any:
    """The class to use in place of one of the library's."""
    scopes: dict[str, dict[str, Any]] = {}
    keywords = {keyword: _timed(function, scopes) for keyword, function in stock.VALIDATORS.items()}
    timed = validators.extend(stock, keywords)  # type: ignore[no-untyped-call]

    def validator_for(schema: Any, default: object) -> Any:
        _stop_when_deep()
        return timed_validator(validators.validator_for(schema, default=stock))

    # `evolve` steps into a subschema, and would go back to a stock class at each `$schema`.
    timed.evolve = _copied(timed.evolve, {**timed.evolve.__globals__, "validator_for": validator_for})
    return timed
