"""What makes a check the same check from one run to the next.

Baselines store identities, so a change here makes every user promote again.
"""

import dataclasses
import inspect
from typing import Any

from digline.core.base import AssertionBase, BuiltInCheck
from digline.core.checks.judged import unwrap
from digline.core.digest import code_digest, digest
from digline.core.judges import coordinate_of

# None of these changes the score that an answer gets.
_LEFT_OUT = frozenset({"name", "threshold", "tolerance", "accepts", "by_group"})


def identity(check: AssertionBase) -> str:
    """Digests the check's type and the parameters that decide its scores."""
    check = unwrap(check)
    cls = type(check)
    ours = cls.__module__.startswith("digline.")
    declared = _read_fields(check, ours) if dataclasses.is_dataclass(cls) else _read_attributes(check)
    parameters = {key: value for key, value in declared.items() if key not in _LEFT_OUT}
    if (judge := judge_of(check)) is not None:
        parameters["judge"] = coordinate_of(judge)
    if isinstance(check, BuiltInCheck):
        parameters = check._identifying(parameters)
    written = {key: code_digest(v) if inspect.isfunction(v) else v for key, v in parameters.items()}
    return digest([getattr(cls, "TYPE", None) if ours else f"custom {cls.__name__}", written])


def judge_of(check: AssertionBase) -> object | None:
    """Returns the judge that a check was given, under any `Repeated`."""
    check = unwrap(check)
    judge = getattr(check, "judge", None)
    # A custom check may well have a method of that name.
    return judge if callable(judge) and getattr(judge, "__self__", None) is not check else None


def _read_fields(check: Any, ours: bool) -> dict[str, Any]:
    # Our keyword-only parameters count only when set, so that adding one changes no stored identity.
    return {
        each.name: getattr(check, each.name)
        for each in dataclasses.fields(check)
        if each.init and each.compare
        if not (ours and each.kw_only and getattr(check, each.name) == each.default)
    }


def _read_attributes(check: AssertionBase) -> dict[str, Any]:
    """Public attributes, and private ones that are named after a parameter of the constructor."""
    taken = inspect.signature(type(check).__init__).parameters
    classes = type(check).__mro__
    slots = [key for cls in classes for key, each in vars(cls).items() if inspect.ismemberdescriptor(each)]
    keys = [key for key in (*getattr(check, "__dict__", ()), *slots) if hasattr(check, key)]
    return {key.lstrip("_"): getattr(check, key) for key in keys if key[0] != "_" or key.lstrip("_") in taken}
