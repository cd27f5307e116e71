"""What stands for a function of the author's in a target's fingerprint."""

import functools
import inspect
from typing import Any


def source_of(function: Any) -> Any:
    """Its text where that can be had, so that a stored answer is not reused after an edit."""
    if isinstance(function, functools.partial):
        return [source_of(function.func), function.args, function.keywords]
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return function
