"""What makes a check the same check from one run to the next.

Baselines store identities, so a change here makes every user promote again.
"""

import dataclasses
import inspect
from typing import Any

from digline.core.base import AssertionBase
from digline.core.checks.built_in import BuiltInCheck
from digline.core.checks.repeated import unwrapped
from digline.core.code_digest import code_digest
from digline.core.digest import digest
from digline.core.judges import coordinate_of

__all__ = ["identity", "judge_of", "unwrapped"]

# None of these changes the score that an answer gets.
_LEFT_OUT = frozenset({"name", "threshold", "tolerance", "accepts", "by_group"})


def identity(check: AssertionBase) -> str:
    """16 hex digits over the check's type and the parameters that decide its scores."""
    check = unwrapped(check)
    cls = type(check)
    ours = cls.__module__.startswith("digline.")
    declared = _fields(check, ours) if dataclasses.is_dataclass(cls) else _attributes(check)
    parameters = {key: value for key, value in declared.items() if key not in _LEFT_OUT}
    if (judge := judge_of(check)) is not None:
        parameters["judge"] = coordinate_of(judge)
    if isinstance(check, BuiltInCheck):
        parameters = check._identifying(parameters)
    written = {key: code_digest(v) if inspect.isfunction(v) else v for key, v in parameters.items()}
    return digest([getattr(cls, "TYPE", None) if ours else f"custom {cls.__name__}", written])


def judge_of(check: AssertionBase) -> object | None:
    """The judge that a check was given, under any `Repeated`."""
    check = unwrapped(check)
    judge = getattr(check, "judge", None)
    # A custom check may well have a method of that name.
    return judge if callable(judge) and getattr(judge, "__self__", None) is not check else None


def _fields(check: Any, ours: bool) -> dict[str, Any]:
    # Our keyword-only parameters count only when set, so that adding one changes no stored identity.
    return {
        each.name: getattr(check, each.name)
        for each in dataclasses.fields(check)
        if each.init and each.compare
        if not (ours and each.kw_only and getattr(check, each.name) == each.default)
    }


def _attributes(check: AssertionBase) -> dict[str, Any]:
    """Public attributes, and private ones that are named after a parameter of the constructor."""
    taken = inspect.signature(type(check).__init__).parameters
    classes = type(check).__mro__
    slots = [key for cls in classes for key, each in vars(cls).items() if inspect.ismemberdescriptor(each)]
    keys = [key for key in (*getattr(check, "__dict__", ()), *slots) if hasattr(check, key)]
    return {key.lstrip("_"): getattr(check, key) for key in keys if key[0] != "_" or key.lstrip("_") in taken}
